//! Puts one connection's replies and events into its outbox, in ZooKeeper's order: replies in the
//! order of their requests, and each event before any reply that shows its change.

use std::net::IpAddr;
use std::sync::Arc;

use jute::{ErrorCode, OpCode, Permissions, Read, WireOptions, Write, Zxid};
use tracing::warn;

use super::authentication::Authentication;
use super::batch_read::WARM_UP;
use super::inbox::{Inbox, Overrun};
use super::keeper::Dialect;
use super::long_reply::{self, LongReplyNote};
use super::outbox::{Handled, Outbox};
use super::queue::{Due, RequestQueue};
use super::read::{self, ReadProcessor};
use super::request::{Request, Route};
use super::service::ClientService;
use super::set_watches::SetWatchesCursor;
use super::watcher::{Blocked, Watcher};
use super::write_reply;
use crate::meter::{NamespaceTable, ReplyGroup, Sampler, Traffic};
use crate::tree::{Effect, Loads, Missing, Outcome, Published, VersionPin, View};

/// This many reads share one trip to storage.
const LOOK_AHEAD: usize = 64;
/// Events that no reply waits for are copied only this far ahead of the socket. Until then all
/// watchers share one copy.
const EVENT_SLICE_BYTES: usize = 16 << 10;
/// A request's header, and the lengths in front of the request and its reply.
const FRAMING_BYTES: u64 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifecycle {
    Open,
    /// No more requests are received, and the connection closes after the last reply.
    Finishing,
    /// The connection was told to close at this zxid. It first answers the writes that had completed.
    Closing(Zxid),
    /// No more requests are answered. The events up to this zxid are still sent.
    Closed(Zxid),
}

pub struct Responder {
    pub lifecycle: Lifecycle,
    pub auth: Authentication,
    pub requests: RequestQueue,
    pub outbox: Outbox,
    pub watcher: Watcher,
    pub traffic: Traffic,
    pub sampler: Sampler,
    /// As in [`ReadProcessor`]. Each turn begins by resetting it.
    pub batch_nodes: usize,
    dialect: Dialect,
    inbox: Arc<Inbox>,
    /// Held while reads are ahead of a completed write.
    pin: Option<VersionPin>,
    long_reply: LongReplyNote,
    set_watches: SetWatchesCursor,
}

impl Responder {
    pub fn new(
        service: &ClientService,
        inbox: Arc<Inbox>,
        peer: IpAddr,
        options: WireOptions,
        seed: u64,
    ) -> Self {
        Self {
            lifecycle: Lifecycle::Open,
            auth: Authentication::new(service, peer),
            requests: RequestQueue::new(),
            outbox: Outbox::new(service.reply_budget.share(), options.wide_xids),
            watcher: Watcher::new(inbox.clone(), service.fan_out.clone()),
            traffic: Traffic::default(),
            sampler: Sampler::new(seed),
            batch_nodes: 0,
            dialect: Dialect::ZooKeeper,
            inbox,
            pin: None,
            long_reply: LongReplyNote::default(),
            set_watches: SetWatchesCursor::default(),
        }
    }

    /// Answers what is due, or says what the next few reads lack.
    pub fn respond(
        &mut self,
        service: &ClientService,
        loads: Option<&Loads>,
    ) -> Result<(), Vec<Missing>> {
        self.watcher.is_behind = false;
        let responded = self.fill_outbox(service, loads);
        // A load keeps the connection's task from its next turn, and so does a full outbox.
        let is_ready = responded.is_ok() && loads.is_none() && !self.lacks_room();
        self.watcher.end_turn(match self.due() {
            Some(Due::Read) if is_ready => Blocked::Read,
            None if self.lifecycle == Lifecycle::Open => Blocked::Nothing,
            _ => Blocked::Other,
        });
        responded
    }

    fn fill_outbox(
        &mut self,
        service: &ClientService,
        loads: Option<&Loads>,
    ) -> Result<(), Vec<Missing>> {
        loop {
            let completed = service.fan_out.completed();
            self.take_notices(service);
            let answered = self.answer_due(service, loads);
            if self.outbox.charge_budget().is_excessive() && !self.may_wait() {
                warn!(session = %self.inbox.session, "closing a connection that is too far behind (ironkeeper.clientBufferMb)");
                self.abort(service);
            }
            self.pin.take_if(|_| !self.requests.has_late_reads());
            answered?;
            match self.lifecycle {
                Lifecycle::Closing(zxid)
                    if self.requests.read_point().is_none() && self.watcher.catch_up(zxid) =>
                {
                    self.shut_at(service, zxid)
                }
                Lifecycle::Finishing if self.requests.count() == 0 => self.shut(service),
                _ => {}
            }
            let last = match self.lifecycle {
                Lifecycle::Closed(zxid) => zxid,
                Lifecycle::Closing(_) => return Ok(()),
                _ => self.requests.read_point().unwrap_or(completed),
            };
            self.watcher.catch_up(last);
            self.send_events(service, last, |it| it.len() < EVENT_SLICE_BYTES);
            // An event that is left although there is room may follow a completion not yet taken.
            let is_held = self.has_events() && self.outbox.len() < EVENT_SLICE_BYTES;
            if !is_held || self.watcher.is_behind || self.requests.read_point().is_some() {
                return Ok(());
            }
        }
    }

    /// Lets pings pass a write that waits for a new leader, lest the client give up on this server.
    /// Clients know their replies by the xid, and an event's lack of a zxid suits them too.
    pub fn answer_blocked_pings(&mut self) {
        while !self.outbox.is_full()
            && let Some(ping) = self.requests.take_blocked_ping()
        {
            self.outbox.reply(ping.xid, Zxid::NONE, ());
            self.on_reply(&ping, Zxid::NONE, false, false);
        }
    }

    /// Whether a write that has just been refused can have its reply.
    pub fn has_refusal_due(&self) -> bool {
        let is_refused = |it: &Request| matches!(it.route, Route::Refused(_));
        self.requests.first().is_some_and(is_refused)
            && !self.outbox.is_full()
            && !self.watcher.is_behind
    }

    /// Whether events wait for room in the outbox, or for the fan-out.
    pub fn has_events(&self) -> bool {
        match self.lifecycle {
            Lifecycle::Closed(zxid) => self.watcher.has_events_through(zxid),
            _ => self.watcher.has_events(),
        }
    }

    /// Whether replies can wait for room. They cannot while the tree keeps versions for them.
    #[inline]
    pub fn may_wait(&self) -> bool {
        self.pin.is_none() && !matches!(self.lifecycle, Lifecycle::Closing(_))
    }

    #[inline]
    fn lacks_room(&self) -> bool {
        self.may_wait() && self.outbox.is_full()
    }

    fn take_notices(&mut self, service: &ClientService) {
        let notices = self.inbox.take_notices();
        let (mut count, mut bytes) = self.requests.complete(notices.completions);
        if notices.is_barrier_released
            && let Some(barrier_bytes) = self.requests.release_barrier()
        {
            (count, bytes) = (count + 1, bytes + barrier_bytes);
        }
        service.meter.end(count, bytes);
        self.pin = (self.pin.take().or(notices.pin)).filter(|_| self.requests.has_late_reads());
        if notices.is_drained && self.lifecycle == Lifecycle::Open {
            self.lifecycle = Lifecycle::Finishing;
        }
        if let (Some(zxid), Lifecycle::Open | Lifecycle::Finishing) =
            (notices.closed_at, self.lifecycle)
        {
            self.lifecycle = Lifecycle::Closing(zxid);
        }
    }

    fn answer_due(
        &mut self,
        service: &ClientService,
        loads: Option<&Loads>,
    ) -> Result<(), Vec<Missing>> {
        let (mut locked, mut namespaces, mut reads) = (None, None, 0);
        while let Some(due) = self.due() {
            match (due, &locked) {
                (Due::Write(zxid), _) if self.make_way(service, zxid) => self.answer_write(service),
                (Due::Write(_), _) => break,
                (Due::Read, None) if self.lacks_room() => break,
                (Due::Read, None) => {
                    // Under the lock no write can complete unnoticed.
                    locked = Some(service.tree.read());
                    self.take_notices(service);
                }
                (Due::Read, Some(published)) => {
                    if reads % WARM_UP == 0 && self.requests.count() > 1 {
                        read::warm_up(published, self.requests.iter().take(WARM_UP));
                    }
                    reads += 1;
                    let namespaces =
                        namespaces.get_or_insert_with(|| service.meter.namespaces.table());
                    if !self.answer_read(service, published, loads, namespaces)? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn due(&self) -> Option<Due> {
        let is_closing = matches!(self.lifecycle, Lifecycle::Closing(_));
        let due = self.requests.due(self.auth.is_admitted);
        due.filter(|_| !is_closing || self.requests.read_point().is_some())
    }

    /// Sends the events that come before a reply with this zxid. Says whether the reply may follow.
    #[inline]
    fn make_way(&mut self, service: &ClientService, zxid: Zxid) -> bool {
        let may_wait = self.may_wait();
        let has_room = |outbox: &Outbox| !(may_wait && outbox.is_full());
        let has_all_events = self.watcher.catch_up(zxid);
        self.send_events(service, zxid, has_room);
        has_all_events && has_room(&self.outbox) && !matches!(self.lifecycle, Lifecycle::Closed(_))
    }

    #[inline]
    fn send_events(
        &mut self,
        service: &ClientService,
        last: Zxid,
        has_room: impl Fn(&Outbox) -> bool,
    ) {
        let sent = self.watcher.send_through(last, |event| {
            let (has_room, credentials) = (has_room(&self.outbox), &self.auth.credentials);
            let check = || credentials.check_acl(&service.rules, &event.acl, Permissions::READ);
            if has_room && check().is_ok() {
                self.outbox.encoded_event(&event.frame);
                (self.long_reply).note(&self.outbox, &mut self.traffic, || {
                    let path = String::from_utf8_lossy(event.path());
                    format!("an event for {}", long_reply::quoted(&path))
                });
            }
            has_room
        });
        if let Err(Overrun) = sent {
            self.abort(service);
        }
    }

    fn answer_write(&mut self, service: &ClientService) {
        let (write, completion) = self.requests.pop_completed();
        let (zxid, outcome) = (completion.zxid, &completion.outcome);
        let (outbox, xid, opcode) = (&mut self.outbox, write.xid, write.header.opcode);
        let has_replied = match outcome {
            Outcome::Single(Effect::Failed(error)) => {
                outbox.refuse(xid, zxid, self.dialect.write_error(*error));
                return self.on_reply(&write, zxid, true, false);
            }
            _ if write.has_keeper_write => Write::decode(opcode, &write.body)
                .is_ok_and(|it| write_reply::reply_as_keeper(outbox, xid, zxid, &it, outcome)),
            _ => write.shape.reply(outbox, (xid, opcode), zxid, outcome),
        };
        if has_replied {
            let is_refused = opcode.is_keepers() && outcome.failure().is_some();
            self.on_reply(&write, zxid, is_refused, false);
        } else {
            // A lost connection tells the client the truth: the write's outcome is unknown.
            self.shut(service);
        }
    }

    /// Answers the first request from the tree. Says whether the next may follow at once.
    #[inline]
    fn answer_read(
        &mut self,
        service: &ClientService,
        published: &Published,
        loads: Option<&Loads>,
        namespaces: &mut NamespaceTable,
    ) -> Result<bool, Vec<Missing>> {
        let zxid = self.requests.read_point().unwrap_or(published.summary.zxid);
        if !self.make_way(service, zxid) {
            return Ok(false);
        }
        let view = View::new(published, loads).as_of(zxid);
        let handled = self.run_first(service, &view, namespaces);
        match handled {
            Handled::Postponed => return Ok(false),
            Handled::Unfinished => {
                self.inbox.wake.notify_one();
                return Ok(false);
            }
            Handled::Unloaded => {
                let following = self.requests.iter().take(LOOK_AHEAD).skip(1);
                following.for_each(|it| read::look_ahead(&view, it.header.opcode, &it.body));
                return Err(view.into_missing());
            }
            Handled::Replied | Handled::Closing => {}
        }
        let request = self.requests.pop_read(self.outbox.is_full());
        let is_refused = matches!(request.route, Route::Refused(_));
        self.on_reply(&request, zxid, is_refused, view.has_used_loads());
        if handled == Handled::Closing {
            self.shut(service);
        }
        Ok(true)
    }

    #[inline]
    fn run_first(
        &mut self,
        service: &ClientService,
        view: &View,
        namespaces: &mut NamespaceTable,
    ) -> Handled {
        let (may_wait, request) = (self.may_wait(), self.requests.first().expect("it is due"));
        let (xid, outbox) = (request.xid, &mut self.outbox);
        match request.header.opcode {
            OpCode::AUTH => return self.auth.on_auth(service, outbox, request),
            _ if !self.auth.is_admitted => {
                outbox.refuse(xid, Zxid::ZERO, ErrorCode::AUTH_REQUIRED);
                return Handled::Closing;
            }
            _ if let Route::Refused(error) = request.route => {
                outbox.refuse(xid, view.zxid(), error)
            }
            opcode if Read::has_opcode(opcode) || self.dialect.takes_alone(opcode) => {
                let mut processor = ReadProcessor {
                    service,
                    watcher: &mut self.watcher,
                    set_watches: &mut self.set_watches,
                    credentials: &self.auth.credentials,
                    dialect: &mut self.dialect,
                    view,
                    outbox,
                    namespaces,
                    batch_nodes: &mut self.batch_nodes,
                    xid,
                    may_wait,
                };
                return processor.answer(opcode, &request.body);
            }
            OpCode::CLOSE_SESSION => outbox.reply(xid, view.zxid(), ()),
            OpCode::SASL | OpCode::DELETE_CONTAINER => return Handled::Closing,
            _ => {
                outbox.refuse(xid, Zxid::NONE, ErrorCode::UNIMPLEMENTED);
                return Handled::Closing;
            }
        }
        Handled::Replied
    }

    #[inline]
    fn on_reply(&mut self, request: &Request, zxid: Zxid, is_refused: bool, needed_storage: bool) {
        let subject = || long_reply::subject_of(request);
        if self.dialect == Dialect::ZooKeeper {
            (self.long_reply).note(&self.outbox, &mut self.traffic, subject);
        }
        let reply = ReplyGroup {
            is_refused_write: is_refused,
            needed_storage,
            ..ReplyGroup::one(request.header.opcode, request.received)
        };
        self.traffic.on_reply(request.header.xid, reply, zxid);
        let bytes = FRAMING_BYTES + request.body.len() as u64 + self.outbox.last_frame_bytes();
        let (sampled, body) = (&mut self.traffic.sampled, &request.body);
        (self.sampler).on_reply(sampled, reply.opcode, body, reply.received, bytes);
    }

    /// Closes the connection after what is in its outbox.
    pub fn shut(&mut self, service: &ClientService) {
        self.shut_at(service, Zxid::NONE);
    }

    pub fn abort(&mut self, service: &ClientService) {
        self.outbox.discard();
        self.shut(service);
    }

    fn shut_at(&mut self, service: &ClientService, last_event: Zxid) {
        (self.lifecycle, self.pin) = (Lifecycle::Closed(last_event), None);
        self.inbox.close(last_event);
        self.inbox.take_notices();
        let (count, bytes) = self.requests.clear();
        service.meter.end(count, bytes);
    }
}
