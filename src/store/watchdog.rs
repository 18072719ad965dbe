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
        self.run_in_parts(|_| work())
    }

    /// For work of any length. It calls the function that it is given between two parts.
    pub fn run_in_parts<T>(&self, work: impl FnOnce(&mut dyn FnMut()) -> T) -> T {
        let mut began = self.begin();
        let result = work(&mut || self.end(std::mem::replace(&mut began, self.begin())));
        self.end(began);
        result
    }

    fn begin(&self) -> Instant {
        let (mut running, began) = (self.0.0.lock(), Instant::now());
        running.push_back(began);
        began
    }

    fn end(&self, began: Instant) {
        let (running, ended) = &*self.0;
        let mut running = running.lock();
        let place = running.partition_point(|&other| other < began);
        running.remove(place);
        ended.notify_one();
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
