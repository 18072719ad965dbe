//! What kind of ensemble a run has, and how fast its network and its disks are.

use std::time::Duration;

use jute::ServerId;

use super::rng::Rng;
use ironkeeper::config::Config;

#[derive(Debug, Clone)]
pub struct Params {
    /// Voters have the lowest ids, then come observers, then servers that wait to be added.
    pub voters: i64,
    pub observers: i64,
    pub spares: i64,
    /// The `group` and `weight` lines.
    pub hierarchy: &'static str,
    pub settings: Vec<&'static str>,
    pub tick: Duration,
    /// `syncLimit`, and the clients' session timeout.
    pub sync_ticks: u32,
    pub session_ticks: u32,
    pub epoch_capacity: u32,
    pub window_bytes: usize,
    pub min_lag_bytes: u64,
    pub memory_bytes: usize,
    /// How many transactions a log keeps that its tree no longer needs.
    pub retained_txns: usize,
    pub max_ephemerals_per_txn: usize,
    pub latency: Duration,
    pub sync_time: Duration,
    /// The most that a socket delivers at once.
    pub segment_bytes: usize,
    /// Whether faults are only those that peers notice at once, which must cost no session.
    pub is_mild: bool,
    /// Whether faults come one at a time, and must cost the other members no connection.
    pub has_single_faults: bool,
    /// Whether something like TLS lets a spare follow before it is added.
    pub is_vouched: bool,
    /// Whether a scenario damages a tree. Otherwise a SNAP that is refused fails the run.
    pub has_damaged_tree: bool,
}

pub const RECONFIG: &str = "reconfigEnabled=true";
pub const READ_ONLY: &str = "readonlymode.enabled=true";
pub const MASTERS: &str = "observerMasterPort=2191";
pub const LOCAL_SESSIONS: &str = "localSessionsEnabled=true\nlocalSessionsUpgradingEnabled=true";
const FORCED_SNAPSHOTS: &str = "forceSnapshotSync=true";
const WEIGHTS: &str = "group.1=1:2:3:4:5\nweight.1=2\nweight.4=0\nweight.5=3";
const GROUPS: &str = "group.1=1:2:3\ngroup.2=4\ngroup.3=5";

impl Params {
    pub fn plain(voters: i64) -> Self {
        Self {
            voters,
            observers: 0,
            spares: 0,
            hierarchy: "",
            settings: Vec::new(),
            tick: Duration::from_millis(200),
            sync_ticks: 5,
            session_ticks: 12,
            epoch_capacity: u32::MAX - 1,
            window_bytes: 1 << 20,
            min_lag_bytes: 1 << 30,
            memory_bytes: 1 << 20,
            retained_txns: usize::MAX,
            max_ephemerals_per_txn: usize::MAX,
            latency: Duration::from_millis(1),
            sync_time: Duration::from_millis(2),
            segment_bytes: 64 << 10,
            is_mild: false,
            has_single_faults: false,
            is_vouched: false,
            has_damaged_tree: false,
        }
    }

    pub fn random(rng: &mut Rng) -> Self {
        let odds = [
            (RECONFIG, 3),
            (READ_ONLY, 4),
            (MASTERS, 3),
            (LOCAL_SESSIONS, 4),
            (FORCED_SNAPSHOTS, 20),
        ];
        let settings = odds.into_iter().filter(|(_, odds)| rng.one_in(*odds));
        let settings: Vec<_> = settings.map(|(setting, _)| setting).collect();
        let (voters, hierarchy) = match rng.below(7) {
            0..3 => (3, ""),
            3..5 => (5, ""),
            5 => (5, WEIGHTS),
            _ => (5, GROUPS),
        };
        let is_mild = rng.one_in(6);
        let params = Self {
            voters,
            observers: rng.pick(&[0, 0, 1, 2]),
            spares: settings.contains(&RECONFIG).into(),
            hierarchy,
            settings,
            tick: rng.millis(200..=400),
            sync_ticks: rng.pick(&[5, 5, 15]),
            session_ticks: if is_mild { 20 } else { 12 },
            epoch_capacity: rng.pick(&[40, 150, u32::MAX - 1, u32::MAX - 1]),
            window_bytes: rng.pick(&[0, 4 << 10, 1 << 20]),
            min_lag_bytes: rng.pick(&[2 << 10, 1 << 30]),
            memory_bytes: rng.pick(&[0, 48 << 10, 1 << 20]),
            retained_txns: rng.pick(&[0, 0, 30, usize::MAX]),
            latency: rng.pick(&[1, 1, 4, 10]) * Duration::from_millis(1),
            sync_time: rng.pick(&[1, 5, 20]) * Duration::from_millis(1),
            segment_bytes: rng.pick(&[1500, 64 << 10]),
            is_mild,
            has_single_faults: false,
            is_vouched: rng.one_in(2),
            has_damaged_tree: false,
            // With none, every session that has an ephemeral ends in slices.
            max_ephemerals_per_txn: rng.pick(&[0, 1, usize::MAX]),
        };
        match rng.one_in(8) {
            true => params.for_single_faults(),
            false => params,
        }
    }

    /// Leaves out what closes connections by design, and gives a failover time enough.
    fn for_single_faults(mut self) -> Self {
        let has_masters = self.has(MASTERS);
        (self.settings).retain(|it| *it == MASTERS || (*it == LOCAL_SESSIONS && !has_masters));
        Self {
            spares: 0,
            hierarchy: "",
            sync_ticks: 25,
            session_ticks: 50,
            epoch_capacity: u32::MAX - 1,
            max_ephemerals_per_txn: usize::MAX,
            is_mild: true,
            has_single_faults: true,
            ..self
        }
    }

    pub fn has(&self, setting: &str) -> bool {
        self.settings.contains(&setting)
    }

    pub fn ids(&self) -> impl Iterator<Item = ServerId> + use<> {
        (1..=self.voters + self.observers + self.spares).map(ServerId)
    }

    pub fn session_timeout(&self) -> Duration {
        self.tick * self.session_ticks
    }

    pub fn sync_limit(&self) -> Duration {
        self.tick * self.sync_ticks
    }

    /// A spare lists itself as an observer, beside the members.
    pub fn config(&self, own: ServerId) -> Config {
        let is_listed = |id: &ServerId| id.0 <= self.voters + self.observers || *id == own;
        let members = self.ids().filter(is_listed);
        let members = members.map(|id| server_line(id, id.0 > self.voters, 2888));
        let timeout_ms = self.session_timeout().as_millis();
        let text = format!(
            "tickTime={}\nclientPort=2181\nstandaloneEnabled=false\nskipACL=yes\n\
             syncLimit={}\nminSessionTimeout={timeout_ms}\nmaxSessionTimeout={timeout_ms}\n\
             extendedTypesEnabled=true\nznode.container.checkIntervalMs=700\n{}\n{}\n{}",
            self.tick.as_millis(),
            self.sync_ticks,
            self.settings.join("\n"),
            Vec::from_iter(members).join("\n"),
            self.hierarchy,
        );
        let mut config = Config::for_member(own.0, &text);
        config.rules.max_ephemerals_per_txn = self.max_ephemerals_per_txn;
        config
    }
}

pub fn server_line(id: ServerId, is_observer: bool, quorum_port: u16) -> String {
    let role = match is_observer {
        true => "observer",
        false => "participant",
    };
    format!("server.{id}=host{id}.test:{quorum_port}:3888:{role};2181")
}
