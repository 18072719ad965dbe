use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use jute::Zxid;
use regex::Regex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::config::Config;
use crate::server::status::{EnsembleStatus, Mode, ProposalSizes, Status, Timings};

fn busy() -> Status {
    let timings = |count, total, min, max| Timings {
        count,
        total: Duration::from_micros(total),
        min: Duration::from_micros(min),
        max: Duration::from_micros(max),
    };
    Status {
        mode: Some(Mode::Standalone),
        uptime: Duration::from_secs(2),
        zxid: Zxid(0x1f),
        znodes: 5,
        ephemerals: 6,
        data_bytes: 7,
        watches: 8,
        sessions: 9,
        connections: 10,
        outstanding_requests: 11,
        packets_received: 12,
        packets_sent: 13,
        auth_failures: 14,
        digest_mismatches: 15,
        latency: timings(4, 10_000, 1_200, 4_900),
        log_syncs: timings(2, 3_500, 400, 3_100),
        cache_bytes: 16,
        cache_misses: 17,
        ensemble: None,
    }
}

fn member(mode: Mode, phase: &'static str) -> Status {
    let ensemble = EnsembleStatus {
        phase,
        voters: 3,
        learners: 4,
        synced_followers: 2,
        synced_non_voting_followers: 1,
        synced_observers: 0,
        elections: 5,
        diffs_sent: 6,
        snapshots_sent: 7,
        proposal_sizes: Some(ProposalSizes {
            last: 60,
            min: 48,
            max: 105,
        }),
    };
    Status {
        mode: Some(mode),
        ensemble: Some(ensemble),
        ..busy()
    }
}

fn ask(whitelist: &str, word: &[u8; 4], status: impl Fn() -> Status) -> Option<String> {
    let config = Config::for_tests(&format!("4lw.commands.whitelist={whitelist}"));
    answer_word(&config.admin, *word, &status)
}

#[test]
fn the_whitelist_guards_every_known_word_but_srvr() {
    assert_eq!(ask("mntr , ruok", b"ruok", busy).unwrap(), "imok");
    assert_eq!(
        ask("mntr", b"ruok", busy).unwrap(),
        "ruok is not executed because it is not in the whitelist.\n"
    );
    assert!(
        ask("", b"wchs", busy)
            .unwrap()
            .contains("not in the whitelist")
    );
    assert!(ask("*", b"wchs", busy).unwrap().contains("not supported"));
    assert!(ask("", b"srvr", busy).unwrap().contains("Mode: standalone"));
    assert_eq!(ask("*", b"RUOK", busy), None);
    assert_eq!(ask("*", &45_i32.to_be_bytes(), busy), None);
}

#[test]
fn a_server_that_is_not_serving_says_so_but_is_ok() {
    assert_eq!(ask("*", b"ruok", Status::default).unwrap(), "imok");
    assert_eq!(ask("*", b"isro", Status::default).unwrap(), "null");
    assert_eq!(ask("*", b"isro", busy).unwrap(), "rw");
    for word in [b"srvr", b"mntr"] {
        assert_eq!(
            ask("*", word, Status::default).unwrap(),
            "This ZooKeeper instance is not currently serving requests\n"
        );
    }
}

#[test]
fn srvr_and_envi_have_the_shapes_that_clients_parse() {
    let form = r"^3\.9\.5-ironkeeper-[A-Za-z0-9.-]+, built on \d\d/\d\d/\d{4} \d\d:\d\d UTC$";
    assert!(Regex::new(form).unwrap().is_match(VERSION), "{VERSION}");
    assert_eq!(
        ask("*", b"srvr", busy).unwrap(),
        format!(
            "Zookeeper version: {VERSION}\nLatency min/avg/max: 1/2.5000/4\nReceived: 12\n\
             Sent: 13\nConnections: 10\nOutstanding: 11\nZxid: 0x1f\nMode: standalone\n\
             Node count: 5\n"
        )
    );
    let start = format!("Environment:\nzookeeper.version={VERSION}\nhost.name=");
    assert!(ask("*", b"envi", busy).unwrap().starts_with(&start));
}

#[test]
fn mntr_gives_each_quantity_under_zookeepers_name() {
    let answer = ask("*", b"mntr", busy).unwrap();
    let (first, rest) = answer.split_once('\n').unwrap();
    assert_eq!(first, format!("zk_version\t{VERSION}"));
    let expected = "^server_state=standalone uptime=2000 avg_latency=2.5000 min_latency=1 \
        max_latency=4 packets_received=12 packets_sent=13 num_alive_connections=10 \
        outstanding_requests=11 global_sessions=9 znode_count=5 ephemerals_count=6 watch_count=8 \
        approximate_data_size=7 auth_failed_count=14 digest_mismatches_count=15 \
        avg_fsynctime=1.7500 min_fsynctime=0 max_fsynctime=3 cnt_fsynctime=2 sum_fsynctime=3 \
        ironkeeper_cache_bytes=16 ironkeeper_cache_misses_total=17 \
        open_file_descriptor_count=[1-9][0-9]* max_file_descriptor_count=[1-9][0-9]* $";
    let line = Regex::new(r"zk_(\w+)\t(.+)\n").unwrap();
    let pairs = line.replace_all(rest, "$1=$2 ");
    assert!(Regex::new(expected).unwrap().is_match(&pairs), "{answer}");
}

#[test]
fn srvr_and_isro_give_the_role() {
    for (mode, name, access, last_line) in [
        (
            Mode::Leader,
            "leader",
            "rw",
            "Proposal sizes last/min/max: 60/48/105\n",
        ),
        (Mode::Follower, "follower", "rw", ""),
        (Mode::Observer, "observer", "rw", ""),
        (Mode::ReadOnly, "read-only", "ro", ""),
    ] {
        let answer = ask("*", b"srvr", || member(mode, "")).unwrap();
        let end = format!("\nMode: {name}\nNode count: 5\n{last_line}");
        assert!(answer.ends_with(&end), "{answer}");
        let warns = answer.lines().nth(1) == Some("READ-ONLY mode; serving only read-only clients");
        assert_eq!(warns, mode == Mode::ReadOnly);
        assert_eq!(ask("*", b"isro", || member(mode, "")).unwrap(), access);
    }
    let idle = || Status {
        ensemble: Some(EnsembleStatus::default()),
        ..member(Mode::Leader, "")
    };
    assert!(ask("*", b"srvr", idle).unwrap().ends_with(": -1/-1/-1\n"));
}

#[test]
fn mntr_adds_what_the_role_has() {
    let key = |line: &str| line.split('\t').next().unwrap().to_owned();
    let standalone = HashSet::<_>::from_iter(ask("*", b"mntr", busy).unwrap().lines().map(key));
    let added = |mode, phase| {
        let answer = ask("*", b"mntr", || member(mode, phase)).unwrap();
        let lines = answer
            .lines()
            .filter(|line| !standalone.contains(&key(line)));
        Vec::from_iter(lines.map(|line| line["zk_".len()..].replace('\t', "="))).join(" ")
    };
    let counters = "looking_count=5 diff_count=6 snap_count=7";
    assert_eq!(added(Mode::ReadOnly, "looking"), counters);
    assert_eq!(
        added(Mode::Follower, "following - broadcast"),
        format!("peer_state=following - broadcast {counters} quorum_size=3")
    );
    assert_eq!(
        added(Mode::Leader, "leading - broadcast"),
        format!(
            "peer_state=leading - broadcast {counters} quorum_size=3 learners=4 \
             synced_followers=2 synced_non_voting_followers=1 synced_observers=0 \
             last_proposal_size=60 min_proposal_size=48 max_proposal_size=105"
        )
    );
}

#[test]
fn metrics_count_elections_while_there_is_no_leader() {
    let page = prometheus::render(&Status {
        mode: None,
        ..member(Mode::Leader, "looking")
    });
    assert!(page.contains("# TYPE looking_count counter\nlooking_count 5\n"));
    assert!(!page.contains("synced_followers") && !page.contains("quorum_size"));
}

#[test]
fn metrics_have_zookeepers_types() {
    let page = prometheus::render(&busy());
    for part in [
        "# TYPE packets_sent gauge\npackets_sent 13\n",
        "# TYPE avg_latency gauge\navg_latency 2.5\n",
        "# TYPE digest_mismatches_count counter\ndigest_mismatches_count 15\n",
        "# TYPE fsynctime summary\nfsynctime_sum 3.5\nfsynctime_count 2\n",
    ] {
        assert!(page.contains(part), "{page} lacks {part}");
    }
    assert!(prometheus::render(&Status::default()).contains("\navg_latency 0\n"));
}

#[test]
fn the_dashboard_queries_only_what_is_exported() {
    let page = prometheus::render(&busy());
    let mut known: HashSet<&str> = page
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    // Prometheus adds this one.
    known.insert("up");

    let dashboard: serde_json::Value =
        serde_json::from_str(include_str!("../../grafana/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let variables = dashboard["templating"]["list"].as_array().unwrap();
    let queries = panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .map(|target| &target["expr"])
        .chain(
            variables
                .iter()
                .filter(|it| it["type"] == "query")
                .map(|it| &it["query"]),
        );

    let not_metrics = Regex::new(r"\{.*?\}|\[.*?\]|\w+\(|, \w+\)").unwrap();
    let name = Regex::new(r"[a-z]\w*").unwrap();
    assert!(!panels.is_empty());
    for query in queries {
        let metrics = not_metrics.replace_all(query.as_str().unwrap(), " ");
        let names: HashSet<&str> = name.find_iter(&metrics).map(|it| it.as_str()).collect();
        assert!(!names.is_empty() && names.is_subset(&known), "{query}");
    }
}

async fn serve_counting_scrapes() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let scrapes = AtomicU64::new(1);
    let status = move || Status {
        znodes: scrapes.fetch_add(1, Ordering::Relaxed),
        ..busy()
    };
    tokio::spawn(scrape::serve(listener, Arc::new(status)));
    address
}

async fn get(address: SocketAddr, path: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn each_scrape_reads_the_status_afresh() {
    let address = serve_counting_scrapes().await;
    // One more than the limit shows that a finished connection frees its place.
    for scrape in 1..=http::MAX_CONNECTIONS + 1 {
        let response = get(address, "/metrics").await;
        assert!(response.starts_with("HTTP/1.1 200") && response.contains("version=0.0.4"));
        assert!(response.contains(&format!("\nznode_count {scrape}\n")));
    }
    assert!(get(address, "/other").await.starts_with("HTTP/1.1 404"));
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_is_closed() {
    let address = serve_counting_scrapes().await;
    let mut stream = TcpStream::connect(address).await.unwrap();
    assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_port_in_use_is_an_error() {
    let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = taken.local_addr().unwrap();
    let error = start_metrics(address, Arc::new(busy)).unwrap_err();
    assert!(error.to_string().contains(&address.to_string()));
}
