//! One session of a run: keeps a pipeline of requests full, and checks every reply.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use jute::EventType;

use super::check::{Checker, check_event};
use super::nodes::{NodeRequest, Nodes};
use super::progress::Progress;
use super::timer::PreciseTimer;
use crate::client::Session;

/// One session's share of a phase, as requests that can be pipelined.
pub trait RequestSource {
    /// The request to send now. `None` ends the phase, unless another request is `due`.
    fn next_request(&mut self, now: Instant) -> Option<NodeRequest>;

    /// In an open loop, when the next request is to be sent. Its latency counts from then.
    fn due(&self) -> Option<Instant> {
        None
    }

    /// A request that must be sent even after an interruption.
    fn owed_request(&mut self) -> Option<NodeRequest> {
        None
    }

    /// For requests that were sent together and answered together.
    fn on_replies(&mut self, _span: Range<Instant>, _count: u64) {}
}

pub struct Worker {
    pub session: Session,
    pub progress: Arc<Progress>,
    checker: Checker,
}

impl Worker {
    pub fn new(session: Session, nodes: Nodes, progress: Arc<Progress>) -> Self {
        Self {
            session,
            progress,
            checker: Checker::new(nodes),
        }
    }

    pub fn send(&mut self, request: NodeRequest) {
        self.checker.nodes.send(&mut self.session, request);
    }

    pub async fn expect_reply(&mut self, request: NodeRequest) -> Result<()> {
        let reply = self.session.wait_for_reply().await?;
        self.checker.check(request, reply)
    }

    pub async fn call(&mut self, request: NodeRequest) -> Result<()> {
        self.send(request);
        self.expect_reply(request).await
    }

    pub async fn expect_event(&mut self, kind: EventType, path: &str) -> Result<()> {
        let frame = self.session.wait_for_event().await?;
        check_event(frame, kind, path).with_context(|| format!("bad event for {path:?}"))
    }

    /// Runs until the source is dry or interrupted, and every request has its reply. Each batch
    /// costs one socket write, one socket read and one reading of the clock.
    pub async fn pipeline(
        &mut self,
        mut source: impl RequestSource,
        in_flight: usize,
    ) -> Result<()> {
        let mut pending = VecDeque::new();
        let mut timer = source.due().map(|_| PreciseTimer::new()).transpose()?;
        let mut now = Instant::now();
        loop {
            let goes_on = !self.progress.is_interrupted();
            if goes_on {
                while pending.len() < in_flight
                    && let sent = source.due().unwrap_or(now)
                    && let Some(request) = source.next_request(now)
                {
                    self.send(request);
                    pending.push_back((request, sent));
                }
            } else if let Some(request) = source.owed_request() {
                self.send(request);
                pending.push_back((request, now));
            }
            let waiting = pending.len();
            let due = source.due().filter(|_| goes_on && waiting < in_flight);
            match due.zip(timer.as_mut()) {
                Some((due, timer)) => tokio::select! {
                    biased;
                    exchanged = self.session.exchange() => exchanged?,
                    fired = timer.wait_until(due) => fired?,
                },
                None if waiting == 0 => return Ok(()),
                None => self.session.exchange().await?,
            }
            now = Instant::now();
            self.take_replies(&mut source, &mut pending, now)?;
            self.progress.add_replies(waiting - pending.len());
        }
    }

    fn take_replies(
        &mut self,
        source: &mut impl RequestSource,
        pending: &mut VecDeque<(NodeRequest, Instant)>,
        now: Instant,
    ) -> Result<()> {
        let (mut batch_sent, mut count) = (now, 0);
        while let Some(reply) = self.session.next_reply()? {
            let (request, sent) = pending.pop_front().context("a reply came for no request")?;
            self.checker.check(request, reply)?;
            if count > 0 && sent != batch_sent {
                source.on_replies(batch_sent..now, mem::take(&mut count));
            }
            (batch_sent, count) = (sent, count + 1);
        }
        if count > 0 {
            source.on_replies(batch_sent..now, count);
        }
        Ok(())
    }
}
