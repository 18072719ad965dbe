//! The command line of `ironkeeper bench`.

use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;

pub const MAX_VALUE_BYTES: u32 = 16 << 20;
const MAX_SECONDS: f64 = 1e6;

#[derive(Debug, Args)]
pub struct Options {
    /// The servers, which take connections in turn
    #[arg(value_name = "HOST:PORT[,...]", value_delimiter = ',', required = true)]
    pub servers: Vec<String>,

    /// What to send
    #[arg(long, value_enum, default_value_t = Workload::Read)]
    pub workload: Workload,

    /// The share of reads in the mixed workload
    #[arg(long, default_value_t = 90, value_parser = value_parser!(u32).range(0..=100))]
    pub read_percent: u32,

    /// Connections to open, each with its own session
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..))]
    pub connections: u16,

    /// Requests that each connection keeps in flight; 1 is a blocking client
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    pub in_flight: u16,

    /// Nodes to set up, and to choose from at random
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1..))]
    pub nodes: u32,

    /// Bytes in each node
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(..=i64::from(MAX_VALUE_BYTES)))]
    pub value_size: u32,

    /// Seconds to measure for
    #[arg(long, default_value = "10", value_parser = positive_seconds)]
    pub duration: Duration,

    /// Seconds of load before the measuring starts
    #[arg(long, default_value = "2", value_parser = seconds)]
    pub warm_up: Duration,

    /// Seconds of silence after which a server counts as failed
    #[arg(long, default_value = "20", value_parser = positive_seconds)]
    pub timeout: Duration,

    /// Decides the sequence of requests on each connection
    #[arg(long, default_value_t = 1)]
    pub seed: u64,

    /// Threads that generate load
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: u16,

    /// The node to work under, one run at a time. Nothing outside it is touched
    #[arg(long, default_value = "/ironkeeper-bench")]
    pub root: String,

    /// Leave the nodes in place, for the next run to reuse
    #[arg(long)]
    pub keep: bool,

    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// getData on random nodes
    Read,
    /// setData on random nodes
    Write,
    /// Both, as --read-percent divides them
    Mixed,
    /// New nodes under one parent
    Create,
}

fn seconds(text: &str) -> Result<Duration, String> {
    seconds_from(0.0, text)
}

fn positive_seconds(text: &str) -> Result<Duration, String> {
    seconds_from(0.001, text)
}

fn seconds_from(least: f64, text: &str) -> Result<Duration, String> {
    text.parse()
        .ok()
        .filter(|seconds| (least..=MAX_SECONDS).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("expected a number from {least} to {MAX_SECONDS}"))
}
