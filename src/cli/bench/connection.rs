//! A socket that sends and receives frames in batches.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jute::FrameDecoder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{self, Interval, MissedTickBehavior};

use super::options::MAX_VALUE_BYTES;

const MAX_FRAME_BYTES: usize = 2 * MAX_VALUE_BYTES as usize;
const READ_BYTES: usize = 64 << 10;

/// Silence is counted in ticks of one timer, which is cheaper than a timeout for each read.
const TICKS_PER_TIMEOUT: u32 = 10;

pub struct Connection {
    stream: TcpStream,
    /// Frames for the next `exchange` to send.
    pub outbox: Vec<u8>,
    inbox: Vec<u8>,
    /// How much of the inbox `next_frame` has handed out.
    taken: usize,
    timeout: Duration,
    ticks: Interval,
}

impl Connection {
    pub async fn open(address: &str, timeout: Duration) -> Result<Self> {
        let stream = time::timeout(timeout, TcpStream::connect(address))
            .await
            .with_context(|| format!("cannot connect within {timeout:?}"))?
            .context("cannot connect")?;
        stream.set_nodelay(true)?;
        let mut ticks = time::interval(timeout / TICKS_PER_TIMEOUT);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            stream,
            outbox: Vec::new(),
            inbox: Vec::new(),
            taken: 0,
            timeout,
            ticks,
        })
    }

    /// Sends the outbox and returns once more bytes have come in. It reads even while the outbox
    /// is stuck, since a server may take no more requests until its replies are taken.
    pub async fn exchange(&mut self) -> Result<()> {
        self.inbox.drain(..self.taken);
        self.taken = 0;
        self.inbox.reserve(READ_BYTES);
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
    pub fn next_frame(&mut self) -> Result<Option<&[u8]>> {
        let frame = FrameDecoder::new(MAX_FRAME_BYTES).peek(&self.inbox[self.taken..])?;
        Ok(frame.map(|(payload, rest)| {
            self.taken = self.inbox.len() - rest.len();
            payload
        }))
    }

    pub async fn wait_for_frame(&mut self) -> Result<Vec<u8>> {
        loop {
            if let Some(frame) = self.next_frame()? {
                return Ok(frame.to_vec());
            }
            self.exchange().await?;
        }
    }
}
