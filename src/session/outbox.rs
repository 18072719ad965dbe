//! The frames that wait to be sent on one connection.

use bytes::BufMut;
use jute::{
    EVENT_XID, Encode, ErrorCode, EventType, MultiHeader, OpCode, ReplyHeader, WatchEvent, Zxid,
    put_frame,
};

use super::Share;
use super::budget::FREE_BYTES;
use crate::meter::SentFrames;
use crate::tree::{Effect, Outcome};

/// From here on a connection's requests wait until it has taken its replies.
const FULL_BYTES: usize = 256 << 10;

pub struct Outbox {
    bytes: Vec<u8>,
    frames: SentFrames,
    /// An empty outbox has no buffer. The next one is as long as the last.
    last_len: usize,
    share: Share,
    /// What the next reply needs of the budget, while it waits for that.
    wanted: Option<usize>,
}

/// Where an outbox ended at some time.
#[derive(Clone, Copy)]
pub struct Mark {
    bytes: usize,
    frames: SentFrames,
}

impl Outbox {
    pub fn new(share: Share) -> Self {
        Self {
            bytes: Vec::new(),
            frames: Default::default(),
            last_len: 0,
            share,
            wanted: None,
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES || self.wanted.is_some()
    }

    /// Fails with the total, unless the budget allows what is queued and this much more.
    #[inline]
    pub fn room_for(&self, bytes: usize) -> Result<(), usize> {
        let total = self.bytes.len() + bytes;
        self.share.may_hold(total).then_some(()).ok_or(total)
    }

    /// Stays full until it is emptied or the budget has room for that total.
    pub fn await_budget(&mut self, total: usize) {
        self.wanted = Some(total);
        self.bytes.shrink_to(FREE_BYTES);
    }

    #[inline]
    pub fn recheck_budget(&mut self) {
        self.wanted.take_if(|total| self.share.may_hold(*total));
    }

    /// Charges the budget for what is queued.
    #[inline]
    pub fn settle(&mut self) -> &Share {
        self.share.set(self.bytes.len());
        &self.share
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark {
            bytes: self.bytes.len(),
            frames: self.frames,
        }
    }

    /// 0 if there is no frame.
    #[inline]
    pub fn last_frame_bytes(&self) -> u64 {
        self.frames.last_bytes
    }

    pub fn rewind(&mut self, mark: Mark) {
        self.bytes.truncate(mark.bytes);
        self.frames = mark.frames;
    }

    pub fn discard(&mut self) {
        self.take(&mut Vec::new());
    }

    /// Trades the frames for an empty buffer.
    pub fn take(&mut self, empty: &mut Vec<u8>) -> SentFrames {
        self.wanted.take_if(|_| !self.bytes.is_empty());
        *empty = std::mem::take(&mut self.bytes);
        if !empty.is_empty() {
            self.last_len = empty.len().min(FULL_BYTES);
        }
        self.settle();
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
        self.frames.event_bytes += self.frames.last_bytes;
    }

    pub fn outcome(&mut self, xid: i32, zxid: Zxid, outcome: &Outcome) {
        match outcome {
            Outcome::Single(Effect::Failed(error)) => self.refuse(xid, zxid, *error),
            Outcome::Single(effect) => self.reply(xid, zxid, Body(effect)),
            Outcome::Multi(effects) => self.reply(xid, zxid, Results(effects)),
        }
    }

    #[inline]
    pub fn push(&mut self, message: impl Encode) {
        if self.bytes.capacity() == 0 {
            self.bytes.reserve(self.last_len);
        }
        let start = self.bytes.len() + size_of::<u32>();
        put_frame(&mut self.bytes, message);
        self.frames.record(self.bytes.len() - start);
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
