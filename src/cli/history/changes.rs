//! Lists a subtree's changes, newest first. A record has only the old value. The new one is what the
//! node has now, with the later changes taken back.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Result, ensure};
use jute::{SessionId, Zxid};
use serde_json::Value;

use super::moment::show_time;
use super::reader::HistoryReader;
use crate::admin::Encoded;
use crate::admin::control::{Request, StoredNodes};
use crate::cli::rows::{Row, as_text, old_and_new};
use crate::replica::{COMMAND_SCHEME, KILL_COMMAND};
use crate::store::Scan;
use crate::tree::undo::{Operation, Undo, UndoRecord};
use crate::tree::{Lifetime, NodeImage, Subtree, path};

/// Keeps a request within what a client port takes.
const PATH_BYTES_PER_REQUEST: usize = 6 << 10;

pub struct Change {
    pub record: UndoRecord,
    old: Option<NodeImage>,
    new: Option<NodeImage>,
}

pub struct Changes<'r, 'a> {
    history: &'r mut HistoryReader<'a>,
    scan: Scan,
    /// Each node that has come up, as it was before the last record of it so far.
    nodes: HashMap<String, NodeImage>,
    /// The server's tree moves on meanwhile. These take it back to the scan's start, newest last.
    later: HashMap<String, Vec<Undo>>,
    later_through: Zxid,
}

impl<'r, 'a> Changes<'r, 'a> {
    pub fn new(
        history: &'r mut HistoryReader<'a>,
        subtree: &Subtree,
        after: Zxid,
        through: Zxid,
    ) -> Self {
        Self {
            history,
            scan: Scan::new(subtree, after, through),
            nodes: HashMap::new(),
            later: HashMap::new(),
            later_through: through,
        }
    }

    /// `None` at the end.
    pub fn next_page(&mut self) -> Result<Option<Vec<Change>>> {
        let Some(mut records) = self.history.next_page(&mut self.scan)? else {
            return Ok(None);
        };
        records.retain(|it| it.operation != Operation::Session);
        self.read_new_values(&records)?;
        let mut changes = Vec::new();
        for record in records {
            let new = self.nodes.remove(&record.path);
            let old = record.undo.apply(new.clone());
            (self.nodes).extend(old.clone().map(|it| (record.path.clone(), it)));
            if record.operation != Operation::Count {
                changes.push(Change { record, old, new });
            }
        }
        self.find_authors(&mut changes);
        Ok(Some(changes))
    }

    fn read_new_values(&mut self, records: &[UndoRecord]) -> Result<()> {
        let mut seen = HashSet::new();
        let newest = records.iter().filter(|it| seen.insert(&it.path));
        let lacking =
            newest.filter(|it| it.undo.deleted().is_none() && !self.nodes.contains_key(&it.path));
        let mut lacking = &Vec::from_iter(lacking.map(|it| it.path.clone()))[..];
        while !lacking.is_empty() {
            let mut bytes = 0;
            let paths = lacking.iter().take_while(|path| {
                let has_room = bytes < PATH_BYTES_PER_REQUEST;
                bytes += path.len();
                has_room
            });
            let request = Request::ReadNodes(paths.cloned().collect());
            let stored: StoredNodes = self.history.ask::<Encoded>(&request)?.decode()?;
            ensure!(!stored.nodes.is_empty(), "the server has sent no nodes");
            self.read_later_records(stored.zxid)?;
            for (node, path) in stored.nodes.into_iter().zip(lacking) {
                let later = self.later.get(path).into_iter().flatten().rev();
                let node = later.fold(node, |node, undo| undo.apply(node));
                self.nodes.extend(node.map(|it| (path.clone(), it)));
                lacking = &lacking[1..];
            }
        }
        Ok(())
    }

    fn read_later_records(&mut self, through: Zxid) -> Result<()> {
        if through <= self.later_through {
            return Ok(());
        }
        self.history.catch_up(through)?;
        let scan = Scan::new(&self.scan.subtree, self.later_through, through);
        let mut newest = HashMap::<String, Undo>::new();
        (self.history).for_each(scan, |record| match newest.get_mut(&record.path) {
            Some(undo) => undo.extend_back(record.undo),
            None => _ = newest.insert(record.path, record.undo),
        })?;
        for (path, undo) in newest {
            self.later.entry(path).or_default().push(undo);
        }
        self.later_through = through;
        Ok(())
    }

    /// A member lacks the authors of what it has caught up on, and of much under a Java leader.
    fn find_authors(&self, changes: &mut [Change]) {
        let lacks_one = |it: &UndoRecord| !it.author.is_known() && it.session != SessionId::NONE;
        let records = changes.iter().map(|it| &it.record);
        let zxids = BTreeSet::from_iter(records.filter(|it| lacks_one(it)).map(|it| it.zxid));
        let authors = self.history.authors(&self.scan.subtree, zxids);
        for Change { record, .. } in changes {
            if let Some(author) = authors.get(&record.zxid) {
                record.author = author.clone();
            }
        }
    }
}

impl Change {
    fn operation(&self) -> &'static str {
        let names = self.record.author.names();
        let is_kill = (names.iter()).any(|it| (&*it.0, &*it.1) == (COMMAND_SCHEME, KILL_COMMAND));
        let lifetime = self.old.as_ref().map(NodeImage::lifetime);
        match self.record.operation {
            Operation::Create => "create",
            Operation::Delete => "delete",
            Operation::SetData if self.record.path == path::CONFIG => "reconfig",
            Operation::SetData => "setData",
            Operation::SetAcl => "setACL",
            Operation::CloseSession => "sessionClosed",
            Operation::ExpireSession if is_kill => "sessionKilled",
            Operation::ExpireSession => "sessionExpired",
            Operation::CloseInSlices => "sessionEnded",
            Operation::Reap if lifetime == Some(Lifetime::Container) => "containerReaped",
            Operation::Reap => "ttlReaped",
            Operation::Count | Operation::Session => unreachable!("these are not listed"),
        }
    }

    pub fn to_row(&self, with_data: bool) -> Row {
        let Self { record, old, new } = self;
        let session = match (record.operation, old.as_ref().map(NodeImage::lifetime)) {
            (Operation::CloseInSlices, Some(Lifetime::Ephemeral(owner))) => owner,
            _ => record.session,
        };
        let (addresses, identities): (Vec<_>, Vec<_>) =
            (record.author.names().into_iter()).partition(|it| it.0 == "ip");
        let identities = identities.iter().map(|(scheme, name)| match &**name {
            "" => scheme.to_string(),
            name => format!("{scheme}:{name}"),
        });
        let identities = record
            .author
            .is_known()
            .then(|| Value::from_iter(identities));
        let mut row = vec![
            ("time", show_time(record.time_ms).into()),
            ("zxid", as_text(record.zxid)),
            ("operation", self.operation().into()),
            ("path", record.path.as_str().into()),
            (
                "session",
                (session != SessionId::NONE)
                    .then(|| as_text(session))
                    .into(),
            ),
            ("address", addresses.first().map(|it| &*it.1).into()),
            ("identities", identities.into()),
        ];
        let is_set = record.operation == Operation::SetData;
        row.extend(old_and_new(old.as_ref(), new.as_ref(), is_set, with_data));
        row
    }
}
