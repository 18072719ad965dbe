//! The command line of `ironkeeper bench`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;

use crate::client::MAX_DATA_BYTES;

const MAX_SECONDS: f64 = 1e6;

/// A server's usual limit on a request.
const MAX_MULTI_BYTES: usize = (1 << 20) - 1;
/// The most that an operation in a multi needs, beside the root's path and its value.
const OPERATION_BYTES: usize = 80;

#[derive(Debug, Clone, Args)]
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

    /// Operations in each request of the multi workload
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    pub multi_size: u16,

    /// Reads in each batch of the batch-read workload
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u16).range(1..))]
    pub batch_size: u16,

    /// Nodes in each table of the drop-table workload
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub table_size: u32,

    /// Drop each table with one recursive removal, where the server offers that
    #[arg(long)]
    pub recursive: bool,

    /// Lock nodes that must have come and gone before the lock workload starts
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u32).range(..=1 << 29))]
    pub history: u32,

    /// Watches that each session sets in the hold workload
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    pub watches: u32,

    /// Send this many requests a second in all, and count latency from when each was due
    #[arg(long)]
    pub rate: Option<u32>,

    /// Connections to open, each with its own session
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..))]
    pub connections: u16,

    /// Requests that each connection keeps in flight; 1 is a blocking client
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    pub in_flight: u16,

    /// Nodes to set up, and to choose from at random
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1..))]
    pub nodes: u32,

    /// Choose only among this many of the nodes
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub working_set: Option<u32>,

    /// Put the nodes in directories of this many, each made by one multi, for a large tree
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    pub directory_size: Option<u16>,

    /// Bytes in each node
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(..=MAX_DATA_BYTES as i64))]
    pub value_size: u32,

    /// Give each write a new value. Without it, a node is given the value that it has
    #[arg(long)]
    pub changing_values: bool,

    /// Seconds to measure for
    #[arg(long, default_value = "10", value_parser = |text: &str| seconds(text, 0.001))]
    pub duration: Duration,

    /// Seconds of load before the measuring starts
    #[arg(long, default_value = "2", value_parser = |text: &str| seconds(text, 0.0))]
    pub warm_up: Duration,

    /// Seconds of silence after which a server counts as failed
    #[arg(long, default_value = "20", value_parser = |text: &str| seconds(text, 0.001))]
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

impl Options {
    /// Each flag that this workload has no use for, and what it does not apply to.
    pub fn idle_flags(&self) -> Vec<(&'static str, String)> {
        use Workload::*;
        let (workload, is_pipelined) = (self.workload, matches!(self.kind(), Kind::Requests(_)));
        let is_random = matches!(workload, Read | Write | Mixed | Multi | BatchRead);
        // The other workloads keep one request in flight, or have no warm-up. A flag may say so.
        let has_in_flight = is_pipelined || workload == Hold || self.in_flight == 1;
        let has_warm_up = !matches!(workload, Hold | Failover) || self.warm_up.is_zero();
        let uses = [
            ("read-percent", workload == Mixed),
            ("multi-size", workload == Multi),
            ("changing-values", matches!(workload, Write | Multi)),
            ("batch-size", workload == BatchRead),
            ("table-size", workload == DropTable),
            ("recursive", workload == DropTable),
            ("history", workload == Lock),
            ("watches", workload == Hold),
            ("rate", is_pipelined),
            ("seed", is_random),
            ("working-set", is_random || workload == Hold),
            ("in-flight", has_in_flight),
            ("warm-up", has_warm_up),
        ];
        let name = workload.to_possible_value().expect("no workload is hidden");
        let idle = uses.into_iter().filter(|(_, is_used)| !is_used);
        Vec::from_iter(idle.map(|(flag, _)| (flag, format!("--workload {}", name.get_name()))))
    }

    /// Refuses options that are valid alone but not together.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.keys() <= self.nodes,
            "--working-set is larger than --nodes"
        );
        if let Some(rate) = self.rate {
            ensure!(
                rate >= self.connections.into(),
                "--rate must give each connection a request a second"
            );
        }
        ensure!(
            self.workload != Workload::Hold || self.watches <= self.keys(),
            "there are fewer nodes than --watches"
        );
        let fits = |operations: u16| {
            let each = OPERATION_BYTES + self.root.len() + self.value_size as usize;
            (usize::from(operations) + 1) * each <= MAX_MULTI_BYTES
        };
        ensure!(
            self.directory_size.is_none_or(fits),
            "a directory must fit in a request of 1 MiB: lower --directory-size"
        );
        ensure!(
            self.workload != Workload::Multi || fits(self.multi_size),
            "a multi must fit in a request of 1 MiB: lower --multi-size"
        );
        let batch_bytes = usize::from(self.batch_size)
            * (OPERATION_BYTES + self.root.len() + self.value_size as usize);
        ensure!(
            self.workload != Workload::BatchRead || batch_bytes <= MAX_MULTI_BYTES,
            "a batch must fit in a reply of 1 MiB: lower --batch-size"
        );
        ensure!(
            self.workload != Workload::DropTable || fits(100),
            "100 nodes must fit in a request of 1 MiB: lower --value-size"
        );
        Ok(())
    }

    pub fn kind(&self) -> Kind {
        let data = |read_percent| Kind::Requests(Mix::Data { read_percent });
        let size = self.multi_size;
        match self.workload {
            Workload::Read => data(100),
            Workload::Write => data(0),
            Workload::Mixed => data(self.read_percent),
            Workload::Create => Kind::Requests(Mix::Create),
            Workload::CreateDelete => Kind::Requests(Mix::CreateDelete),
            Workload::Multi => Kind::Requests(Mix::Multi { size }),
            Workload::BatchRead => Kind::BatchRead,
            Workload::DropTable => Kind::DropTable,
            Workload::Lock => Kind::Lock,
            Workload::Watch => Kind::Watch,
            Workload::Hold => Kind::Hold,
            Workload::Failover => Kind::Failover,
        }
    }

    /// How many nodes the requests choose among.
    pub fn keys(&self) -> u32 {
        self.working_set.unwrap_or(self.nodes)
    }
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
    /// New nodes under one parent, each deleted by the next request
    CreateDelete,
    /// Multis of setData on random nodes
    Multi,
    /// Batches of getData, as ClickHouse sends them; measures each batch
    BatchRead,
    /// Makes and removes a table's nodes, as ClickHouse does; measures each removal
    DropTable,
    /// The connections take one lock in turn; measures each hand-off
    Lock,
    /// Every connection watches one node; measures how long a change takes to reach the last
    Watch,
    /// Every connection sets --watches watches, and keeps them for --duration
    Hold,
    /// Writes until you stop the leader; measures the gap until a new one acknowledges a write
    Failover,
}

/// Which part of the generator runs a workload.
pub enum Kind {
    Requests(Mix),
    BatchRead,
    DropTable,
    Lock,
    Watch,
    Hold,
    Failover,
}

/// Requests that do not depend on earlier replies, and so can be pipelined.
#[derive(Clone, Copy)]
pub enum Mix {
    Data { read_percent: u32 },
    Create,
    CreateDelete,
    Multi { size: u16 },
}

fn seconds(text: &str, least: f64) -> Result<Duration, String> {
    text.parse()
        .ok()
        .filter(|seconds| (least..=MAX_SECONDS).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("expected a number from {least} to {MAX_SECONDS}"))
}
