//! A connection's replies and events, under the tree's lock.

use std::sync::Arc;

use jute::{ErrorCode, EventType, OpCode, Permissions, Read, Zxid};
use tracing::warn;

use super::{Client, MAX_INTERLEAVED, MIN_INTERLEAVED, Phase, State, Turn};
use crate::meter::{Count, LongReply, NamespaceTable, ReplyGroup};
use crate::session::intake::{Request, Route};
use crate::session::long_reply::{self, DEFAULT_CLIENT_LIMIT};
use crate::session::read::{self, Answer, Reading};
use crate::tree::{
    Acl, Effect, Loads, Missing, Outcome, Published, StorageError, Tree, Unloaded, View,
};

/// So many requests share one trip to storage.
const LOOK_AHEAD: usize = 64;

impl Client {
    pub fn tree(&self) -> &Arc<Tree> {
        &self.service.tree
    }

    /// Answers the reads that are due, fetching what they need from storage.
    pub fn load(self: &Arc<Self>, turn: Turn) -> Result<(), StorageError> {
        let mut loads = Loads::new(self.tree());
        while let Err(missing) = self.answer_from(turn, &loads) {
            loads.fetch(self.tree(), missing)?;
        }
        loads.share(self.tree());
        Ok(())
    }

    /// Answers the reads that are due, or says what the next few of them lack.
    pub fn answer_from(self: &Arc<Self>, turn: Turn, loads: &Loads) -> Result<(), Vec<Missing>> {
        let published = self.tree().read();
        let state = &mut *self.state.lock();
        let answered = self.answer_due(state, turn, &published, Some(loads));
        answered.map_err(|mut missing| {
            let view = View::new(&published, Some(loads));
            let following = state.queue(turn).iter().take(LOOK_AHEAD).skip(1);
            following.for_each(|it| read::look_ahead(&view, it.header.opcode, &it.body));
            missing.extend(view.into_missing());
            missing
        })
    }

    /// Queues an event, if the client may read its node. Says whether to wake the connection.
    pub(in crate::session) fn notify(
        &self,
        zxid: Zxid,
        event: EventType,
        path: &str,
        acl: &Acl,
    ) -> bool {
        let mut state = self.state.lock();
        if state.phase == Phase::Closed
            || state
                .credentials
                .check_acl(&self.service.rules, acl, Permissions::READ)
                .is_err()
        {
            return false;
        }
        state.outbox.event(zxid, event, path);
        state.note_if_long(|| format!("an event for {}", long_reply::quoted(path)));
        self.signal(&mut state)
    }

    /// Answers the oldest write, which is the last thing published, and the reads behind it.
    /// Says whether to wake the connection, and whether those reads need [`Self::load`].
    pub(in crate::session) fn complete(
        self: &Arc<Self>,
        published: &Published,
        outcome: &Outcome,
    ) -> (bool, Result<(), Unloaded>) {
        let mut state = self.state.lock();
        let Some(write) = state.in_flight.pop_front() else {
            self.service.meter.count(Count::StaleReplies);
            return (false, Ok(()));
        };
        self.service.meter.end(write.body.len());
        state.request_bytes -= write.body.len();
        state
            .outbox
            .outcome(write.header.xid, published.summary.zxid, outcome);
        state.note_if_long(|| long_reply::subject_of(&write));
        let answer = ReplyGroup {
            is_refused_write: matches!(outcome, Outcome::Single(Effect::Failed(_))),
            ..ReplyGroup::one(write.header.opcode, write.received)
        };
        (state.traffic).on_reply(write.header.xid, answer, published.summary.zxid);
        let answered = self.answer_due(&mut state, Turn::TreeWriter, published, None);
        (self.signal(&mut state), answered.map_err(|_| Unloaded))
    }

    fn signal(&self, state: &mut State) -> bool {
        if state.outbox.settle().is_excessive() {
            warn!(session = %self.session, "closing a connection that is too far behind (ironkeeper.clientBufferMb)");
            state.outbox.discard();
            self.shut(state);
        }
        !std::mem::replace(&mut state.signalled, true)
    }

    pub(super) fn answer_due(
        self: &Arc<Self>,
        state: &mut State,
        turn: Turn,
        published: &Published,
        loads: Option<&Loads>,
    ) -> Result<(), Vec<Missing>> {
        let (mut result, mut namespaces) = (Ok(()), None);
        while state.next_due(turn).is_some() {
            let request = state.queue(turn).pop_front().expect("a request is due");
            let view = View::new(published, loads);
            let namespaces =
                namespaces.get_or_insert_with(|| self.service.meter.namespaces.table());
            let answer = self.answer(state, turn, &request, &view, namespaces);
            if let Answer::Unloaded | Answer::Postponed = answer {
                state.queue(turn).push_front(request);
                if answer == Answer::Unloaded {
                    result = Err(view.into_missing());
                }
                break;
            }
            state.request_bytes -= request.body.len();
            state.note_if_long(|| long_reply::subject_of(&request));
            let given = ReplyGroup {
                is_refused_write: matches!(request.route, Route::Refused(_)),
                needed_storage: view.has_used_loads(),
                ..ReplyGroup::one(request.header.opcode, request.received)
            };
            state
                .traffic
                .on_reply(request.header.xid, given, view.zxid());
            if turn == Turn::TreeWriter {
                state.interleaved -= 1;
                state.interleaving_limit = match state.outbox.is_full() {
                    true => MIN_INTERLEAVED,
                    false => MAX_INTERLEAVED.min(state.interleaving_limit + 1),
                };
                self.service.meter.end(request.body.len());
            }
            if answer == Answer::Last {
                self.shut(state);
            }
        }
        state.outbox.settle();
        result
    }

    #[inline]
    fn answer(
        self: &Arc<Self>,
        state: &mut State,
        turn: Turn,
        request: &Request,
        view: &View,
        namespaces: &mut NamespaceTable,
    ) -> Answer {
        let (xid, outbox) = (request.header.xid, &mut state.outbox);
        match request.header.opcode {
            OpCode::AUTH => return self.answer_auth(state, request),
            _ if !state.is_admitted => {
                outbox.refuse(xid, Zxid::ZERO, ErrorCode::AUTH_REQUIRED);
                return Answer::Last;
            }
            _ if let Route::Refused(error) = request.route => {
                outbox.refuse(xid, view.zxid(), error)
            }
            opcode if Read::has_opcode(opcode) => {
                return Reading {
                    client: self,
                    credentials: &state.credentials,
                    view,
                    outbox,
                    namespaces,
                    xid,
                    may_wait: turn == Turn::Connection,
                }
                .answer(opcode, &request.body);
            }
            OpCode::CLOSE_SESSION => outbox.reply(xid, view.zxid(), ()),
            OpCode::SASL | OpCode::DELETE_CONTAINER => return Answer::Last,
            _ => {
                outbox.refuse(xid, Zxid::NONE, ErrorCode::UNIMPLEMENTED);
                return Answer::Last;
            }
        }
        Answer::Given
    }
}

impl State {
    /// Only a connection's first long frame is noted: a client that outlives it accepts them.
    #[inline]
    fn note_if_long(&mut self, subject: impl FnOnce() -> String) {
        let bytes = self.outbox.last_frame_bytes();
        if bytes > DEFAULT_CLIENT_LIMIT && !std::mem::replace(&mut self.has_had_long_reply, true) {
            let subject = subject();
            self.traffic.long_reply = Some(LongReply { bytes, subject }.into());
        }
    }
}
