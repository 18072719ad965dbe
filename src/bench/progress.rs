//! The user's view of a running phase, and their way to stop it.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal;
use tokio::time::{self, Instant};

const REPORT_EVERY: Duration = Duration::from_secs(1);

/// Ctrl-C ended a phase early. Its requests were all answered, so the sessions are still usable.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

#[derive(Default)]
pub struct Progress {
    replies: AtomicUsize,
    interrupted: AtomicBool,
}

impl Progress {
    pub fn add_replies(&self, count: usize) {
        self.replies.fetch_add(count, Relaxed);
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    /// Prints a line every second while `work` runs, and lets Ctrl-C ask `work` to end.
    pub async fn phase<T>(&self, name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.replies.store(0, Relaxed);
        let interrupt = async {
            if signal::ctrl_c().await.is_ok() {
                self.interrupted.store(true, Relaxed);
            }
        };
        let outcome = tokio::select! {
            biased;
            never = async { tokio::join!(interrupt, self.report(name)).1 } => match never {},
            outcome = work => outcome?,
        };
        ensure!(!self.interrupted.swap(false, Relaxed), Interrupted);
        Ok(outcome)
    }

    async fn report(&self, phase: &str) -> Infallible {
        eprintln!("{phase}");
        let start = Instant::now();
        let (mut then, mut replies_then) = (start, 0);
        loop {
            time::sleep(REPORT_EVERY).await;
            let (now, replies) = (Instant::now(), self.replies.load(Relaxed));
            let rate = (replies - replies_then) as f64 / (now - then).as_secs_f64();
            let seconds = (now - start).as_secs();
            eprintln!("{seconds:>5} s {replies:>12} replies {rate:>10.0}/s");
            (then, replies_then) = (now, replies);
        }
    }
}
