//! Lets the writer thread notice that another thread is stuck in a call to the disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

/// When each piece of work that the writer thread depends on began, oldest first.
#[derive(Clone, Default)]
pub struct DiskWatchdog(Arc<(Mutex<VecDeque<Instant>>, Condvar)>);

impl DiskWatchdog {
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let (running, ended) = &*self.0;
        let began = {
            let (mut running, began) = (running.lock(), Instant::now());
            running.push_back(began);
            began
        };
        let result = work();
        let mut running = running.lock();
        let place = running.partition_point(|&other| other < began);
        running.remove(place);
        ended.notify_one();
        result
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.0.0.lock().front().copied()
    }

    /// Blocks until the work that began then has ended.
    pub fn join(&self, began: Instant) {
        let (running, ended) = &*self.0;
        ended.wait_while(&mut running.lock(), |running| running.contains(&began));
    }
}
