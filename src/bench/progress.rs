//! The user's view of a running phase, and their way to stop it.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::signal;
use tokio::time::{self, Instant};

const REPORT_EVERY: Duration = Duration::from_secs(1);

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

    /// Prints a line every second and listens for Ctrl-C, until it is dropped.
    pub async fn watch(&self, phase: &str) -> Infallible {
        let interrupt = async {
            if signal::ctrl_c().await.is_ok() {
                self.interrupted.store(true, Relaxed);
            }
        };
        tokio::join!(interrupt, self.report(phase)).1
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
