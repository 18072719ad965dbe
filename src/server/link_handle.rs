//! The writer thread's end of a quorum-port connection.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::zab::{Outgoing, SendQueue};

/// Dropping the handle closes the link.
pub struct LinkHandle {
    queue: Arc<Mutex<SendQueue>>,
    wake: mpsc::Sender<()>,
    _open: oneshot::Sender<()>,
}

pub struct LinkReceiver {
    queue: Arc<Mutex<SendQueue>>,
    wake: mpsc::Receiver<()>,
}

impl LinkHandle {
    /// The third part resolves when the handle is dropped.
    pub fn new() -> (Self, LinkReceiver, oneshot::Receiver<()>) {
        let ((wake_sender, wake), (open, closed)) = (mpsc::channel(1), oneshot::channel());
        let queue = Arc::<Mutex<SendQueue>>::default();
        let handle = Self {
            queue: queue.clone(),
            wake: wake_sender,
            _open: open,
        };
        (handle, LinkReceiver { queue, wake }, closed)
    }

    /// Says whether the queue was within its limit.
    pub fn push(&self, outgoing: Outgoing) -> bool {
        let had_room = self.queue.lock().push(outgoing);
        // One wake-up is enough, and a link that has ended reports that by itself.
        let _ = self.wake.try_send(());
        had_room
    }
}

impl LinkReceiver {
    /// `None` once the handle is dropped and the queue is empty.
    pub async fn next(&mut self) -> Option<Outgoing> {
        loop {
            if let Some(outgoing) = self.queue.lock().pop() {
                return Some(outgoing);
            }
            self.wake.recv().await?;
        }
    }
}
