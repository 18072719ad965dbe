//! Reads the time that the replica is told.

use std::time::{Instant, SystemTime};

use crate::replica::Now;

pub fn now() -> Now {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now {
        instant: Instant::now(),
        wall_ms: since_1970.as_millis() as i64,
    }
}
