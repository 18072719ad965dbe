//! `compat-tests/operations` compares the shapes with Java's. These tests check the figures.

use std::time::Duration;

use axum::Router;
use regex::Regex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::four_letter_words::reports;
use super::metrics::prometheus;
use super::*;
use crate::meter::{Distribution, Operation, Span, Times};
use crate::server::status::{DiskStatus, Mode, Status};

fn times(micros: u64, count: u64) -> Times {
    let mut all = Distribution::default();
    all.record(micros, count);
    let recent = all.clone();
    Times { all, recent }
}

fn busy() -> Status {
    let mut status = Status {
        znodes: 5,
        connections: 10,
        outstanding_requests: 11,
        ..Status::default()
    };
    (status.replica.mode, status.zxid) = (Some(Mode::Standalone), jute::Zxid(0x1f));
    let metrics = &mut status.metrics;
    metrics.traffic.received = 12;
    metrics.traffic.sent.record(20, 13);
    metrics.latencies[Operation::GetData as usize] = times(1700, 3);
    metrics.latencies[Operation::Create as usize] = times(4900, 1);
    metrics.spans[Span::LogSync as usize] = times(1750, 2);
    status
}

#[test]
fn srvr_has_the_form_that_clients_parse() {
    let form = r"^3\.9\.7-ironkeeper-[A-Za-z0-9.-]+, built on \d\d/\d\d/\d{4} \d\d:\d\d UTC$";
    assert!(Regex::new(form).unwrap().is_match(VERSION), "{VERSION}");
    assert_eq!(
        reports::srvr(&busy(), ""),
        format!(
            "Zookeeper version: {VERSION}\nLatency min/avg/max: 1/2.5000/4\nReceived: 12\n\
             Sent: 13\nConnections: 10\nOutstanding: 11\nZxid: 0x1f\nMode: standalone\n\
             Node count: 5\n"
        )
    );
}

#[test]
fn mntr_and_metrics_give_times_in_their_own_units() {
    let mntr = reports::mntr(super::metrics::mntr::mntr_entries(
        &busy(),
        &DiskStatus::default(),
    ));
    for line in [
        "avg_fsynctime\t1.7500",
        "sum_fsynctime\t3",
        "cnt_readlatency\t3",
        "p99_updatelatency\t4",
    ] {
        assert!(
            mntr.contains(&format!("\nzk_{line}\n")),
            "{mntr} lacks {line}"
        );
    }
    let page = prometheus::render(&busy(), &busy().metrics, &DiskStatus::default(), vec![]);
    for part in [
        "# TYPE packets_sent gauge\npackets_sent 13\n",
        "# TYPE avg_latency gauge\navg_latency 2.5\n",
        "fsynctime{quantile=\"0.99\"} 1.75\nfsynctime_sum 3.5\nfsynctime_count 2\n",
        "ironkeeper_request_seconds_bucket{operation=\"getData\",le=\"0.001\"} 0\n",
        "ironkeeper_request_seconds_bucket{operation=\"getData\",le=\"0.003\"} 3\n",
        "ironkeeper_request_seconds_sum{operation=\"create\"} 0.0049\n",
    ] {
        assert!(page.contains(part), "{page} lacks {part}");
    }
}

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

async fn listen() -> std::net::SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(http::serve(listener, None, Router::new(), IDLE_TIMEOUT));
    address
}

async fn get(address: std::net::SocketAddr) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    let request = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n";
    stream.write_all(request).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn a_finished_connection_frees_its_permit() {
    let address = listen().await;
    for _ in 0..=http::MAX_CONNECTIONS {
        assert!(get(address).await.starts_with("HTTP/1.1 404"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_is_closed() {
    let mut stream = TcpStream::connect(listen().await).await.unwrap();
    assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn silent_connections_keep_no_probe_out() {
    let (address, mut silent) = (listen().await, Vec::new());
    for _ in 0..2 * http::MAX_CONNECTIONS {
        silent.push(TcpStream::connect(address).await.unwrap());
    }
    let began = std::time::Instant::now();
    assert!(get(address).await.starts_with("HTTP/1.1 404"));
    assert_eq!(silent[0].read(&mut [0]).await.unwrap(), 0);
    assert!(began.elapsed() < IDLE_TIMEOUT);
}
