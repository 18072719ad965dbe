//! The result of a run, for people and as JSON.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::latencies::{Latencies, Recorder};
use super::options::{Kind, Options, Workload};

#[derive(Serialize)]
pub struct Report {
    workload: Workload,
    #[serde(skip_serializing_if = "Option::is_none")]
    read_percent: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<u32>,
    connections: u16,
    in_flight: u16,
    nodes: u32,
    value_size: u32,
    seconds: f64,
    /// Some workloads count hand-offs, changes or failovers instead.
    requests: u64,
    requests_with_warm_up: u64,
    #[serde(skip)]
    counted: &'static str,
    requests_per_second: f64,
    latency_us: Percentiles,
}

#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Report {
    pub fn new(options: &Options, recorder: &Recorder) -> Result<Self> {
        let Latencies {
            histogram_ns,
            total,
            finished,
        } = recorder.latencies();
        let (counted, in_flight) = match options.kind() {
            Kind::Requests(_) => ("requests", options.in_flight),
            Kind::Hold => ("watches", options.in_flight),
            Kind::BatchRead => ("batches", 1),
            Kind::DropTable => ("tables", 1),
            Kind::Lock => ("hand-offs", 1),
            Kind::Watch => ("changes", 1),
            Kind::Failover => ("failovers", 1),
        };
        ensure!(
            !histogram_ns.is_empty(),
            "no reply came during the measuring; try a longer --duration"
        );
        let seconds = (finished - recorder.window.start).as_secs_f64();
        let micros = |quantile| histogram_ns.value_at_quantile(quantile) as f64 / 1e3;
        Ok(Self {
            workload: options.workload,
            read_percent: (options.workload == Workload::Mixed).then_some(options.read_percent),
            rate: options.rate,
            connections: options.connections,
            in_flight,
            nodes: options.nodes,
            value_size: options.value_size,
            seconds,
            requests: histogram_ns.len(),
            requests_with_warm_up: total,
            counted,
            requests_per_second: histogram_ns.len() as f64 / seconds,
            latency_us: Percentiles {
                p50: micros(0.5),
                p90: micros(0.9),
                p99: micros(0.99),
                p999: micros(0.999),
                max: micros(1.0),
            },
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (nodes, value_size, latency) = (self.nodes, self.value_size, &self.latency_us);
        write!(f, "Workload    {:?}", self.workload)?;
        if let Some(percent) = self.read_percent {
            write!(f, " ({percent}% reads)")?;
        }
        writeln!(f, ", {nodes} nodes of {value_size} bytes")?;
        write!(
            f,
            "Connections {}, with {} in flight on each\n\
             Throughput  {:.0}/s ({} {} in {:.3} s)\n\
             Latency, µs p50 {:.0}, p90 {:.0}, p99 {:.0}, p99.9 {:.0}, max {:.0}",
            self.connections,
            self.in_flight,
            self.requests_per_second,
            self.requests,
            self.counted,
            self.seconds,
            latency.p50,
            latency.p90,
            latency.p99,
            latency.p999,
            latency.max,
        )
    }
}
