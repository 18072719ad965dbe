//! What ClickHouse's monitoring and its `system.zookeeper_info` read, beyond ZooKeeper's words.

use jute::{KeeperFlags, Zxid};

use crate::admin::Admin;
use crate::admin::metrics::mntr::{Entries, MntrValue, mntr_entries};
use crate::server::status::{Mode, Status};

pub fn ftfl(status: &Status) -> String {
    let line = |(flag, name)| {
        let is_on = status.replica.keeper_flags.has(flag);
        format!("{name}\t{}\n", u8::from(is_on))
    };
    KeeperFlags::NAMES.map(line).concat()
}

/// A zxid stands for Raft's index, and its epoch for the term.
pub fn lgif(status: &Status) -> String {
    let (log, term) = (status.replica.log, |it: Zxid| i64::from(it.epoch().0));
    let lines = [
        ("first_log_idx", log.base.0),
        ("first_log_term", term(log.base)),
        ("last_log_idx", log.last.0),
        ("last_log_term", term(log.last)),
        ("last_committed_log_idx", status.zxid.0),
        ("leader_committed_log_idx", log.committed.0),
        ("target_committed_log_idx", log.committed.0),
        ("last_snapshot_idx", status.replica.stored.0.0),
    ];
    lines
        .map(|(name, value)| format!("{name}\t{value}\n"))
        .concat()
}

/// ClickHouse knows the leader by `zk_followers`, and fails on a fraction in `zk_avg_latency`. Others
/// want that fraction, so it is rounded only where the whitelist names `lgif`, which none of them reads.
pub fn mntr(admin: &Admin, status: &Status) -> Entries {
    let mut entries = mntr_entries(status, &admin.disk());
    let config = admin.monitor.config();
    if config.admin.allowed_words().any(|it| it == "lgif")
        && let Some((_, latency)) = entries.iter_mut().find(|it| it.0 == "avg_latency")
        && let MntrValue::Fraction(ms) = *latency
    {
        *latency = MntrValue::Integer(ms.round() as i128);
    }
    if let Some(ensemble) = status
        .ensemble()
        .filter(|_| status.mode() == Some(Mode::Leader))
    {
        let followers = ensemble
            .learners
            .iter()
            .filter(|it| !it.is_observer)
            .count();
        entries.push(("followers".into(), MntrValue::Integer(followers as i128)));
    }
    entries
}
