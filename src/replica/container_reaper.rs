//! Walks the containers and TTL nodes a few at a time, so that writes go on in between
//! (Java's `ContainerManager`).

use std::time::{Duration, Instant};

use jute::SessionId;

use super::context::Context;
use super::proposals::Proposals;
use crate::config::ReaperConfig;
use crate::tree::{PrefetchId, StorageError};

const NODES_PER_TURN: usize = 128;
const PAUSE: Duration = Duration::from_millis(1);

pub struct ContainerReaper {
    config: ReaperConfig,
    round_began: Instant,
    due: Instant,
    /// Keeps the round's place.
    prefetch: Option<PrefetchId>,
}

impl ContainerReaper {
    pub fn new(config: ReaperConfig, now: Instant) -> Self {
        let due = now + config.interval;
        Self {
            config,
            round_began: due,
            due,
            prefetch: None,
        }
    }

    /// `None` while it waits for storage.
    pub fn deadline(&self, cx: &Context) -> Option<Instant> {
        let is_loaded = self.prefetch.is_none_or(|it| cx.tree.has_loaded(it));
        is_loaded.then_some(self.due)
    }

    /// Deletes the containers and TTL nodes that are due.
    pub fn reap(
        &mut self,
        cx: &mut Context,
        proposals: &mut Proposals,
    ) -> Result<(), StorageError> {
        let now = cx.now.instant;
        for _ in 0..NODES_PER_TURN {
            if self.deadline(cx).is_none_or(|due| now < due) {
                return Ok(());
            }
            match self.step(cx, proposals) {
                Err(StorageError::WouldBlock) => {
                    self.prefetch = Some(cx.tree.prefetch(self.prefetch, |_| {}))
                }
                other => other?,
            }
        }
        self.due = self.due.max(now + PAUSE);
        Ok(())
    }

    fn step(&mut self, cx: &mut Context, proposals: &mut Proposals) -> Result<(), StorageError> {
        let now = cx.now.instant;
        if cx.tree.has_next_reapable()?
            && let Some(header) = proposals.next_header(cx, SessionId::NONE, 0, 0)
        {
            let idle_limit = self.config.max_never_used.map(|it| it.as_millis() as i64);
            if let Some(deletion) = cx
                .tree
                .reap_next(header, idle_limit, &mut proposals.block)?
            {
                proposals.broadcast(cx, deletion);
                self.due = now + Duration::from_secs(60) / self.config.max_per_minute;
            }
        } else {
            self.prefetch.take().inspect(|it| cx.tree.release(*it));
            self.round_began = (self.round_began + self.config.interval).max(now);
            self.due = self.round_began;
        }
        Ok(())
    }
}
