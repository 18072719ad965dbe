//! An operator's commands, on the member that they are given to. The leader has the last word, in
//! `zab/commands.rs`.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use jute::{CommandKind, ServerId, Verdict, VerdictKind};
use tokio::sync::oneshot;
use tracing::info;

use super::connections::SessionConnections;
use super::context::Context;
use crate::session::Connection;

/// How long a drained connection may take over the requests that it has.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub enum Command {
    MoveLeader(Option<ServerId>),
    /// The connections go evenly over this time.
    Drain(Duration),
    UndoDrain,
    /// The server is about to stop.
    StepDown,
}

#[derive(Default)]
pub struct Maintenance {
    /// The commands that the leader has yet to answer. `None` is a drain that has been undone.
    asked: VecDeque<Option<(Command, oneshot::Sender<Verdict>)>>,
    is_stopping: bool,
    /// When each connection of a drain is due.
    releases: VecDeque<(Instant, Weak<Connection>)>,
    closes_rest_at: Option<Instant>,
}

impl Maintenance {
    pub fn submit(
        &mut self,
        cx: &mut Context,
        connections: &mut SessionConnections,
        command: Command,
        reply: oneshot::Sender<Verdict>,
    ) {
        let id = cx.peer.id();
        self.is_stopping |= matches!(command, Command::StepDown);
        let submitted = match command {
            Command::MoveLeader(successor) => (cx.peer).submit_command(
                CommandKind::MOVE_LEADER,
                successor.unwrap_or(ServerId::NOBODY),
            ),
            Command::Drain(_) => cx.peer.submit_command(CommandKind::DRAIN, id),
            Command::StepDown if cx.peer.leader() == Some(id) => {
                cx.peer.submit_command(CommandKind::STEP_DOWN, id)
            }
            Command::StepDown => Err(VerdictKind::DONE.into()),
            Command::UndoDrain => {
                info!("the drain is undone");
                (self.closes_rest_at, connections.is_draining) = (None, false);
                self.releases.clear();
                let drains = self
                    .asked
                    .iter_mut()
                    .flat_map(|it| it.take_if(|it| matches!(it.0, Command::Drain(_))));
                drains.for_each(|(_, reply)| _ = reply.send(VerdictKind::INTERRUPTED.into()));
                Err(VerdictKind::DONE.into())
            }
        };
        match submitted {
            Ok(()) => self.asked.push_back(Some((command, reply))),
            Err(verdict) => _ = reply.send(verdict),
        }
        self.tell_peer(cx, connections);
    }

    pub fn on_verdict(
        &mut self,
        cx: &mut Context,
        connections: &mut SessionConnections,
        verdict: Verdict,
    ) {
        if let Some((command, reply)) = self.asked.pop_front().flatten() {
            if let (Command::Drain(time), VerdictKind::DONE) = (command, verdict.kind) {
                self.begin_drain(connections, cx.now.instant, time);
            }
            let _ = reply.send(verdict);
        }
        self.tell_peer(cx, connections);
    }

    pub fn on_leader_lost(&mut self, cx: &mut Context, connections: &mut SessionConnections) {
        while !self.asked.is_empty() {
            self.on_verdict(cx, connections, VerdictKind::INTERRUPTED.into());
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.releases.front().map(|it| it.0).or(self.closes_rest_at)
    }

    pub fn advance(&mut self, connections: &mut SessionConnections, now: Instant) {
        while let Some((_, connection)) = self.releases.pop_front_if(|it| it.0 <= now) {
            connection.upgrade().inspect(|it| it.drain());
        }
        if self.closes_rest_at.take_if(|at| *at <= now).is_some() {
            connections.close_all();
        }
    }

    fn begin_drain(&mut self, connections: &mut SessionConnections, now: Instant, time: Duration) {
        let count = connections.all().count();
        info!(connections = count, ?time, "draining");
        let due = |index| now + time.mul_f64(index as f64 / count as f64);
        let all = connections.all().enumerate();
        self.releases = all
            .map(|(index, it)| (due(index), Arc::downgrade(it)))
            .collect();
        (self.closes_rest_at, connections.is_draining) = (Some(now + time + RELEASE_TIMEOUT), true);
    }

    /// A drain counts from when it is asked for, so that two at once cannot both be granted.
    fn tell_peer(&self, cx: &mut Context, connections: &SessionConnections) {
        let asks = (self.asked.iter().flatten()).any(|it| matches!(it.0, Command::Drain(_)));
        (cx.peer).set_leaving(self.is_stopping || connections.is_draining || asks);
    }
}
