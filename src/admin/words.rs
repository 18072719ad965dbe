//! The four-letter words. Tools parse these texts by pattern and by line position.

use std::env;

use super::VERSION;
use super::measurements::{Measurement, Value, mean_ms, measure, whole_ms};
use crate::config::AdminConfig;
use crate::server::status::{Mode, ProposalSizes, Status};

const KNOWN_WORDS: [&str; 18] = [
    "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok", "srst",
    "srvr", "stat", "stmk", "wchc", "wchp", "wchs",
];
const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

/// `None` if ZooKeeper knows no such word, so the bytes are the length of a frame.
pub fn answer_word(
    config: &AdminConfig,
    word: [u8; 4],
    status: &dyn Fn() -> Status,
) -> Option<String> {
    let word = KNOWN_WORDS
        .into_iter()
        .find(|known| known.as_bytes() == word)?;
    Some(match word {
        _ if !is_allowed(config, word) => {
            format!("{word} is not executed because it is not in the whitelist.\n")
        }
        "ruok" => "imok".to_owned(),
        "isro" => isro(status().mode).to_owned(),
        "envi" => envi(),
        "srvr" => if_serving(&status(), srvr),
        "mntr" => if_serving(&status(), mntr),
        _ => format!("{word} is not supported by this server.\n"),
    })
}

/// `zkServer.sh status` depends on `srvr`, so no whitelist excludes it.
fn is_allowed(config: &AdminConfig, word: &str) -> bool {
    word == "srvr"
        || config
            .words
            .iter()
            .any(|listed| listed == word || listed == "*")
}

fn if_serving(status: &Status, answer: fn(&Status, Mode) -> String) -> String {
    match status.mode {
        Some(mode) => answer(status, mode),
        None => NOT_SERVING.to_owned(),
    }
}

fn mode_name(mode: Mode) -> &'static str {
    match mode {
        Mode::Standalone => "standalone",
        Mode::Leader => "leader",
        Mode::Follower => "follower",
        Mode::Observer => "observer",
        Mode::ReadOnly => "read-only",
    }
}

fn isro(mode: Option<Mode>) -> &'static str {
    match mode {
        Some(Mode::ReadOnly) => "ro",
        Some(_) => "rw",
        None => "null",
    }
}

fn srvr(status: &Status, mode: Mode) -> String {
    let warning = match mode {
        Mode::ReadOnly => "READ-ONLY mode; serving only read-only clients\n",
        _ => "",
    };
    let proposals = match mode {
        Mode::Leader => format!("Proposal sizes last/min/max: {}\n", proposal_sizes(status)),
        _ => String::new(),
    };
    format!(
        "Zookeeper version: {VERSION}\n\
         {warning}\
         Latency min/avg/max: {}/{:.4}/{}\n\
         Received: {}\n\
         Sent: {}\n\
         Connections: {}\n\
         Outstanding: {}\n\
         Zxid: {}\n\
         Mode: {}\n\
         Node count: {}\n\
         {proposals}",
        whole_ms(status.latency.min),
        mean_ms(&status.latency),
        whole_ms(status.latency.max),
        status.packets_received,
        status.packets_sent,
        status.connections,
        status.outstanding_requests,
        status.zxid,
        mode_name(mode),
        status.znodes,
    )
}

fn proposal_sizes(status: &Status) -> String {
    match status.ensemble.as_ref().and_then(|it| it.proposal_sizes) {
        Some(ProposalSizes { last, min, max }) => format!("{last}/{min}/{max}"),
        None => "-1/-1/-1".to_owned(),
    }
}

fn mntr(status: &Status, mode: Mode) -> String {
    let state = mode_name(mode);
    let peer_state = match &status.ensemble {
        Some(ensemble) if mode != Mode::ReadOnly => format!("zk_peer_state\t{}\n", ensemble.phase),
        _ => String::new(),
    };
    let lines: String = measure(status).into_iter().map(mntr_lines).collect();
    format!("zk_version\t{VERSION}\nzk_server_state\t{state}\n{peer_state}{lines}")
}

fn mntr_lines(Measurement { name, value, .. }: Measurement) -> String {
    match value {
        Value::Gauge(count) | Value::Counter(count) => format!("zk_{name}\t{count}\n"),
        Value::Mean(mean) => format!("zk_{name}\t{mean:.4}\n"),
        Value::Summary(timings) => format!(
            "zk_avg_{name}\t{:.4}\n\
             zk_min_{name}\t{}\n\
             zk_max_{name}\t{}\n\
             zk_cnt_{name}\t{}\n\
             zk_sum_{name}\t{}\n",
            mean_ms(&timings),
            whole_ms(timings.min),
            whole_ms(timings.max),
            timings.count,
            whole_ms(timings.total),
        ),
    }
}

fn envi() -> String {
    let system = rustix::system::uname();
    let directory = env::current_dir().unwrap_or_default();
    let facts = [
        ("zookeeper.version", VERSION.into()),
        ("host.name", system.nodename().to_string_lossy()),
        ("os.name", system.sysname().to_string_lossy()),
        ("os.arch", system.machine().to_string_lossy()),
        ("os.version", system.release().to_string_lossy()),
        ("user.dir", directory.to_string_lossy()),
    ];
    let lines = facts.map(|(key, value)| format!("{key}={}\n", value.escape_debug()));
    format!("Environment:\n{}", lines.concat())
}
