//! Every command, under its own name and its aliases.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::invocation::Privilege;
use super::reports::{self, JsonReport, PathReport};
use crate::admin::{Cost, info};
use crate::server::status::Mode;

#[derive(Clone, Copy)]
pub enum CommandAction {
    Serving(Cost, JsonReport),
    /// Shows only the paths that the caller could list.
    Paths(PathReport),
    /// Works without a quorum too.
    Always(JsonReport),
    SetTraceMask,
    /// Needs credentials.
    Privileged(Privilege),
}

use CommandAction::{Always, Paths, Privileged, Serving};
use Cost::{Fixed, Listing};

#[rustfmt::skip]
pub const COMMANDS: &[(&[&str], CommandAction)] = &[
    (&["configuration", "conf", "config"], Serving(Fixed, reports::configuration)),
    (&["connection_stat_reset", "crst"], Serving(Listing, |admin, _| {
        admin.monitor.connections.reset();
        json!({})
    })),
    (&["connections", "cons"], Serving(Listing, |admin, _| reports::connections(admin, true))),
    (&["dirs"], Serving(Fixed, |admin, _| {
        let disk = admin.disk();
        json!({"datadir_size": disk.tree_bytes, "logdir_size": disk.log_bytes})
    })),
    (&["dump"], Paths(reports::dump)),
    (&["environment", "env", "envi"], Always(|_, _| Value::from_iter(info::environment()))),
    (&["get_trace_mask", "gtmk"], Always(|admin, _| {
        json!({"tracemask": admin.trace_mask.load(Relaxed)})
    })),
    (&["hash"], Serving(Listing, reports::digests)),
    (&["initial_configuration", "icfg"], Serving(Fixed, reports::initial_configuration)),
    (&["is_read_only", "isro"], Serving(Fixed, |_, status| {
        json!({"read_only": status.mode() == Some(Mode::ReadOnly)})
    })),
    (&["last_snapshot", "lsnp"], Serving(Fixed, |_, status| {
        let (zxid, ms) = status.replica.stored;
        json!({"zxid": format!("{:x}", zxid.0), "timestamp": ms / 1000})
    })),
    (&["leader", "lead"], Serving(Fixed, reports::leader)),
    (&["monitor", "mntr"], Serving(Fixed, reports::monitor)),
    // Nothing is counted for each observer, so there is nothing to reset.
    (&["observer_connection_stat_reset", "orst"], Serving(Fixed, |_, _| json!({}))),
    (&["observers", "obsr"], Serving(Fixed, reports::observers)),
    (&["restore", "rest"], Privileged(Privilege::Restore)),
    (&["ruok"], Serving(Fixed, |_, _| json!({}))),
    (&["server_stats", "srvr"], Serving(Fixed, reports::server_stats)),
    (&["set_trace_mask", "stmk"], CommandAction::SetTraceMask),
    (&["shed_connections", "shed"], Privileged(Privilege::Shed)),
    (&["snapshot", "snap"], Privileged(Privilege::Snapshot)),
    (&["stat_reset", "srst"], Serving(Fixed, |admin, _| {
        admin.monitor.meter.reset();
        json!({})
    })),
    (&["stats", "stat"], Serving(Fixed, reports::stats)),
    (&["system_properties", "sysp"], Always(reports::system_properties)),
    (&["voting_view"], Serving(Fixed, reports::voting_view)),
    (&["watch_summary", "wchs"], Serving(Listing, |admin, _| {
        let [connections, paths, all] = admin.watch_summary();
        json!({"num_connections": connections, "num_paths": paths, "num_total_watches": all})
    })),
    (&["watches", "wchc"], Paths(reports::watches)),
    (&["watches_by_path", "wchp"], Paths(reports::watches_by_path)),
    (&["zabstate"], Always(reports::zab_state)),
];
