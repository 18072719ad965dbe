//! What one connection has sent and got since it was last asked.

use std::time::Instant;

use jute::{OpCode, RequestHeader, Zxid};

use super::Totals;

#[derive(Debug, Default)]
pub struct Traffic {
    pub received: u64,
    pub received_bytes: u64,
    /// The lengths of the frames that were queued.
    pub sent: Totals,
    pub last_sent_bytes: u64,
    pub answers: Vec<Answers>,
    pub last_answer: Option<(RequestHeader, Zxid)>,
    /// How many requests have no answer yet.
    pub outstanding: u64,
}

/// Requests of one kind that were read together.
#[derive(Debug)]
pub struct Answers {
    pub opcode: OpCode,
    pub received: Instant,
    pub count: u64,
}

impl Traffic {
    pub fn is_empty(&self) -> bool {
        self.received == 0 && self.sent.count == 0 && self.answers.is_empty()
    }

    #[inline]
    pub fn on_answer(&mut self, request: RequestHeader, received: Instant, zxid: Zxid) {
        let opcode = request.opcode;
        self.last_answer = Some((request, zxid));
        match self.answers.last_mut() {
            Some(run) if (run.opcode, run.received) == (opcode, received) => run.count += 1,
            _ => self.answers.push(Answers {
                opcode,
                received,
                count: 1,
            }),
        }
    }
}
