//! Lets the writer notice that another thread is stuck in a call to the disk.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

/// When one thread's current piece of work began.
#[derive(Clone, Default)]
pub struct Errand(Arc<(Mutex<Option<Instant>>, Condvar)>);

impl Errand {
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let (began, ended) = &*self.0;
        *began.lock() = Some(Instant::now());
        let result = work();
        *began.lock() = None;
        ended.notify_one();
        result
    }

    pub fn began(&self) -> Option<Instant> {
        *self.0.0.lock()
    }

    /// Blocks until the work that began then has ended.
    pub fn join(&self, that: Instant) {
        let (began, ended) = &*self.0;
        ended.wait_while(&mut began.lock(), |began| *began == Some(that));
    }
}
