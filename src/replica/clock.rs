//! The time, as the logic is told it.

use std::time::{Instant, SystemTime};

#[derive(Debug, Clone, Copy)]
pub struct Now {
    /// For every timeout.
    pub instant: Instant,
    /// Only for what clients see, and for TTLs. It can jump.
    pub wall_ms: i64,
}

impl Now {
    pub fn read() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            instant: Instant::now(),
            wall_ms: since_1970.as_millis() as i64,
        }
    }
}
