//! What a member tells another about itself, and about the learners that it serves.

use serde::{Deserialize, Serialize};

use super::report::{Health, Role};
use crate::admin::{Admin, Hex, VERSION};
use crate::server::status::Mode;

#[derive(Serialize, Deserialize)]
pub struct MemberState {
    pub version: String,
    pub role: Option<Role>,
    pub zxid: Hex,
    pub trouble: Option<(Health, String)>,
    pub learners: Vec<LearnerState>,
}

#[derive(Serialize, Deserialize)]
pub struct LearnerState {
    pub id: i64,
    pub is_observer: bool,
    pub is_synced: bool,
    pub features: u32,
    pub zxid: Hex,
    pub lag: Option<u64>,
}

impl MemberState {
    pub fn of(admin: &Admin) -> Self {
        let (status, zxid) = admin.monitor.replica_status();
        let role = status.mode.and_then(|mode| match mode {
            Mode::Standalone => Some(Role::Standalone),
            Mode::Leader => Some(Role::Leader),
            Mode::Follower => Some(Role::Follower),
            Mode::Observer => Some(Role::Observer),
            Mode::ReadOnly => None,
        });
        // Without a leader the tree may be far behind the log, which is what an election compares.
        let zxid = role.map_or(status.log.last.max(zxid), |_| zxid);
        let ensemble = status.ensemble.unwrap_or_default();
        let damage = admin
            .monitor
            .damage()
            .map(|it| format!("{it}. See its log, and run `ironkeeper verify`"));
        let trouble = match role {
            _ if admin.monitor.is_stalled(std::time::Instant::now()) => Some((
                Health::Stalled,
                "it has been held up for too long. Check its disk",
            )),
            None if ensemble.leader.is_some() => Some((
                Health::CatchingUp,
                "it is joining a leader. If this lasts, see its log",
            )),
            None => Some((Health::NoLeader, "it finds no quorum. Its log says why")),
            _ if let Some(damage) = &damage => Some((Health::Damaged, &**damage)),
            _ if ensemble.is_tree_disputed => Some((
                Health::Damaged,
                "its tree differs from another member's. Run `ironkeeper verify`",
            )),
            _ if ensemble.is_draining => Some((
                Health::Draining,
                "it takes no clients until `ironkeeper drain ZOO_CFG --undo`, or a restart",
            )),
            _ => None,
        };
        let learners = ensemble.learners.iter().map(|it| LearnerState {
            id: it.id.0,
            is_observer: it.is_observer,
            is_synced: it.is_synced,
            features: it.features.0,
            zxid: Hex(it.lag.filter(|it| *it > 0).map_or(it.sent, |_| it.acked).0),
            lag: it.lag,
        });
        Self {
            version: short_version(VERSION).into(),
            role,
            zxid: Hex(zxid.0),
            trouble: trouble.map(|(health, detail)| (health, detail.into())),
            learners: learners.collect(),
        }
    }
}

/// Without the time of the build, and without Java's commit.
pub fn short_version(long: &str) -> &str {
    let version = long.split(',').next().unwrap_or_default();
    let is_commit = |it: &str| it.len() == 40 && it.bytes().all(|it| it.is_ascii_hexdigit());
    let parts = version.rsplit_once('-').filter(|(_, last)| is_commit(last));
    parts.map_or(version, |(release, _)| release.trim_end_matches('-'))
}
