//! The rules of a client's socket, without the socket: when to read, to wait and to give up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use jute::FrameDecoder;
use tracing::warn;

use super::buffers::{ReadBuffer, WriteBuffer};
use super::compression::Compressor;
use super::connection::{Connection, WaitingFor};
use super::submission::Submission;
use crate::meter::Traffic;

/// How often a connection looks again whether a budget has room, or its client has stalled.
const BUDGET_POLL: Duration = Duration::from_millis(20);
const STALL_POLL: Duration = Duration::from_millis(250);
/// A client that the server waits for has stalled if it does not move this much in this time.
const STALL_BYTES: usize = 32 << 10;
const STALL_TIME: Duration = Duration::from_secs(2);

pub struct Transport {
    pub connection: Arc<Connection>,
    pub input: ReadBuffer,
    pub output: WriteBuffer,
    compressor: Option<Box<Compressor>>,
    upload: StallDetector,
    download: StallDetector,
    waiting_for: WaitingFor,
    is_reading: bool,
    closed_at: Option<Instant>,
}

/// What the driver does before it polls again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// Send the output, and wait for that, for a wake-up, for input if `read`, or for the timeout.
    Wait {
        read: bool,
        timeout: Option<Duration>,
    },
    /// Fetch what [`Connection::answer_from`] misses.
    Load,
    /// Give [`Connection::answer_sasl`] the reply to [`Connection::sasl_token`].
    Sasl,
    /// Give [`Connection::answer_command`] the answer to [`Connection::command`].
    Command,
    /// The client has been sent everything. Close the socket in good order.
    Close,
    /// The client has stalled. Drop the socket.
    Abort,
}

impl Transport {
    /// How long a closing connection may take over its last bytes.
    pub const LINGER: Duration = Duration::from_secs(5);

    /// `input` is what has followed the handshake, and `output` the reply to the handshake.
    pub fn new(connection: Arc<Connection>, input: BytesMut, output: Vec<u8>) -> Self {
        let is_compressed = connection.options.compression;
        Self {
            input: ReadBuffer::new(
                input,
                connection.service.request_budget.share(),
                is_compressed,
            ),
            compressor: is_compressed.then(Box::default),
            output: WriteBuffer::new(output, connection.service.reply_budget.share()),
            connection,
            upload: StallDetector::default(),
            download: StallDetector::default(),
            waiting_for: WaitingFor::Requests,
            is_reading: false,
            closed_at: None,
        }
    }

    /// Moves requests from the input to `writes`, and replies and events to the output.
    pub fn poll(&mut self, writes: &mut Vec<Submission>, now: Instant) -> (Next, Traffic) {
        if self.waiting_for == WaitingFor::Requests
            && let Err(cause) = self.input.decompress(self.frames())
        {
            warn!(session = %self.connection.session, "closing a connection: {cause}");
            self.connection.drain();
        }
        let (input, output) = (&mut self.input.bytes, &mut self.output.bytes);
        let takes_output = output.is_empty();
        let (waiting_for, traffic) = self.connection.advance(input, output, writes, now);
        if let Some(compressor) = self.compressor.as_mut().filter(|_| takes_output) {
            *output = compressor.compress(output);
        }
        self.output.share.set(self.output.bytes.len());
        self.input.release_long_frame(self.frames());
        self.waiting_for = waiting_for;
        (self.next(waiting_for, now), traffic)
    }

    /// Whether the next poll goes on with a backlog of events, or may decode a long request. Waiting
    /// for the fan-out never counts, since all writes may wait for that poll.
    pub fn has_bulk_work(&self) -> bool {
        match self.waiting_for {
            WaitingFor::Events => true,
            WaitingFor::FanOut => false,
            _ => self.input.share.is_charged(),
        }
    }

    #[cfg(test)]
    pub(super) fn awaits_events(&self) -> bool {
        matches!(self.waiting_for, WaitingFor::Events | WaitingFor::FanOut)
    }

    /// A count of 0 is the end of the input.
    pub fn on_read(&mut self, count: usize) {
        self.input.on_read(count);
        self.upload.moved += count;
        if count == 0 {
            self.connection.close();
        }
    }

    pub fn on_written(&mut self, count: usize, now: impl FnOnce() -> Instant) {
        // While its pings are not read, taking its replies is a client's sign of life.
        if count > 0 && !self.is_reading {
            self.connection.touch(now());
        }
        self.download.moved += count;
        self.output.consume(count);
    }

    fn frames(&self) -> FrameDecoder {
        FrameDecoder::new(self.connection.service.max_frame_bytes)
    }

    fn next(&mut self, waiting_for: WaitingFor, now: Instant) -> Next {
        let (connection, service) = (&self.connection, &self.connection.service);
        let has_output = !self.output.bytes.is_empty();
        let (takes_requests, frames) = (waiting_for == WaitingFor::Requests, self.frames());
        self.is_reading = takes_requests && self.input.make_room(frames);
        if takes_requests && self.input.has_block(frames) {
            connection.inbox.wake.notify_one();
        }
        let awaits_budget = match waiting_for {
            WaitingFor::Nothing if !has_output => return Next::Close,
            WaitingFor::Nothing if now > *self.closed_at.get_or_insert(now) + Self::LINGER => {
                return Next::Abort;
            }
            // Replies that are ready go out first.
            WaitingFor::Storage { may_wait } if !(may_wait && has_output) => return Next::Load,
            WaitingFor::Sasl => return Next::Sasl,
            WaitingFor::Command if !has_output => return Next::Command,
            WaitingFor::Room | WaitingFor::Throttle => !has_output,
            WaitingFor::Requests => !self.is_reading,
            _ => false,
        };
        // That includes a compressed connection that holds one block and waits for room for the next.
        let awaits_input = takes_requests && self.input.share.is_charged();
        let awaits_client = has_output || awaits_input;
        if (self.upload.has_stalled(awaits_input, now) | self.download.has_stalled(has_output, now))
            && (self.input.share.blocks_others()
                || self.output.share.blocks_others()
                || connection.blocks_others())
        {
            warn!(session = %connection.session, "closing a stalled connection (ironkeeper.clientBufferMb)");
            return Next::Abort;
        }
        // The session must not expire while it is the server that keeps its pings from being read.
        if awaits_budget && !awaits_client {
            connection.touch(now);
        }
        let poll = match waiting_for {
            WaitingFor::Throttle => service.throttle.stall(),
            _ if awaits_budget => BUDGET_POLL,
            _ => STALL_POLL,
        };
        Next::Wait {
            read: self.is_reading,
            timeout: (awaits_budget || awaits_client).then_some(poll),
        }
    }
}

/// Whether a client keeps up with sending a long request, or with taking its replies.
#[derive(Default)]
struct StallDetector {
    awaited_since: Option<Instant>,
    moved: usize,
}

impl StallDetector {
    fn has_stalled(&mut self, is_awaited: bool, now: Instant) -> bool {
        if !is_awaited || self.moved >= STALL_BYTES {
            *self = Self::default();
        }
        is_awaited && now >= *self.awaited_since.get_or_insert(now) + STALL_TIME
    }
}
