//! The pipelined workloads. In a closed loop each reply makes room for the next request. In an
//! open loop requests fall due at a steady rate, so a stall counts against all that it holds up.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::fleet::Fleet;
use super::meter::Meter;
use super::nodes::{Child, Request};
use super::options::{Mix, Options};
use super::root::{Children, Root};
use super::session::Job;

pub async fn run(fleet: &mut Fleet, root: &Root, mix: Mix, options: &Options) -> Result<Meter> {
    let children = match mix {
        Mix::CreateDelete => root.children.passing(),
        _ => root.children.clone(),
    };
    let mut seeds = Xoshiro256PlusPlus::seed_from_u64(options.seed);
    let meter = Meter::start(options);
    let mut schedules = options.rate.map(|rate| {
        let start = meter.window.start - options.warm_up;
        let connections = u32::from(options.connections);
        let period = Duration::from_secs(connections.into()) / rate;
        (0..).map(move |turn| Schedule {
            next: start + period * turn / connections,
            period,
        })
    });
    let job = || Load {
        mix,
        in_flight: options.in_flight.into(),
        keys: options.keys(),
        children: children.clone(),
        to_delete: None,
        random: Xoshiro256PlusPlus::from_rng(&mut seeds),
        schedule: schedules.as_mut().and_then(Iterator::next),
        meter: meter.clone(),
    };
    fleet.run(&Meter::phase(options), job).await?;
    Ok(meter)
}

/// One session's turns in an open loop.
#[derive(Clone, Copy)]
struct Schedule {
    next: Instant,
    period: Duration,
}

struct Load {
    mix: Mix,
    in_flight: usize,
    keys: u32,
    children: Children,
    to_delete: Option<Child>,
    random: Xoshiro256PlusPlus,
    schedule: Option<Schedule>,
    meter: Meter,
}

impl Load {
    fn choose(&mut self) -> Request {
        match self.mix {
            Mix::Data { read_percent } => {
                let key = self.random.random_range(0..self.keys).into();
                if self.random.random_range(0..100) < read_percent {
                    Request::Read(key)
                } else {
                    Request::Write(key)
                }
            }
            Mix::Create => Request::Create(self.children.next_child()),
            Mix::CreateDelete => self.owed_request().unwrap_or_else(|| {
                Request::Create(*self.to_delete.insert(self.children.next_child()))
            }),
            Mix::Multi { size } => Request::WriteMany {
                seed: self.random.random(),
                count: size,
            },
        }
    }
}

impl Job for Load {
    fn in_flight(&self) -> usize {
        self.in_flight
    }

    fn next_request(&mut self, now: Instant) -> Option<Request> {
        match &mut self.schedule {
            None if self.meter.is_over(now) => return self.owed_request(),
            None => {}
            Some(Schedule { next, .. }) if *next >= self.meter.window.end => {
                return self.owed_request();
            }
            Some(Schedule { next, .. }) if *next > now => return None,
            Some(Schedule { next, period }) => *next += *period,
        }
        Some(self.choose())
    }

    fn due(&self) -> Option<Instant> {
        let next = self.schedule?.next;
        (next < self.meter.window.end).then_some(next)
    }

    fn owed_request(&mut self) -> Option<Request> {
        self.to_delete.take().map(Request::Delete)
    }

    fn on_replies(&mut self, span: Range<Instant>, count: u64) {
        match self.schedule {
            None => self.meter.record_by_end(span, count),
            Some(_) => self.meter.record_by_start(span, count),
        }
    }
}
