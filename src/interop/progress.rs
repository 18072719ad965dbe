//! Says now and then how far a long step has come.

use std::path::Path;
use std::time::{Duration, Instant};

use tracing::info;

const INTERVAL: Duration = Duration::from_secs(2);

pub struct ProgressLog {
    doing: &'static str,
    next: Instant,
}

impl ProgressLog {
    pub fn new(doing: &'static str) -> Self {
        let next = Instant::now() + INTERVAL;
        Self { doing, next }
    }

    pub fn report(&mut self, file: &Path, done: u64, total: u64) {
        let now = Instant::now();
        if now >= self.next {
            self.next = now + INTERVAL;
            info!(?file, "{}: {}%", self.doing, done * 100 / total.max(1));
        }
    }
}
