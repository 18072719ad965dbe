//! A socket that sends and receives frames in batches.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jute::FrameDecoder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{self, Interval, MissedTickBehavior};

/// The most data in a node that this client is sure to read.
pub const MAX_DATA_BYTES: usize = 16 << 20;
const MAX_FRAME_BYTES: usize = 2 * MAX_DATA_BYTES;
/// Small, since there may be thousands of connections. A read that fills the inbox doubles it.
const FIRST_INBOX_BYTES: usize = 1 << 10;

/// Silence is counted in ticks of one timer, which is cheaper than a timeout for each read.
const TICKS_PER_TIMEOUT: u32 = 10;

pub struct FramedSocket {
    stream: TcpStream,
    /// Frames for the next `exchange` to send.
    pub outbox: Vec<u8>,
    inbox: Vec<u8>,
    /// How much of the inbox `next_frame` has handed out.
    taken: usize,
    pub timeout: Duration,
    ticks: Interval,
}

impl FramedSocket {
    pub async fn open(address: &str, timeout: Duration) -> Result<Self> {
        let stream = time::timeout(timeout, TcpStream::connect(address))
            .await
            .with_context(|| format!("cannot connect within {timeout:?}"))?
            .context("cannot connect")?;
        stream.set_nodelay(true)?;
        let period = timeout / TICKS_PER_TIMEOUT;
        let mut ticks = time::interval_at(time::Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            stream,
            outbox: Vec::new(),
            inbox: Vec::with_capacity(FIRST_INBOX_BYTES),
            taken: 0,
            timeout,
            ticks,
        })
    }

    /// Sends the outbox and returns once more bytes have come in. Reading goes on while the outbox
    /// is stuck, since a server may take no more requests until its replies are taken.
    /// Cancelling loses nothing.
    pub async fn exchange(&mut self) -> Result<()> {
        if self.inbox.len() == self.inbox.capacity() {
            self.inbox.reserve(self.inbox.len());
        }
        self.inbox.drain(..self.taken);
        self.taken = 0;
        let (mut reader, mut writer) = self.stream.split();
        let mut silent_ticks = 0;
        loop {
            tokio::select! {
                biased;
                sent = writer.write(&self.outbox), if !self.outbox.is_empty() => {
                    self.outbox.drain(..sent.context("the connection was lost")?);
                }
                received = reader.read_buf(&mut self.inbox) => {
                    let received = received.context("the connection was lost")?;
                    ensure!(received > 0, "the server closed the connection");
                    return Ok(());
                }
                _ = self.ticks.tick() => {
                    silent_ticks += 1;
                    ensure!(
                        silent_ticks <= TICKS_PER_TIMEOUT,
                        "the server sent nothing for {:?}",
                        self.timeout
                    );
                }
            }
        }
    }

    /// The next whole frame among the bytes that have already come in.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<&[u8]>> {
        let frame = FrameDecoder::new(MAX_FRAME_BYTES).peek(&self.inbox[self.taken..])?;
        Ok(frame.map(|(payload, rest)| {
            self.taken = self.inbox.len() - rest.len();
            payload
        }))
    }

    pub async fn wait_for_frame(&mut self) -> Result<&[u8]> {
        let frames = FrameDecoder::new(MAX_FRAME_BYTES);
        while frames.peek(&self.inbox[self.taken..])?.is_none() {
            self.exchange().await?;
        }
        Ok(self.next_frame()?.expect("a whole frame has come in"))
    }
}
