//! The requests that an operator's commands make. They take the way of a client's requests, so a Java
//! leader takes them too.

use std::sync::Arc;

use bytes::Bytes;
use jute::{Decode, Features, Identity, OpCode, ReconfigRequest, SessionId};
use tokio::sync::oneshot;

use super::context::Context;
use super::recorder::HistoryJob;
use super::role::ServingRole;
use super::sessions::Sessions;
use crate::session::Submission;
use crate::tree::{Credentials, Failure};

pub enum OperatorInput {
    /// Is answered once the tree has all that the leader had committed, as a client's `sync` is.
    Sync(oneshot::Sender<()>),
    EndSession(SessionId),
    /// For a leader: lets the servers catch up that this [`ReconfigRequest`] would add.
    Invite(Bytes),
    /// The sender is dropped if the outcome cannot be known, as when the leader changes.
    Write(OperatorWrite, oneshot::Sender<Option<Failure>>),
    /// Is done after every applied change has been written to the history.
    History(HistoryJob),
}

/// Is made as the super user.
pub struct OperatorWrite {
    pub opcode: OpCode,
    pub body: Bytes,
    /// Names the command in the history.
    pub command: &'static str,
}

/// The scheme of an id that names an operator's command. No client can have it.
pub const COMMAND_SCHEME: &str = "command";
pub const KILL_COMMAND: &str = "session-kill";

fn credentials_of(command: &'static str) -> Arc<Credentials> {
    let identities = [("super", ""), (COMMAND_SCHEME, command)];
    Credentials::new(
        identities
            .map(|(scheme, id)| Identity::new(scheme, id))
            .into(),
    )
    .into()
}

impl OperatorInput {
    /// Does nothing without a leader, so the operator looks for the outcome.
    pub(super) fn carry_out(
        self,
        cx: &mut Context,
        role: &mut ServingRole,
        sessions: &mut Sessions,
    ) {
        let has_leader = role.mode().is_some() && !role.is_read_only();
        match self {
            Self::EndSession(session) if sessions.local.knows(session) => {
                sessions.local.forget(session);
                sessions.on_session_ended(cx, session);
            }
            Self::History(job) => {
                cx.recorder.end_block(&cx.tree);
                cx.recorder.jobs.push(job);
            }
            _ if !has_leader => {}
            Self::Sync(done) => sessions.sync_for_operator(cx, role, done),
            Self::EndSession(session) if cx.tree.sessions().contains_key(&session) => {
                let mut close = Submission::internal(session, OpCode::CLOSE_SESSION, ());
                close.credentials = credentials_of(KILL_COMMAND);
                role.submit_own(cx, close);
            }
            Self::EndSession(_) => {}
            Self::Invite(body) => {
                if let Ok(request) = ReconfigRequest::decode(&body) {
                    cx.peer.invite_ahead(&request);
                }
            }
            Self::Write(write, _)
                if write.opcode == OpCode::RESTORE && !cx.peer.leader_has(Features::RESTORE) => {}
            Self::Write(write, outcome) => {
                let request = |session| {
                    let mut request = Submission::internal(session, write.opcode, ());
                    (request.header.xid, request.body) = (1, write.body);
                    request.credentials = credentials_of(write.command);
                    request
                };
                sessions.submit_in_own_session(cx, role, request, outcome);
            }
        }
    }
}
