//! The frames that wait to be sent on one connection.

use jute::{
    EVENT_XID, Encode, ErrorCode, EventType, ReplyHeader, Trailing, WatchEvent, Zxid, put_frame,
};

use super::budget::{BudgetShare, FREE_BYTES};
use super::reply_parts::ReplyParts;
use crate::meter::SentFrames;

/// From here on a connection's requests wait until it has taken its replies.
const FULL_BYTES: usize = 256 << 10;

pub struct Outbox {
    /// Long replies, and the frames before them. All of this goes out ahead of `bytes`.
    ahead: ReplyParts,
    bytes: Vec<u8>,
    frames: SentFrames,
    /// An empty outbox has no buffer. The next one is as long as the last.
    last_len: usize,
    share: BudgetShare,
    /// What the next reply needs of the budget, while it waits for that.
    wanted: Option<usize>,
    has_wide_xids: bool,
}

/// What has become of a request that the server answers without a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handled {
    Replied,
    /// The connection closes after this request.
    Closing,
    /// Nothing has changed. The view has noted what is missing from the cache.
    Unloaded,
    /// Nothing has changed. The outbox is full until the budget has room.
    Postponed,
    /// One slice is done. The request stays first, and goes on after others have had a turn.
    Unfinished,
}

impl Handled {
    pub fn closing_if(condition: bool) -> Self {
        if condition {
            Self::Closing
        } else {
            Self::Replied
        }
    }
}

/// Where an outbox ended before a reply that may have to be taken back.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    bytes: usize,
    frames: SentFrames,
}

impl Outbox {
    pub fn new(share: BudgetShare, has_wide_xids: bool) -> Self {
        Self {
            ahead: ReplyParts::default(),
            bytes: Vec::new(),
            frames: Default::default(),
            last_len: 0,
            share,
            wanted: None,
            has_wide_xids,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ahead.len() + self.bytes.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= FULL_BYTES || self.wanted.is_some()
    }

    /// Fails with the total, unless the budget allows what is queued and this much more.
    #[inline]
    pub fn room_for(&self, bytes: usize) -> Result<(), usize> {
        let total = self.len() + bytes;
        self.share.may_hold(total).then_some(()).ok_or(total)
    }

    /// The outbox counts as full until it is emptied or the budget has room for that total.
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
    pub fn charge_budget(&mut self) -> &BudgetShare {
        self.share.set(self.ahead.memory_bytes() + self.bytes.len());
        &self.share
    }

    #[inline]
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            bytes: self.bytes.len(),
            frames: self.frames,
        }
    }

    /// The length of the last frame, or 0 if there is none.
    #[inline]
    pub fn last_frame_bytes(&self) -> u64 {
        self.frames.last_bytes
    }

    pub fn rewind(&mut self, to: Checkpoint) {
        self.bytes.truncate(to.bytes);
        self.frames = to.frames;
    }

    pub fn discard(&mut self) {
        self.ahead = ReplyParts::default();
        self.take(&mut Vec::new());
    }

    /// Trades the frames for an empty buffer. A long reply comes a slice at a time.
    pub fn take(&mut self, empty: &mut Vec<u8>) -> SentFrames {
        let has_frames = self.len() > 0;
        self.wanted.take_if(|_| has_frames);
        *empty = match self.ahead.is_empty() {
            true => std::mem::take(&mut self.bytes),
            false => self.ahead.take_slice(FULL_BYTES),
        };
        if !empty.is_empty() {
            self.last_len = empty.len().min(FULL_BYTES);
        }
        self.charge_budget();
        std::mem::take(&mut self.frames)
    }

    #[inline]
    pub fn reply(&mut self, xid: i64, zxid: Zxid, body: impl Encode) {
        self.push(xid, zxid, ErrorCode::OK, body);
    }

    /// Queues a reply that, if it is long, is copied only as it is sent. It cannot be rewound.
    pub fn reply_in_parts(&mut self, xid: i64, zxid: Zxid, body: ReplyParts) {
        if body.len() <= FREE_BYTES {
            return self.reply(xid, zxid, body);
        }
        let header = self.header(xid, zxid, ErrorCode::OK).to_bytes();
        let length = header.len() + body.len();
        (self.ahead).put_encoded(std::mem::take(&mut self.bytes).into_boxed_slice().into());
        self.ahead
            .put(i32::try_from(length).expect("a reply is limited"));
        self.ahead.put_encoded(header.into());
        self.ahead.append(body);
        self.frames.record(length);
    }

    pub fn refuse(&mut self, xid: i64, zxid: Zxid, error: ErrorCode) {
        self.push(xid, zxid, error, ());
    }

    pub fn event(&mut self, zxid: Zxid, event: EventType, path: &str) {
        self.reply(EVENT_XID.into(), zxid, WatchEvent::new(event, path));
        self.frames.event_bytes += self.frames.last_bytes;
    }

    /// `frame` begins with its length.
    #[inline]
    pub fn encoded_event(&mut self, frame: &[u8]) {
        let (mut length, payload) = (frame.len() - size_of::<u32>(), &frame[size_of::<u32>()..]);
        if self.has_wide_xids {
            // The xid of an event is -1, and so are both of its halves.
            length += size_of_val(&EVENT_XID);
            (length as i32, EVENT_XID).encode(self.buffer());
            self.bytes.extend_from_slice(payload);
        } else {
            self.buffer().extend_from_slice(frame);
        }
        self.frames.record(length);
        self.frames.event_bytes += self.frames.last_bytes;
    }

    #[inline]
    pub fn push(&mut self, xid: i64, zxid: Zxid, error: ErrorCode, body: impl Encode) {
        let (start, header) = (
            self.bytes.len() + size_of::<u32>(),
            self.header(xid, zxid, error),
        );
        put_frame(self.buffer(), (header, body));
        self.frames.record(self.bytes.len() - start);
    }

    /// The upper half of a 64-bit xid goes in front of the usual header.
    #[inline]
    fn header(&self, xid: i64, zxid: Zxid, error: ErrorCode) -> (Trailing<i32>, ReplyHeader) {
        let (upper, xid) = ((xid >> 32) as i32, xid as i32);
        (
            Trailing(self.has_wide_xids.then_some(upper)),
            ReplyHeader { xid, zxid, error },
        )
    }

    #[inline]
    fn buffer(&mut self) -> &mut Vec<u8> {
        if self.bytes.capacity() == 0 {
            self.bytes.reserve(self.last_len);
        }
        &mut self.bytes
    }
}
