//! The settings of ZooKeeper's optional throttles.

use std::time::Duration;

use super::ConfigError;
use super::settings::{POSITIVE, Settings, ZERO_OR_MORE};

#[derive(Debug, Clone)]
pub struct HandshakeLimits {
    pub tokens: f64,
    pub tokens_per_second: f64,
    pub global_cost: f64,
    pub local_cost: f64,
    pub resume_cost: f64,
    /// How often the chance of a random refusal may change. `None` keeps it at zero.
    pub freeze: Option<Duration>,
    pub drop_increase: f64,
    pub drop_decrease: f64,
    pub decrease_ratio: f64,
}

#[derive(Debug, Clone)]
pub struct RequestLimits {
    pub max_requests: Option<usize>,
    pub stall: Duration,
    pub max_wait: Option<Duration>,
    /// Whether a write that waits for its session's timeout closes its connection.
    pub drops_late: bool,
    pub large_threshold: Option<usize>,
    pub max_large_bytes: usize,
}

pub(super) fn handshakes(settings: &mut Settings) -> Result<Option<HandshakeLimits>, ConfigError> {
    let is_weighted = settings.flag("connection_throttle_weight_enabled")?;
    let name = |ending: &str| format!("connection_throttle_{ending}");
    let number = |ending: &str, range| Ok(settings.get(&name(ending))?.number(range)? as f64);
    let fraction = |ending| settings.get(&name(ending))?.fraction();
    let weight = |kind| match is_weighted {
        true => number(&format!("{kind}_session_weight"), POSITIVE),
        false => Ok(1.0),
    };
    // Tokens are given in global sessions, and nothing costs less than a local one.
    let local_cost = weight("local")?;
    let global_cost = weight("global")?.max(local_cost);
    let per_ms = number("fill_count", POSITIVE)? / number("fill_time", POSITIVE)?;
    let limits = HandshakeLimits {
        tokens: number("tokens", ZERO_OR_MORE)? * global_cost,
        tokens_per_second: 1000.0 * per_ms * global_cost,
        global_cost,
        local_cost,
        resume_cost: weight("renew")?.max(local_cost),
        freeze: settings
            .optional(&name("freeze_time"), 0)?
            .map(Duration::from_millis),
        drop_increase: fraction("drop_increase")?,
        drop_decrease: fraction("drop_decrease")?,
        decrease_ratio: fraction("decrease_ratio")?,
    };
    Ok((limits.tokens > 0.0).then_some(limits))
}

pub(super) fn requests(settings: &mut Settings) -> Result<RequestLimits, ConfigError> {
    Ok(RequestLimits {
        max_requests: settings.limit("request_throttle_max_requests")?,
        stall: settings.millis("request_throttle_stall_time", POSITIVE)?,
        max_wait: settings
            .optional("throttled_op_wait_time", 1)?
            .map(Duration::from_millis),
        drops_late: settings.flag("request_throttle_drop_stale")?
            & settings.flag("request_stale_latency_check")?,
        large_threshold: settings.limit("largeRequestThreshold")?,
        max_large_bytes: settings.get("largeRequestMaxBytes")?.number(POSITIVE)? as usize,
    })
}
