//! Walks the containers and TTL nodes a page at a time, so that writes go on in between
//! (Java's `ContainerManager`).

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::config::ReaperConfig;
use crate::tree::{StorageError, TreeWriter};

const PAGE_NODES: usize = 128;
const PAGE_PAUSE: Duration = Duration::from_millis(1);

pub struct ContainerReaper {
    config: ReaperConfig,
    round_began: Instant,
    pub due: Instant,
    page: VecDeque<Box<str>>,
    /// The last path of the round so far.
    position: Box<str>,
}

impl ContainerReaper {
    pub fn new(config: ReaperConfig, now: Instant) -> Self {
        let due = now + config.interval;
        Self {
            config,
            round_began: due,
            due,
            page: VecDeque::new(),
            position: "".into(),
        }
    }

    pub fn max_never_used_ms(&self) -> Option<i64> {
        self.config
            .max_never_used
            .map(|time| time.as_millis() as i64)
    }

    /// The next node to look at, if it is time for that.
    pub fn next(
        &mut self,
        tree: &TreeWriter,
        now: Instant,
    ) -> Result<Option<Box<str>>, StorageError> {
        if now < self.due {
            return Ok(None);
        }
        if let Some(path) = self.page.pop_front() {
            return Ok(Some(path));
        }
        self.page = tree.reapable_after(&self.position, PAGE_NODES)?.into();
        self.position = self.page.back().cloned().unwrap_or_default();
        if self.page.is_empty() {
            self.round_began = (self.round_began + self.config.interval).max(now);
            self.due = self.round_began;
        } else {
            self.due = now + PAGE_PAUSE;
        }
        Ok(None)
    }

    pub fn on_reaped(&mut self, now: Instant) {
        self.due = now + Duration::from_secs(60) / self.config.max_per_minute;
    }
}
