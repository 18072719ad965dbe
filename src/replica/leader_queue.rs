//! The requests that wait at the leader. Each session has a queue of its own, which may wait for
//! something while the others go on.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use jute::{SessionId, Write, Zxid};

use super::context::Context;
use super::fair_queue::{FairQueue, Weighed};
use crate::session::Submission;
use crate::tree::PrefetchId;
use crate::zab::{Link, Origin, Revalidation};

/// What a request counts for beside its length.
const REQUEST_OVERHEAD: usize = 256;
/// A request that costs more than this for each of its bytes, as a recursive removal may, counts as
/// a longer one.
const MAX_COST_PER_BYTE: usize = 32;
/// How much of its queue a session is served at a time, and how much one prefetch is for.
const VISIT_BYTES: usize = 32 << 10;
/// With this much queued from learners, they are not read.
const MAX_FORWARDED_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueKey {
    Session(Origin, SessionId),
    /// A learner that needs all of its requests to take effect in their order, as Java does.
    Learner(Link),
    /// The sessions that have expired share one session's part of the service.
    Expiries,
}

pub enum Queued {
    /// With the time since which it has waited.
    Request(Submission, Instant),
    Revalidation(Revalidation),
    /// The leader ends this session unasked, unless it has been heard meanwhile.
    Expiry(SessionId),
}

/// What the first request of a queue waits for.
#[derive(Clone, Copy)]
pub enum Wait {
    Prefetch(PrefetchId),
    RoomToPrefetch,
    /// The servers that a `reconfig` adds.
    InvitedServers,
    Applied(Zxid),
}

/// A queue while it is served.
pub struct Visit {
    pub key: QueueKey,
    pub requests: VecDeque<Queued>,
    pub wait: Option<Wait>,
    pub served: usize,
    served_bytes: usize,
}

/// A queue's prefetch, which stays until the last request that it is for has been served.
struct Prefetched {
    id: PrefetchId,
    requests: usize,
    served: usize,
}

#[derive(Default)]
pub struct LeaderQueue {
    queues: FairQueue<QueueKey, Queued>,
    waits: Vec<(QueueKey, Wait)>,
    prefetched: BTreeMap<QueueKey, Prefetched>,
    forwarded_bytes: usize,
    pub len: usize,
}

impl QueueKey {
    pub fn origin(self) -> Origin {
        match self {
            Self::Session(origin, _) => origin,
            Self::Learner(link) => Origin::Learner(link),
            Self::Expiries => Origin::Local,
        }
    }
}

impl Queued {
    pub fn session(&self) -> SessionId {
        match self {
            Self::Request(request, _) => request.session,
            Self::Revalidation(asked) => asked.touch().session,
            Self::Expiry(session) => *session,
        }
    }
}

impl Weighed for Queued {
    fn bytes(&self) -> usize {
        match self {
            Self::Request(request, _) => REQUEST_OVERHEAD + request.body.len(),
            _ => REQUEST_OVERHEAD,
        }
    }
}

impl Visit {
    /// How many of the requests that are left make up one visit.
    pub fn due(&self) -> usize {
        let mut bytes = 0;
        let fitting = self.requests.iter().take_while(|it| {
            bytes += it.bytes();
            bytes <= VISIT_BYTES
        });
        fitting.count().max(1)
    }

    pub fn first_bytes(&self) -> usize {
        self.requests.front().map_or(0, Queued::bytes)
    }

    /// Brings what the first requests change into the processor's cache. Gives
    /// the time since which they have waited.
    pub fn warm_up(&mut self, cx: &Context, count: usize) -> Option<Instant> {
        let (mut paths, mut waiting_since) = (Vec::with_capacity(VISIT_BYTES / 128), None);
        for queued in self.requests.iter_mut().take(count) {
            if let Queued::Request(request, since) = queued {
                waiting_since.get_or_insert(*since);
                request.list_paths(&mut paths);
            }
        }
        cx.tree.warm_up(&paths);
        waiting_since
    }

    pub fn pop(&mut self) {
        let request = self.requests.pop_front().expect("a request was served");
        self.served += 1;
        self.served_bytes += request.bytes();
    }
}

impl LeaderQueue {
    /// While it is, the learners' ACKs go unread too. So nothing may then wait for a learner.
    pub fn is_full(&self) -> bool {
        self.forwarded_bytes > MAX_FORWARDED_BYTES
    }

    pub fn has_ready(&self, cx: &Context) -> bool {
        let is_full = self.is_full();
        self.queues.has_ready() || self.waits.iter().any(|it| it.1.is_over(cx, is_full))
    }

    pub fn has(&self, key: QueueKey) -> bool {
        self.queues.get(key).is_some()
    }

    pub fn has_session(&self, key: QueueKey, session: SessionId) -> bool {
        let mut requests = self.queues.get(key).into_iter().flatten();
        requests.any(|it| it.session() == session)
    }

    /// The sessions that have something queued, other than among the expiries.
    pub fn sessions(&self) -> impl Iterator<Item = SessionId> {
        self.queues.iter().flat_map(|(key, requests)| {
            let count = match key {
                QueueKey::Session(..) => 1,
                QueueKey::Learner(_) => requests.len(),
                QueueKey::Expiries => 0,
            };
            requests.iter().take(count).map(Queued::session)
        })
    }

    /// Where a session's next request from this origin goes.
    pub fn key_for(&self, cx: &Context, origin: Origin, session: SessionId) -> QueueKey {
        let own = QueueKey::Session(origin, session);
        match origin {
            // A link loses the feature when an observer without it comes behind it.
            Origin::Learner(link) if !cx.peer.orders_by_session(link) && !self.has(own) => {
                QueueKey::Learner(link)
            }
            _ => own,
        }
    }

    pub fn push(&mut self, key: QueueKey, requests: impl IntoIterator<Item = Queued>) {
        let mut bytes = 0;
        let counted = requests.into_iter().inspect(|it| {
            self.len += 1;
            bytes += it.bytes();
        });
        self.queues.push(key, counted);
        if key.origin() != Origin::Local {
            self.forwarded_bytes += bytes;
        }
    }

    /// Lets the queues go on whose wait is over.
    pub fn end_waits(&mut self, cx: &Context) {
        let is_full = self.is_full();
        for (key, _) in self.waits.extract_if(.., |it| it.1.is_over(cx, is_full)) {
            self.queues.resume(key);
        }
    }

    pub fn begin_visit(&mut self) -> Option<Visit> {
        let (key, requests) = self.queues.pop()?;
        Some(Visit {
            key,
            requests,
            wait: None,
            served: 0,
            served_bytes: 0,
        })
    }

    /// Call it when the visit's first request would have blocked on storage.
    pub fn prefetch(&mut self, cx: &mut Context, visit: &Visit) -> Wait {
        let earlier = self.prefetched.remove(&visit.key);
        let retried = earlier.as_ref().filter(|it| it.served + visit.served == 0);
        let (retried, requests) = (retried.map(|it| it.id), visit.due());
        let is_long = visit.first_bytes() > VISIT_BYTES;
        let may_prefetch = retried.is_some() || !is_long || cx.tree.has_room_to_prefetch();
        let id = may_prefetch.then(|| {
            cx.tree.prefetch(retried, |look_ahead| {
                for queued in visit.requests.iter().take(requests) {
                    let write = match queued {
                        Queued::Request(request, _) => request.decode().ok(),
                        Queued::Expiry(_) => Some(Write::CloseSession(())),
                        Queued::Revalidation(_) => None,
                    };
                    write.inspect(|it| look_ahead.write(queued.session(), it));
                }
            })
        });
        earlier.inspect(|it| cx.tree.release(it.id));
        let Some(id) = id else {
            return Wait::RoomToPrefetch;
        };
        let prefetched = Prefetched {
            id,
            requests,
            served: 0,
        };
        self.prefetched.insert(visit.key, prefetched);
        Wait::Prefetch(id)
    }

    /// `cost` is that of the visit's proposals.
    pub fn end_visit(&mut self, cx: &mut Context, visit: Visit, cost: u64) {
        let key = visit.key;
        if let Some(prefetched) = self.prefetched.get_mut(&key)
            && !matches!(visit.wait, Some(Wait::Prefetch(_)))
        {
            prefetched.served += visit.served;
            if prefetched.served >= prefetched.requests {
                cx.tree.release(prefetched.id);
                self.prefetched.remove(&key);
            }
        }
        self.len -= visit.served;
        if key.origin() != Origin::Local {
            self.forwarded_bytes -= visit.served_bytes;
        }
        self.waits.extend(visit.wait.map(|wait| (key, wait)));
        (self.queues).put_back(
            key,
            visit.requests,
            visit.served_bytes.max(cost as usize / MAX_COST_PER_BYTE),
            visit.wait.is_some(),
        );
    }
}

impl Wait {
    fn is_over(self, cx: &Context, is_queue_full: bool) -> bool {
        match self {
            Self::Prefetch(id) => cx.tree.has_loaded(id),
            Self::RoomToPrefetch => cx.tree.has_room_to_prefetch(),
            Self::InvitedServers => is_queue_full || !cx.peer.awaits_invited(),
            Self::Applied(zxid) => is_queue_full || cx.peer.history().applied() >= zxid,
        }
    }
}
