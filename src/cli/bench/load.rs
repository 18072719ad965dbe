//! The measured phase: a closed loop, in which each reply makes room for the next request.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use hdrhistogram::Histogram;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::fleet::Fleet;
use super::nodes::Request;
use super::options::{Options, Workload};
use super::root::{Children, Root};
use super::session::Job;

const SIGNIFICANT_DIGITS: u8 = 3;

/// Returns the latency, in nanoseconds, of each reply that came during the measuring.
pub async fn run(fleet: &mut Fleet, root: &Root, options: &Options) -> Result<Histogram<u64>> {
    let Options {
        warm_up, duration, ..
    } = *options;
    let mut latencies_ns = Histogram::new(SIGNIFICANT_DIGITS)?;
    let mut seeds = Xoshiro256PlusPlus::seed_from_u64(options.seed);
    let start = Instant::now() + warm_up;
    let job = || Load {
        workload: options.workload,
        read_percent: options.read_percent,
        nodes: options.nodes,
        children: root.children.clone(),
        random: Xoshiro256PlusPlus::from_rng(&mut seeds),
        measuring: start..start + duration,
        latencies_ns: latencies_ns.clone(),
    };
    let phase = format!("Warming up for {warm_up:?}, then measuring for {duration:?}");
    for load in fleet.run(&phase, job).await? {
        latencies_ns.add(load.latencies_ns)?;
    }
    Ok(latencies_ns)
}

struct Load {
    workload: Workload,
    read_percent: u32,
    nodes: u32,
    children: Children,
    random: Xoshiro256PlusPlus,
    measuring: Range<Instant>,
    latencies_ns: Histogram<u64>,
}

impl Job for Load {
    fn next_request(&mut self, now: Instant) -> Option<Request> {
        if now >= self.measuring.end {
            return None;
        }
        let key = self.random.random_range(0..self.nodes).into();
        Some(match self.workload {
            Workload::Read => Request::Read(key),
            Workload::Mixed if self.random.random_range(0..100) < self.read_percent => {
                Request::Read(key)
            }
            Workload::Mixed | Workload::Write => Request::Write(key),
            Workload::Create => Request::Create(self.children.next_key()),
        })
    }

    fn on_reply(&mut self, sent: Instant, now: Instant) {
        if self.measuring.contains(&now) {
            self.latencies_ns += (now - sent).as_nanos() as u64;
        }
    }
}
