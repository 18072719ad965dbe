//! What the other threads and tasks send to the writer thread.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::link_handle::LinkHandle;
use crate::replica::{Input, Replica};
use crate::session::{Connection, Submission};
use crate::zab::Link;

/// The queue needs no bound of its own: each sender limits what it has outstanding.
pub type Events = mpsc::UnboundedSender<Event>;

/// A connection reads on once the writer thread drops this.
pub type Credit = OwnedSemaphorePermit;

pub enum Event {
    Input(Input),
    /// Writes, and the time at which their connection submitted them.
    Submissions(Arc<Connection>, Vec<Submission>, Instant),
    Paced(Input, Credit),
    Accepted(Link, LinkHandle),
    Ask(Box<dyn FnOnce(&Replica) + Send>),
    /// Ends the server, with this as its result.
    Stop(anyhow::Result<()>),
}
