//! What a peer takes from the configuration.

use std::time::Duration;

use jute::{EnsembleId, EnsembleIdentity, Features, Key};

use crate::config::{Config, EnsembleConfig, confirmation_limit};

/// The share of the memory budget for transactions that are durable and wait to be applied.
const WINDOW_SHARE: usize = 16;
const MAX_WINDOW_BYTES: usize = 32 << 20;
const MIN_LAG_BYTES: u64 = 128 << 20;
const MIN_HEARTBEAT: Duration = Duration::from_millis(10);
const MAX_HEARTBEAT: Duration = Duration::from_millis(100);
/// A connection outlasts this many heartbeats without a confirmation, however short its session.
const HEARTBEATS_PER_CONFIRMATION_LIMIT: u32 = 4;

#[derive(Debug, Clone)]
pub struct PeerSettings {
    pub tick: Duration,
    /// Between a leader's heartbeats, and between its pings.
    pub heartbeat: Duration,
    pub reconfig: bool,
    pub window_bytes: usize,
    /// How much further behind a learner may fall while it catches up, however small the tree is.
    pub min_lag_bytes: u64,
    /// The highest counter that a leader uses before it makes way for a new epoch.
    pub epoch_capacity: u32,
    pub ensemble: Option<EnsembleConfig>,
    pub features: Features,
    /// The secret by which a callback tells our connections from an impostor's.
    pub token: Key,
    /// The identity that this server proposes, should it lead an ensemble that has none.
    pub new_identity: EnsembleIdentity,
}

impl PeerSettings {
    /// `random` must not be predictable.
    pub fn new(config: &Config, mut random: impl FnMut() -> u128) -> Self {
        let limit = (config.ensemble.as_ref()).map_or(Duration::MAX, |it| {
            confirmation_limit(config.clients.min_session_timeout_ms, it.sync_limit)
        });
        Self {
            heartbeat: (limit / HEARTBEATS_PER_CONFIRMATION_LIMIT)
                .clamp(MIN_HEARTBEAT, MAX_HEARTBEAT),
            features: match config.security.keyed_passwords {
                true => Features::ALL,
                false => Features::ALL.without(Features::KEYED_PASSWORDS),
            },
            token: Key(random()),
            new_identity: EnsembleIdentity {
                id: EnsembleId((random() as u64).max(1)),
                password_key: Key(random()),
                member_key: Key(random()),
                ..EnsembleIdentity::default()
            },
            tick: config.tick,
            reconfig: config.rules.reconfig,
            window_bytes: (config.storage.cache_bytes / WINDOW_SHARE).min(MAX_WINDOW_BYTES),
            min_lag_bytes: config.storage.log_retention_bytes.max(MIN_LAG_BYTES),
            epoch_capacity: u32::MAX - 1,
            ensemble: config.ensemble.clone(),
        }
    }
}
