//! Turns a restore's steps into transactions: as few as fit, each safe to stop after.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use jute::{
    ANY_VERSION, AclEntry, Buffer, CreateMode, CreateRequest, CreateTtlRequest, Encode, Identity,
    Multi, OpCode, Permissions, RestoreRequest, RestoreTerms, SetAclRequest, SetDataRequest, Text,
    VersionedPath, Write,
};

use super::plan::{Action, Step};
use crate::tree::{Lifetime, NodeImage, path};

/// What an operation takes beside its record, in a request or in a transaction.
const OPERATION_BYTES: usize = 48;
/// Each repeat of a `setACL` is a transaction.
const MAX_ACL_REPEATS: i64 = 1000;
const NEEDS_FLOORS: &str = "only an Ironkeeper leader of this release can raise its counters that \
    far in one step. Restart the leader until such a member leads, and run this again";

pub struct Transaction {
    pub opcode: OpCode,
    pub body: Vec<u8>,
    /// Of each operation.
    pub paths: Vec<String>,
}

/// What the leader takes.
#[derive(Clone, Copy)]
pub struct Leader {
    /// Otherwise a counter is raised by repeating the write that adds one to it.
    pub takes_terms: bool,
    pub max_request_bytes: usize,
}

type Operation<'a> = (Write<'a>, RestoreTerms);

/// A parent whose sequence number must rise in the transaction that has it.
struct Sequence<'a> {
    parent: &'a str,
    from: i32,
    floor: i32,
}

struct Builder<'a> {
    leader: Leader,
    /// A child by this name comes and goes within a transaction, to raise a sequence number.
    counter_name: String,
    transactions: Vec<Transaction>,
    operations: Vec<Operation<'a>>,
    sequences: Vec<Sequence<'a>>,
    bytes: usize,
}

/// A multi cannot hold a `setACL`, so those come before the rest or after it.
pub fn build(steps: &[Step], leader: Leader) -> Result<Vec<Transaction>> {
    let mut builder = Builder {
        leader,
        counter_name: format!("restore-{:08x}", rand::random::<u32>()),
        transactions: Vec::new(),
        operations: Vec::new(),
        sequences: Vec::new(),
        bytes: 0,
    };
    let acls = Vec::from_iter(steps.iter().map(AclChanges::of));
    for (step, acl) in steps.iter().zip(&acls) {
        builder.set_acl(step, &acl.before)?;
    }
    for step in steps.iter().rev() {
        if let (Action::Delete | Action::Replace, Some(live)) = (step.action, &step.live) {
            builder.add(vec![deletion(&step.path, live)], None)?;
        }
    }
    for step in steps {
        builder.write_node(step)?;
    }
    builder.end_transaction();
    for (step, acl) in steps.iter().zip(&acls) {
        builder.set_acl(step, &acl.after)?;
    }
    Ok(builder.transactions)
}

struct AclChange<'a> {
    entries: Vec<AclEntry<'a>>,
    from: i32,
    floor: i32,
}

#[derive(Default)]
struct AclChanges<'a> {
    before: Option<AclChange<'a>>,
    after: Option<AclChange<'a>>,
}

impl<'a> AclChanges<'a> {
    /// Neither the newer data nor the older is ever readable by someone whom its own ACL leaves out.
    fn of(step: &'a Step) -> Self {
        let Some(wanted) = step
            .wanted
            .as_ref()
            .filter(|_| !matches!(step.action, Action::Keep(_)))
        else {
            return Self::default();
        };
        let live = step
            .live
            .as_ref()
            .filter(|_| step.action != Action::Replace);
        let (from, floor) = (live.map_or(0, |it| it.stat.aversion), step.floors.aversion);
        let change = |entries, from, floor| {
            Some(AclChange {
                entries,
                from,
                floor,
            })
        };
        let Some(live) = live.filter(|it| !it.has_acl_of(wanted)) else {
            let after = change(wanted.acl_entries(), from, floor).filter(|_| from < floor);
            return Self {
                before: None,
                after,
            };
        };
        let (entries, live_entries) = (wanted.acl_entries(), live.acl_entries());
        let is_closed_enough = live.data == wanted.data || has_readers_of(&live_entries, &entries);
        if is_closed_enough {
            return Self {
                before: change(entries, from, floor),
                after: None,
            };
        } else if has_readers_of(&entries, &live_entries) {
            return Self {
                before: None,
                after: change(entries, from, floor),
            };
        }
        let interim = entries.iter().cloned().map(|mut entry| {
            if !has_readers_of(&live_entries, std::slice::from_ref(&entry)) {
                entry.permissions.0 &= !Permissions::READ.0;
            }
            entry
        });
        Self {
            before: change(interim.collect(), from, i32::MIN),
            after: change(entries, from.wrapping_add(1), floor),
        }
    }
}

/// Whether the one ACL lets everyone read whom the other does.
fn has_readers_of(acl: &[AclEntry], other: &[AclEntry]) -> bool {
    let reads = |it: &&AclEntry| it.permissions.intersects(Permissions::READ);
    let admits = |who: &Identity| {
        (acl.iter().filter(reads)).any(|it| it.who == *who || it.who == Identity::ANYONE)
    };
    other.iter().filter(reads).all(|it| admits(&it.who))
}

fn deletion<'a>(path: &'a str, live: &NodeImage) -> Operation<'a> {
    let request = VersionedPath {
        path: Some(path.into()),
        version: live.stat.version,
    };
    let terms = RestoreTerms {
        aversion: live.stat.aversion,
        ..terms_for(Some(live), i32::MIN)
    };
    (Write::Delete(request), terms)
}

fn creation<'a>(
    path: Text<'a>,
    data: Buffer<'a>,
    acl: Vec<AclEntry<'a>>,
    lifetime: Lifetime,
) -> Operation<'a> {
    let create = |mode| CreateRequest {
        path: Some(path),
        data,
        acl: Some(acl),
        mode,
    };
    let write = match lifetime {
        Lifetime::Container => Write::CreateContainer(create(CreateMode::CONTAINER)),
        Lifetime::Ttl { ms: ttl_ms } => Write::CreateTtl(CreateTtlRequest {
            create: create(CreateMode::TTL),
            ttl_ms,
        }),
        _ => Write::Create(create(CreateMode::PERSISTENT)),
    };
    (write, RestoreTerms::NONE)
}

fn terms_for(live: Option<&NodeImage>, floor: i32) -> RestoreTerms {
    RestoreTerms {
        czxid: live.map_or(RestoreTerms::NONE.czxid, |it| it.stat.czxid),
        floor,
        ..RestoreTerms::NONE
    }
}

fn bytes_of(operations: &[Operation]) -> usize {
    let each = operations
        .iter()
        .map(|it| it.0.to_bytes().len() + OPERATION_BYTES);
    each.sum()
}

impl<'a> Builder<'a> {
    /// How many writes take a counter from one value to at least the other.
    fn writes_for(&self, from: i32, floor: i32) -> i64 {
        match self.leader.takes_terms {
            true => 1,
            false => (i64::from(floor) - i64::from(from)).max(1),
        }
    }

    fn set_acl(&mut self, step: &'a Step, change: &Option<AclChange<'a>>) -> Result<()> {
        let Some(AclChange {
            entries,
            from,
            floor,
        }) = change
        else {
            return Ok(());
        };
        let (live, count) = (step.live.as_ref(), self.writes_for(*from, *floor));
        ensure!(count <= MAX_ACL_REPEATS, "{:?}: {NEEDS_FLOORS}", step.path);
        for version in (*from..).take(count as usize) {
            let request = SetAclRequest {
                path: Some(step.path.as_str().into()),
                acl: Some(entries.clone()),
                version,
            };
            let terms = terms_for(live.filter(|_| step.action != Action::Replace), *floor);
            self.operations.push((Write::SetAcl(request), terms));
            self.end_transaction();
        }
        Ok(())
    }

    /// A node, its version and its sequence number go into one transaction.
    fn write_node(&mut self, step: &'a Step) -> Result<()> {
        let (Some(wanted), path, floors) = (&step.wanted, step.path.as_str(), step.floors) else {
            return Ok(());
        };
        let live = step
            .live
            .as_ref()
            .filter(|_| step.action != Action::Replace);
        let (version, cversion) = live.map_or((0, 0), |it| (it.stat.version, it.stat.cversion));
        let sets_data = match (step.action, live) {
            (Action::Keep(_), None) => return Ok(()),
            (Action::Keep(_), _) => false,
            (_, live) => version < floors.version || live.is_some_and(|it| it.data != wanted.data),
        };
        let (data, empty, mut operations) = (wanted.data.as_deref(), Some(&[][..]), Vec::new());
        if live.is_none() {
            let data = if sets_data { empty } else { data };
            operations.push(creation(
                path.into(),
                data,
                wanted.acl_entries(),
                wanted.lifetime(),
            ));
        }
        let count = if sets_data {
            self.writes_for(version, floors.version)
        } else {
            0
        };
        self.ensure_room(path, count - 1, path.len() + OPERATION_BYTES)?;
        for index in 0..count {
            let request = SetDataRequest {
                path: Some(path.into()),
                data: if index + 1 == count { data } else { empty },
                version: version.wrapping_add(index as i32),
            };
            operations.push((Write::SetData(request), terms_for(live, floors.version)));
        }
        let sequence = Sequence {
            parent: path,
            from: cversion,
            floor: floors.cversion,
        };
        self.add(
            operations,
            (sequence.from < sequence.floor).then_some(sequence),
        )
    }

    fn ensure_room(&self, path: &str, repeats: i64, bytes_each: usize) -> Result<()> {
        let fits = repeats * bytes_each as i64 <= self.leader.max_request_bytes as i64;
        ensure!(fits, "{path:?}: {NEEDS_FLOORS}");
        Ok(())
    }

    fn add(
        &mut self,
        operations: Vec<Operation<'a>>,
        sequence: Option<Sequence<'a>>,
    ) -> Result<()> {
        let mut bytes = bytes_of(&operations);
        if let Some(Sequence {
            parent,
            from,
            floor,
        }) = sequence
        {
            let (count, each) = (
                self.writes_for(from, floor),
                bytes_of(&self.counter_child(parent)),
            );
            self.ensure_room(parent, count - 1, each)?;
            bytes += count as usize * each;
        }
        if self.bytes + bytes > self.leader.max_request_bytes {
            self.end_transaction();
        }
        self.bytes += bytes;
        self.operations.extend(operations);
        self.sequences.extend(sequence);
        Ok(())
    }

    /// Its ACL keeps it from recursive watchers.
    fn counter_child(&self, parent: &str) -> [Operation<'a>; 2] {
        let path = Text::from(format!("{}/{}", path::stem(parent), self.counter_name));
        let nobody = AclEntry {
            permissions: Permissions::NONE,
            who: Identity::ANYONE,
        };
        let delete = Write::Delete(VersionedPath {
            path: Some(path.clone()),
            version: ANY_VERSION,
        });
        let create = creation(path, None, vec![nobody], Lifetime::Persistent);
        [create, (delete, RestoreTerms::NONE)]
    }

    /// The last child that comes back raises its parent's number, where there is one.
    fn raise_sequences(&mut self) {
        let mut creates = HashMap::<String, (i32, usize)>::new();
        for (index, (write, _)) in self.operations.iter().enumerate() {
            if let Some((parent, _)) = write
                .as_create()
                .and(write.path())
                .and_then(|it| path::split(it))
            {
                let entry = creates.entry(parent.into()).or_default();
                *entry = (entry.0 + 1, index);
            }
        }
        for Sequence {
            parent,
            from,
            floor,
        } in std::mem::take(&mut self.sequences)
        {
            let (count, last) = creates.get(parent).copied().unzip();
            let reached = from.saturating_add(count.unwrap_or(0));
            match last {
                _ if reached >= floor => {}
                Some(last) if self.leader.takes_terms => self.operations[last].1.floor = floor,
                _ => {
                    for _ in 0..self.writes_for(reached, floor) {
                        let [mut create, delete] = self.counter_child(parent);
                        create.1.floor = floor;
                        self.operations.extend([create, delete]);
                    }
                }
            }
        }
    }

    fn end_transaction(&mut self) {
        self.raise_sequences();
        let (writes, terms): (Vec<_>, _) = self.operations.drain(..).unzip();
        let paths = writes
            .iter()
            .flat_map(Write::path)
            .map(Text::to_string)
            .collect();
        let (opcode, body) = match &writes[..] {
            [] => return,
            _ if self.leader.takes_terms => {
                (OpCode::RESTORE, RestoreRequest { writes, terms }.to_bytes())
            }
            [write @ Write::SetAcl(_)] => (OpCode::SET_ACL, write.to_bytes()),
            _ => (OpCode::MULTI, Multi(writes).to_bytes()),
        };
        self.transactions.push(Transaction {
            opcode,
            body,
            paths,
        });
        self.bytes = 0;
    }
}
