//! Turns a restore's steps into transactions: as few as fit, each safe to stop after.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use jute::{
    ANY_VERSION, AclEntry, Buffer, CreateMode, CreateRequest, CreateTtlRequest, Encode, Identity,
    Multi, OpCode, Permissions, RestoreRequest, RestoreTerms, SetAclRequest, SetDataRequest, Text,
    VersionedPath, Write, Zxid,
};

use super::acls::{AclChange, AclChanges};
use super::plan::{Action, Counters, Step};
use crate::tree::{Lifetime, NodeImage, path};

/// What an operation takes beside its record, in a request or in a transaction.
const OPERATION_BYTES: usize = 56;
/// Each repeat of a `setACL` is a transaction.
const MAX_ACL_REPEATS: usize = 1000;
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
    from: u32,
    floor: u32,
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

pub fn build(steps: &[Step], leader: Leader) -> Result<Vec<Transaction>> {
    let mut builder = Builder {
        leader,
        counter_name: format!("restore-{:08x}", rand::random::<u32>()),
        transactions: Vec::new(),
        operations: Vec::new(),
        sequences: Vec::new(),
        bytes: 0,
    };
    let mut nodes = Vec::from_iter(steps.iter().map(NodeWrites::of));
    for node in &mut nodes {
        let change = node.acls.first.take();
        builder.set_acl(node, change)?;
    }
    for step in steps.iter().rev() {
        if let (Action::Delete | Action::Replace, Some(live)) = (step.action, &step.live) {
            builder.add(vec![deletion(step, live)], None)?;
        }
    }
    for node in &mut nodes {
        builder.write_node(node)?;
    }
    builder.end_transaction();
    for node in &mut nodes {
        let change = node.acls.last.take();
        builder.set_acl(node, change)?;
    }
    Ok(builder.transactions)
}

/// A step on its way into transactions.
struct NodeWrites<'a> {
    step: &'a Step,
    acls: AclChanges<'a>,
    /// What the node has after the writes so far, and so what the next one expects.
    counters: Counters,
}

impl<'a> NodeWrites<'a> {
    fn of(step: &'a Step) -> Self {
        Self {
            step,
            acls: AclChanges::of(step),
            counters: step.surviving().map(Counters::of).unwrap_or_default(),
        }
    }

    fn terms(&self, floor: u32) -> RestoreTerms {
        RestoreTerms {
            czxid: self.step.surviving().map_or(Zxid::NONE, |it| it.stat.czxid),
            version: self.counters.version.cast_signed(),
            aversion: self.counters.aversion.cast_signed(),
            floor,
            ..RestoreTerms::NONE
        }
    }
}

fn deletion<'a>(step: &'a Step, live: &NodeImage) -> Operation<'a> {
    let request = VersionedPath {
        path: Some(step.path.as_str().into()),
        version: live.stat.version,
    };
    let terms = RestoreTerms {
        czxid: live.stat.czxid,
        aversion: live.stat.aversion,
        // The node that takes its place goes on from this sequence number.
        cversion: if step.action == Action::Replace {
            live.stat.cversion
        } else {
            ANY_VERSION
        },
        ..RestoreTerms::NONE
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

fn bytes_of(operations: &[Operation]) -> usize {
    let each = operations
        .iter()
        .map(|it| it.0.to_bytes().len() + OPERATION_BYTES);
    each.sum()
}

impl<'a> Builder<'a> {
    /// How many writes take a counter from one value to at least the other.
    fn writes_for(&self, from: u32, floor: u32) -> usize {
        match self.leader.takes_terms {
            true => 1,
            false => floor.saturating_sub(from).max(1) as usize,
        }
    }

    /// A counter's value after one more write.
    fn raised(&self, value: u32, floor: u32) -> u32 {
        let floor = if self.leader.takes_terms { floor } else { 0 };
        value.wrapping_add(1).max(floor)
    }

    fn set_acl(&mut self, node: &mut NodeWrites<'a>, change: Option<AclChange<'a>>) -> Result<()> {
        let (Some(change), path) = (change, node.step.path.as_str()) else {
            return Ok(());
        };
        let count = self.writes_for(node.counters.aversion, change.floor);
        ensure!(count <= MAX_ACL_REPEATS, "{path:?}: {NEEDS_FLOORS}");
        for _ in 0..count {
            let request = SetAclRequest {
                path: Some(path.into()),
                acl: Some(change.entries.clone()),
                version: node.counters.aversion.cast_signed(),
            };
            let mut terms = node.terms(change.floor);
            // Clients may write to a node that is back, and one with this ACL is safe to raise.
            if change.keeps_acl {
                (terms.version, terms.keeps_acl) = (ANY_VERSION, true);
            }
            self.operations.push((Write::SetAcl(request), terms));
            self.end_transaction();
            node.counters.aversion = self.raised(node.counters.aversion, change.floor);
        }
        Ok(())
    }

    /// A node, its version and its sequence number go into one transaction.
    fn write_node(&mut self, node: &mut NodeWrites<'a>) -> Result<()> {
        let (step, from) = (node.step, node.counters);
        let (Some(wanted), path, floors) = (&step.wanted, step.path.as_str(), step.floors) else {
            return Ok(());
        };
        let sets_data = match (step.action, step.surviving()) {
            (Action::Keep(_), None) => return Ok(()),
            (Action::Keep(_), _) => false,
            (_, live) => {
                from.version < floors.version || live.is_some_and(|it| it.data != wanted.data)
            }
        };
        let (data, empty, mut operations) = (wanted.data.as_deref(), Some(&[][..]), Vec::new());
        if step.surviving().is_none() {
            let (data, acl) = (if sets_data { empty } else { data }, wanted.acl_entries());
            operations.push(creation(path.into(), data, acl, wanted.lifetime()));
        }
        let count = usize::from(sets_data) * self.writes_for(from.version, floors.version);
        self.ensure_room(path, count, path.len() + OPERATION_BYTES)?;
        for left in (0..count).rev() {
            let request = SetDataRequest {
                path: Some(path.into()),
                data: if left == 0 { data } else { empty },
                version: node.counters.version.cast_signed(),
            };
            operations.push((Write::SetData(request), node.terms(floors.version)));
            node.counters.version = self.raised(node.counters.version, floors.version);
        }
        let sequence = Sequence {
            parent: path,
            from: from.cversion,
            floor: floors.cversion,
        };
        self.add(
            operations,
            (sequence.from < sequence.floor).then_some(sequence),
        )
    }

    fn ensure_room(&self, path: &str, count: usize, bytes_each: usize) -> Result<()> {
        let fits = count <= 1 || count * bytes_each <= self.leader.max_request_bytes;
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
            self.ensure_room(parent, count, each)?;
            bytes += count * each;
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
        let path = Text::from(path::child(parent, &self.counter_name));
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
        let mut creates = HashMap::<String, (u32, usize)>::new();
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
