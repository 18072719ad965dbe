//! What a transaction does to one node.

use jute::{EventType, SessionId};

use crate::tree::Node;
use crate::tree::path::Path;

pub struct Change {
    /// The node's slot in the `TreeWriter`'s overlay, held until the change is published.
    pub slot: usize,
    pub path: Path,
    pub before: Option<Node>,
    pub after: Option<Node>,
    pub event: Option<EventType>,
    pub data_changed: bool,
}

impl Change {
    pub fn new_ephemeral(&self) -> Option<(SessionId, Path)> {
        let created = self.after.as_ref().filter(|_| self.before.is_none())?;
        Some((created.session()?, self.path.clone()))
    }
}
