//! Picks the few requests of a connection whose paths are looked at.
//!
//! Each request has a draw of its own, so no rhythm of a workload can hide a path. Its chance grows
//! with its bytes, and a sample counts for the inverse of that chance, so the sums have no bias.

use std::time::Instant;

use bytes::Bytes;
use jute::OpCode;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// This many bytes raise a request's chance by as much as the request itself has.
const BYTES_PER_COST: u64 = 1024;

/// For reads and for writes. At level n, one short request in 2^n is sampled.
pub type SamplingLevels = [u8; 2];

/// A request that has its reply.
#[derive(Debug, Clone)]
pub struct Answered {
    pub opcode: OpCode,
    /// Shared with the connection's input.
    pub body: Bytes,
    pub received: Instant,
    /// Of the request and its reply.
    pub bytes: u64,
}

impl Answered {
    pub fn is_write(&self) -> bool {
        self.opcode.is_write()
    }

    pub fn cost(&self) -> u64 {
        cost(self.bytes)
    }
}

#[inline]
fn cost(bytes: u64) -> u64 {
    1 + bytes / BYTES_PER_COST
}

/// What a [`Sampler`] has picked from one batch of replies.
#[derive(Debug, Default)]
pub struct Sampled {
    /// Each with the number of requests that it stands for.
    pub requests: Vec<(Answered, f64)>,
    /// Replies leave together and in order, so this is the first request, or the longest of those
    /// that came with the first.
    pub slowest: Option<Answered>,
}

pub struct Sampler {
    pub levels: SamplingLevels,
    random: SmallRng,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self {
            levels: SamplingLevels::default(),
            random: SmallRng::seed_from_u64(seed),
        }
    }

    #[inline]
    pub fn on_reply(
        &mut self,
        sampled: &mut Sampled,
        opcode: OpCode,
        body: &Bytes,
        received: Instant,
        bytes: u64,
    ) {
        if opcode == OpCode::PING {
            return;
        }
        let answered = || Answered {
            opcode,
            body: body.clone(),
            received,
            bytes,
        };
        let is_slower = |it: &Answered| bytes > it.bytes && received <= it.received;
        if sampled.slowest.as_ref().is_none_or(is_slower) {
            sampled.slowest = Some(answered());
        }
        let range = 1_u64 << self.levels[usize::from(opcode.is_write())];
        if self.random.next_u64() & (range - 1) < cost(bytes) {
            let weight = (range as f64 / cost(bytes) as f64).max(1.0);
            sampled.requests.push((answered(), weight));
        }
    }
}
