//! The load from sessions and addresses, and their slowest requests.

use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use jute::{OpCode, SessionId};
use parking_lot::Mutex;

use super::report::{AddressLoad, LoadReport, SessionLoad, SlowRequest};
use super::sampler::Answered;
use super::seconds::{Moment, Seconds};
use super::table::{Estimate, UsageTable};
use super::targets::{self, MAX_PATH_BYTES};
use super::usage::Usage;
use crate::meter::{Traffic, micros};

/// Connections add to different shards, so that they do not queue on a lock.
const SHARDS: usize = 8;
/// The most sessions, and the most addresses, that one shard tells apart in one second.
const CAPACITY: usize = 448;
const SLOWEST: usize = 8;

type Client = (SessionId, SocketAddr);

#[derive(Default)]
pub struct ClientCounts([Shard; SHARDS]);

#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Seconds<ClientSecond>>);

#[derive(Default, Clone)]
struct ClientSecond {
    total: Estimate,
    sessions: UsageTable<Client, CAPACITY>,
    addresses: UsageTable<IpAddr, CAPACITY>,
    /// The slowest first, and one for each session and operation, so that no client fills the list.
    slowest: Vec<Slow>,
}

#[derive(Clone)]
struct Slow {
    client: Client,
    opcode: OpCode,
    micros: u64,
    path: Option<String>,
}

impl ClientCounts {
    pub fn add(&self, shard: usize, client: Client, traffic: &Traffic, second: u64, now: Instant) {
        let batch = Estimate {
            usage: usage_of(traffic),
            variance: 0.0,
        };
        let mut seconds = self.0[shard % SHARDS].0.lock();
        let (counts, address) = (seconds.at(second), client.1.ip());
        counts.total.add(batch);
        counts.sessions.add(&client, || client, batch);
        counts.addresses.add(&address, || address, batch);
        if let Some(request) = &traffic.sampled.slowest {
            counts.note_if_slow(client, request, micros(now - request.received));
        }
    }

    /// A session or an address may have several rows.
    pub fn report(&self, now: Moment) -> LoadReport {
        let rate = |counted: Estimate| counted.usage * now.window().recip();
        let mut report = LoadReport::default();
        for second in self.0.iter().flat_map(|it| it.0.lock().recent(now)) {
            report.total += rate(second.total);
            for ((session, address), counted) in second.sessions.into_entries() {
                report.sessions.push(SessionLoad {
                    session: session.to_string(),
                    address,
                    usage: rate(counted),
                });
            }
            for (address, counted) in second.addresses.into_entries() {
                let usage = rate(counted);
                report.addresses.push(AddressLoad { address, usage });
            }
            for slow in second.slowest {
                report.slowest.push(SlowRequest {
                    micros: slow.micros,
                    operation: targets::operation_name(slow.opcode).into(),
                    path: slow.path,
                    session: slow.client.0.to_string(),
                    address: slow.client.1,
                });
            }
        }
        report
    }
}

fn usage_of(traffic: &Traffic) -> Usage {
    let sent = traffic.sent.lengths;
    let bytes = traffic.received_bytes + sent.sum + sent.count * size_of::<u32>() as u64;
    let (mut reads, mut writes) = (0, 0);
    for group in &traffic.replies {
        match group.opcode {
            OpCode::PING => {}
            opcode if opcode.is_write() => writes += group.count,
            _ => reads += group.count,
        }
    }
    Usage {
        reads: reads as f64,
        writes: writes as f64,
        bytes: bytes as f64,
    }
}

impl ClientSecond {
    #[inline]
    fn note_if_slow(&mut self, client: Client, request: &Answered, micros: u64) {
        let (slowest, opcode) = (&mut self.slowest, request.opcode);
        let is_alike = |it: &Slow| (it.client.0, it.opcode) == (client.0, opcode);
        let mut slower = slowest.iter().take_while(|it| it.micros >= micros);
        if slowest
            .get(SLOWEST - 1)
            .is_some_and(|it| it.micros >= micros)
            || slower.any(is_alike)
        {
            return;
        }
        let path = targets::first_path(opcode, &request.body);
        let slow = Slow {
            client,
            opcode,
            micros,
            path: path.map(|it| it[..it.floor_char_boundary(MAX_PATH_BYTES)].into()),
        };
        slowest.retain(|it| !is_alike(it));
        slowest.truncate(SLOWEST - 1);
        slowest.insert(slowest.partition_point(|it| it.micros >= micros), slow);
    }
}
