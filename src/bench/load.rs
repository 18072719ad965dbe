//! The pipelined workloads. In a closed loop each reply makes room for the next request. In an
//! open loop requests fall due at a steady rate, so a stall counts against all that it holds up.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::latencies::Recorder;
use super::nodes::{Child, NodeRequest};
use super::options::{Mix, Options};
use super::pool::{LockedWorker, WorkerPool};
use super::root::{Children, Root};
use super::worker::RequestSource;

pub async fn run(pool: &WorkerPool, root: &Root, mix: Mix, options: &Options) -> Result<Recorder> {
    let children = match mix {
        Mix::CreateDelete => root.children.transient(),
        _ => root.children.clone(),
    };
    let mut seeds = Xoshiro256PlusPlus::seed_from_u64(options.seed);
    let recorder = Recorder::start(options);
    let mut schedules = options.rate.map(|rate| {
        let start = recorder.window.start - options.warm_up;
        let connections = u32::from(options.connections);
        let period = Duration::from_secs(connections.into()) / rate;
        (0..).map(move |index| Schedule {
            next: start + period * index / connections,
            period,
        })
    });
    let mut new_load = || Load {
        mix,
        keys: options.keys(),
        children: children.clone(),
        to_delete: None,
        random: Xoshiro256PlusPlus::from_rng(&mut seeds),
        schedule: schedules.as_mut().and_then(Iterator::next),
        recorder: recorder.clone(),
    };
    let task = |mut worker: LockedWorker| {
        let (load, in_flight) = (new_load(), options.in_flight.into());
        async move { worker.pipeline(load, in_flight).await }
    };
    pool.run(&Recorder::phase(options), task).await?;
    Ok(recorder)
}

/// When one session's requests fall due in an open loop.
#[derive(Clone, Copy)]
struct Schedule {
    next: Instant,
    period: Duration,
}

struct Load {
    mix: Mix,
    keys: u32,
    children: Children,
    to_delete: Option<Child>,
    random: Xoshiro256PlusPlus,
    schedule: Option<Schedule>,
    recorder: Recorder,
}

impl Load {
    fn choose(&mut self) -> NodeRequest {
        match self.mix {
            Mix::Data { read_percent } => {
                let key = self.random.random_range(0..self.keys).into();
                if self.random.random_range(0..100) < read_percent {
                    NodeRequest::Read(key)
                } else {
                    NodeRequest::Write(key)
                }
            }
            Mix::Create => NodeRequest::Create(self.children.next_child()),
            Mix::CreateDelete => self.owed_request().unwrap_or_else(|| {
                NodeRequest::Create(*self.to_delete.insert(self.children.next_child()))
            }),
            Mix::Multi { size } => NodeRequest::WriteMany {
                seed: self.random.random(),
                count: size,
            },
        }
    }
}

impl RequestSource for Load {
    fn next_request(&mut self, now: Instant) -> Option<NodeRequest> {
        match &mut self.schedule {
            None if self.recorder.is_over(now) => return self.owed_request(),
            None => {}
            Some(Schedule { next, .. }) if *next >= self.recorder.window.end => {
                return self.owed_request();
            }
            Some(Schedule { next, .. }) if *next > now => return None,
            Some(Schedule { next, period }) => *next += *period,
        }
        Some(self.choose())
    }

    fn due(&self) -> Option<Instant> {
        let next = self.schedule?.next;
        (next < self.recorder.window.end).then_some(next)
    }

    fn owed_request(&mut self) -> Option<NodeRequest> {
        self.to_delete.take().map(NodeRequest::Delete)
    }

    fn on_replies(&mut self, span: Range<Instant>, count: u64) {
        match self.schedule {
            None => self.recorder.record_by_end(span, count),
            Some(_) => self.recorder.record_by_start(span, count),
        }
    }
}
