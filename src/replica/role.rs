//! What a replica is to its clients, and so where their writes go: to its own proposer, or
//! forwarded to the leader (Java's `FollowerRequestProcessor`).

use std::time::Instant;

use jute::Forwarded;

use super::context::Context;
use super::proposer::Proposer;
use super::status::Mode;
use crate::meter::{Amount, Span};
use crate::session::Submission;
use crate::zab::{Origin, Revalidation};

pub enum ServingRole {
    /// No new client is served. Connections may be waiting for the next leader.
    Unavailable {
        since: Instant,
    },
    ReadOnly,
    Observer,
    Follower,
    Leader(Box<Proposer>),
    Standalone(Box<Proposer>),
}

impl ServingRole {
    /// `None` while no client is served.
    pub fn mode(&self) -> Option<Mode> {
        Some(match self {
            Self::Unavailable { .. } => return None,
            Self::ReadOnly => Mode::ReadOnly,
            Self::Observer => Mode::Observer,
            Self::Follower => Mode::Follower,
            Self::Leader(_) => Mode::Leader,
            Self::Standalone(_) => Mode::Standalone,
        })
    }

    pub fn is_read_only(&self) -> bool {
        matches!(self, Self::ReadOnly)
    }

    pub fn proposer(&self) -> Option<&Proposer> {
        match self {
            Self::Leader(proposer) | Self::Standalone(proposer) => Some(proposer),
            _ => None,
        }
    }

    pub fn proposer_mut(&mut self) -> Option<&mut Proposer> {
        match self {
            Self::Leader(proposer) | Self::Standalone(proposer) => Some(proposer),
            _ => None,
        }
    }

    /// Passes writes and syncs of one session to whichever server leads, and leaves the list empty.
    pub fn submit(
        &mut self,
        cx: &mut Context,
        origin: Origin,
        requests: &mut Vec<Submission>,
        since: Instant,
    ) {
        if let Some(proposer) = self.proposer_mut() {
            return proposer.submit(cx, origin, requests, since);
        }
        let (mut samples, count) = (cx.meter.writer_samples(None), requests.len() as u64);
        samples.amount(Amount::WriterQueue, count);
        samples.time(Span::WriterWait, cx.now.instant - since, count);
        drop(samples);
        for request in requests.drain(..) {
            let forwarded = Forwarded {
                session: request.session,
                header: request.header,
                identities: cx.identities.encode(&request.credentials),
                body: request.body,
                applied: request.applied,
            };
            cx.peer.forward(origin, forwarded);
        }
    }

    /// Submits a request that this server makes itself.
    pub fn submit_own(&mut self, cx: &mut Context, request: Submission) {
        self.submit(cx, Origin::Local, &mut vec![request], cx.now.instant);
    }

    /// Asks whichever server leads whether a session is alive, and moves the session to `origin`.
    pub fn revalidate(&mut self, cx: &mut Context, origin: Origin, asked: Revalidation) {
        match self.proposer_mut() {
            Some(proposer) => proposer.revalidate(cx, origin, asked),
            None => cx.peer.revalidate(origin, asked),
        }
    }
}
