//! What a transaction does to one node.

use std::hint::black_box;
use std::sync::Arc;

use jute::{EventType, SessionId, Zxid};

use super::versions::ChangeNumber;
use crate::tree::path::Path;
use crate::tree::{Acl, Node};

pub struct Change {
    /// The node's slot in the `TreeWriter`'s overlay, held until the change is published.
    pub slot: usize,
    pub path: Path,
    pub before: Option<Node>,
    pub after: Option<Node>,
    pub event: Option<EventType>,
}

/// What the watchers of a node are told of a change.
pub struct NodeEvent {
    pub number: ChangeNumber,
    pub zxid: Zxid,
    pub kind: EventType,
    pub path: Path,
    /// Decides who may hear of the change.
    pub acl: Arc<Acl>,
}

impl Change {
    /// Brings what the change refers to into the processor's cache.
    #[inline]
    pub fn warm_up(&self) {
        black_box((Arc::strong_count(&self.path), self.path.bytes().next_back()));
        self.before
            .iter()
            .chain(&self.after)
            .for_each(Node::warm_up);
        // The pool gives this memory to a later change.
        self.before.iter().for_each(Node::warm_up_data);
        // The history compares the two values.
        if let (Some(before), Some(after)) = (&self.before, &self.after)
            && before.may_have_data_of(after)
        {
            after.warm_up_data();
        }
    }

    pub fn to_event(&self, number: ChangeNumber, zxid: Zxid) -> Option<NodeEvent> {
        Some(NodeEvent {
            number,
            zxid,
            kind: self.event?,
            path: self.path.clone(),
            acl: self.after.as_ref().or(self.before.as_ref())?.acl.clone(),
        })
    }

    /// Whether the record of the node's long data must be written or deleted.
    pub fn changes_long_data(&self) -> bool {
        let long_data = |node: &Option<Node>| {
            let content = &node.as_ref()?.content;
            (content.is_long()).then(|| content.long_data.as_ref().map(Arc::as_ptr))
        };
        long_data(&self.before) != long_data(&self.after)
    }

    pub fn new_ephemeral(&self) -> Option<(SessionId, Path)> {
        let created = self.after.as_ref().filter(|_| self.before.is_none())?;
        Some((created.session()?, self.path.clone()))
    }
}
