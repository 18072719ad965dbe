//! The frames that wait to be sent on one connection.

use bytes::BufMut;
use jute::{
    EVENT_XID, Encode, ErrorCode, EventType, MultiHeader, OpCode, ReplyHeader, WatchEvent, Zxid,
    put_frame,
};

use crate::tree::{Effect, Outcome};

/// From here on a connection's requests wait until it has taken its replies.
const FULL_BYTES: usize = 256 << 10;
/// Events and the replies to writes cannot wait. A connection this far behind is closed.
const OVERFLOW_BYTES: usize = 128 << 20;

#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    frames: u64,
}

impl Outbox {
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES
    }

    pub fn has_overflowed(&self) -> bool {
        self.bytes.len() >= OVERFLOW_BYTES
    }

    /// Trades the frames for an empty buffer, and says how many there were.
    pub fn take(&mut self, empty: &mut Vec<u8>) -> u64 {
        std::mem::swap(&mut self.bytes, empty);
        std::mem::take(&mut self.frames)
    }

    #[inline]
    pub fn reply(&mut self, xid: i32, zxid: Zxid, body: impl Encode) {
        self.push((
            ReplyHeader {
                xid,
                zxid,
                error: ErrorCode::OK,
            },
            body,
        ));
    }

    pub fn refuse(&mut self, xid: i32, zxid: Zxid, error: ErrorCode) {
        self.push(ReplyHeader { xid, zxid, error });
    }

    pub fn event(&mut self, zxid: Zxid, event: EventType, path: &str) {
        self.reply(EVENT_XID, zxid, WatchEvent::new(event, path));
    }

    pub fn outcome(&mut self, xid: i32, zxid: Zxid, outcome: &Outcome) {
        match outcome {
            Outcome::Single(Effect::Failed(error)) => self.refuse(xid, zxid, *error),
            Outcome::Single(effect) => self.reply(xid, zxid, Body(effect)),
            Outcome::Multi(effects) => self.reply(xid, zxid, Results(effects)),
        }
    }

    #[inline]
    fn push(&mut self, message: impl Encode) {
        put_frame(&mut self.bytes, message);
        self.frames += 1;
    }
}

struct Body<'a>(&'a Effect);

impl Encode for Body<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        match self.0 {
            Effect::Created(path) => path.encode(out),
            Effect::CreatedWithStat(path, stat) => (&**path, stat).encode(out),
            Effect::Changed(stat) => stat.encode(out),
            Effect::Reconfigured(text, stat) => (text.as_slice(), stat).encode(out),
            Effect::Deleted | Effect::Passed | Effect::Failed(_) => {}
        }
    }
}

struct Results<'a>(&'a [Effect]);

impl Encode for Results<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        for effect in self.0 {
            let opcode = match effect {
                Effect::Created(_) => OpCode::CREATE,
                Effect::CreatedWithStat(..) => OpCode::CREATE2,
                Effect::Changed(_) | Effect::Reconfigured(..) => OpCode::SET_DATA,
                Effect::Deleted => OpCode::DELETE,
                Effect::Passed => OpCode::CHECK,
                Effect::Failed(error) => {
                    MultiHeader::failure(*error).encode(out);
                    continue;
                }
            };
            (MultiHeader::success(opcode), Body(effect)).encode(out);
        }
        MultiHeader::END.encode(out);
    }
}
