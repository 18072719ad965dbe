//! Carries out operators' commands. They come from this host by a socket of their own, from a
//! client port, or from another member.

mod backup;
mod bans;
mod history;
mod maintenance;
mod membership;
mod progress;
mod reload;
mod request;
mod sessions;
mod socket;
pub mod top;
mod verify;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use jute::{OpCode, ServerId};
use rustix::process::geteuid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixStream;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

pub use backup::SentBackup;
pub use bans::BanReport;
pub use history::{HistoryReport, MemberRanges, Refused, StoredNodes};
pub use maintenance::step_down;
pub use membership::MemberList;
pub use reload::{ReloadReport, Reloader, SetLogLevel};
pub use request::{Message, Request, SessionFilter, SessionName};
pub use sessions::{MAX_LISTED, SessionList, SessionRow};
pub use socket::ask;
pub use verify::{Difference, MemberResult, MemberVerdict, VerifyReport};

use super::members::MemberRequest;
use super::{Admin, Cost, cluster};
use crate::auth::{Audit, Operator};
use crate::server::Caller;
use bans::Bans;
use progress::Progress;
use request::Access;
use socket::Channel;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// Commands are served for as long as this lives, and the current tokio runtime.
pub struct Control {
    admin: Arc<Admin>,
    audit: Option<Arc<Audit>>,
    bans: Arc<Bans>,
    reloader: Arc<Reloader>,
    verifications: Arc<verify::Verifications>,
}

impl Control {
    pub fn start(
        admin: Arc<Admin>,
        audit: Option<Arc<Audit>>,
        reloader: Arc<Reloader>,
    ) -> Arc<Self> {
        let bans = Bans::start(admin.clone());
        let verifications = Arc::default();
        let control = Arc::new(Self {
            admin,
            audit,
            bans,
            reloader,
            verifications,
        });
        let weak = Arc::downgrade(&control);
        let commands = &control.admin.monitor.commands;
        commands.handle_with(Box::new(move |caller, request| match weak.upgrade() {
            Some(control) => Box::pin(control.answer(caller, request)),
            None => Box::pin(future::pending()),
        }));
        tokio::spawn(control.clone().listen());
        control
    }

    /// Only the server's user or root can send the signal, and the log says what has come of it.
    pub async fn reload_on_sighup(&self) {
        let (operator, unheard) = (Operator::OnHost(geteuid().as_raw()), Progress::default());
        let _ = self.run(operator, Request::Reload, &unheard).await;
    }

    /// The future is dropped if the operator gives up.
    async fn carry_out(&self, request: Request, progress: &Progress) -> Result<Value> {
        let (admin, monitor) = (&self.admin, &*self.admin.monitor);
        match request {
            Request::Status => json(cluster::recent_report(admin).await),
            Request::Top { order, rows } => json(top::gather(admin, order, rows).await),
            Request::MoveLeader { to } => {
                json(maintenance::move_leader(monitor, to.map(ServerId)).await?)
            }
            Request::Drain { seconds } => {
                let time = Duration::from_secs(seconds.into());
                json(maintenance::drain(monitor, time, progress).await?)
            }
            Request::ListMembers => json(membership::list(admin).await?),
            Request::AddMember { line, wait_seconds } => {
                let wait = Duration::from_secs(wait_seconds.into());
                json(membership::add(admin, &line, wait, progress).await?)
            }
            Request::RemoveMember(id) => json(membership::remove(admin, ServerId(id)).await?),
            Request::ListSessions(filter) => json(sessions::list(admin, filter).await?),
            Request::ShowSession(name) => json(sessions::show(admin, name).await?),
            Request::KillSession(id) => json(sessions::kill(admin, id).await?),
            Request::ListBans => json(self.bans.report().await?),
            Request::Ban { network, seconds } => json(self.bans.ban(network, seconds).await?),
            Request::Unban(network) => json(self.bans.unban(network).await?),
            Request::UndoDrain => json(maintenance::undo_drain(monitor).await?),
            Request::Reload => {
                // A server that is starting, or being restored, would miss the new settings.
                progress.say("waiting for the server to start");
                _ = monitor.is_listening.subscribe().wait_for(|it| *it).await?;
                progress.say("applying the settings");
                let (reloader, monitor) = (self.reloader.clone(), admin.monitor.clone());
                json(spawn_blocking(move || reloader.reload(&monitor)).await??)
            }
            Request::HistoryReport => json(history::report(admin).await?),
            Request::HistoryRanges => json(history::ranges(admin).await),
            Request::ScanHistory { member, scan } => {
                json(history::scan(admin, ServerId(member), scan).await?)
            }
            Request::ReadNodes(paths) => json(history::read_nodes(admin, paths).await?),
            Request::PurgeHistory => json(history::purge(admin).await),
            Request::Restore { opcode, body, .. } => {
                json(history::write(admin, OpCode(opcode), body).await?)
            }
            Request::Verify => json(verify::verify(admin, progress).await),
            Request::BackupOwner => json(backup::owner(admin).await?),
            Request::Backup { .. } => json(backup::send(admin, progress).await?),
            Request::NoteBackup { .. } => json(backup::note(admin).await?),
        }
    }

    /// This server's part in another member's command, or in its own.
    async fn answer_member(&self, request: MemberRequest, has_secret: bool) -> Result<Value> {
        let admin = &self.admin;
        ensure!(
            has_secret || matches!(request, MemberRequest::State),
            "the request does not prove the ensemble's secret. Members agree on one under a leader \
             that is not Java"
        );
        match request {
            MemberRequest::Connections {
                sessions,
                with_paths,
            } => {
                let list = move |it: &Admin| {
                    json(sessions::own_connections(it, sessions.as_ref(), with_paths))
                };
                admin.clone().run_blocking(Cost::Listing, list).await
            }
            MemberRequest::EndSession(id) => json(sessions::end(admin, id).await?),
            MemberRequest::MergeBans(theirs) => json(self.bans.merge(theirs).await?),
            MemberRequest::Invite(request) => json(membership::admit_joiner(admin, request)),
            MemberRequest::State => json(cluster::MemberState::of(admin)),
            MemberRequest::Verify { number, step } => {
                json((self.verifications.answer(&admin.monitor, number, step)).await?)
            }
            MemberRequest::HistoryRanges => json(history::own_ranges(admin).await?),
            MemberRequest::ScanHistory(scan) => json(history::own_scan(admin, scan).await?),
            MemberRequest::PurgeHistory => json(history::own_purge(admin).await?),
            MemberRequest::Load => json(top::own_load(admin).await),
        }
    }

    /// Clients are served without the socket too.
    async fn listen(self: Arc<Self>) {
        let listener = match socket::bind(&self.admin.config) {
            Ok(listener) => listener,
            Err(cause) => {
                return warn!("commands that take ZOO_CFG cannot reach this server: {cause}");
            }
        };
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(RETRY_PAUSE).await;
                continue;
            };
            let control = self.clone();
            tokio::spawn(async move {
                if let Err(cause) = control.serve_host(stream).await {
                    debug!("a command's connection has ended: {cause}");
                }
            });
        }
    }

    async fn serve_host(&self, stream: UnixStream) -> io::Result<()> {
        let user = stream.peer_cred()?.uid();
        let mut channel = Channel::new(stream);
        if !socket::is_own_user(user) {
            let refusal = "only the server's user or root may give it commands";
            return channel.send(&Message::Failed(refusal.into())).await;
        }
        let request = timeout(REQUEST_TIMEOUT, channel.receive()).await??;
        let (progress, mut chunks) = Progress::with_chunks();
        let work = async {
            self.run(Operator::OnHost(user), parse(&request)?, &progress)
                .await
        };
        let report = async {
            loop {
                let next = timeout(PROGRESS_INTERVAL, chunks.recv());
                if let Ok(Some((bytes, sent))) = channel.unless_closed(next).await? {
                    channel.send_attachment(&bytes).await?;
                    let _ = sent.send(());
                } else {
                    channel.send(&Message::Progress(progress.take())).await?;
                }
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            ended = report => return ended,
        };
        channel.send(&last_message(outcome)).await
    }

    async fn answer(self: Arc<Self>, caller: Caller, request: Bytes) -> Vec<u8> {
        let answer = match caller {
            Caller::Client(session, credentials) => {
                let (operator, unheard) =
                    (Operator::Client(session, credentials), Progress::default());
                let outcome = async { self.run(operator, parse(&request)?, &unheard).await };
                serde_json::to_vec(&last_message(outcome.await))
            }
            Caller::Member { has_secret } => {
                let outcome = async { self.answer_member(parse(&request)?, has_secret).await };
                serde_json::to_vec(&outcome.await.map_err(|cause| format!("{cause:#}")))
            }
        };
        answer.expect("an answer is JSON")
    }

    /// Checks the operator's right, and puts a change in the audit log, refused or not.
    async fn run(
        &self,
        operator: Operator,
        request: Request,
        progress: &Progress,
    ) -> Result<Value> {
        let change = request.change();
        let authorised = authorise(&operator, &request);
        // Refused commands must not fill the audit log's queue, for which writes wait. An operator
        // does not wait, since the command may be what ends the flood.
        let is_audit_behind = || self.audit.as_ref().is_some_and(|it| it.is_behind());
        while change.is_some() && authorised.is_err() && is_audit_behind() {
            sleep(RETRY_PAUSE).await;
        }
        let audited = (self.audit.as_ref().zip(change.clone()))
            .map(|(audit, (name, subject))| audit.begin_command(operator.clone(), name, subject));
        let outcome = async {
            authorised?;
            if let Some((name, subject)) = change {
                info!(name, subject, "an operator's command");
            }
            self.carry_out(request, progress).await
        };
        let outcome = outcome.await;
        audited.into_iter().for_each(|it| it.end(outcome.is_ok()));
        outcome
    }
}

fn authorise(operator: &Operator, request: &Request) -> Result<()> {
    let Operator::Client(_, credentials) = operator else {
        return Ok(());
    };
    let access = request.access();
    ensure!(
        access != Access::HostOnly,
        "this command works only on the server's host. Run it there, with ZOO_CFG"
    );
    ensure!(
        access == Access::AnyClient || credentials.is_super(),
        "only the super user may give this command from a client port. Give its credentials, or check \
         those given, or run the command on a server's host, with ZOO_CFG"
    );
    if let Request::Ban { network, .. } = request {
        let own = credentials.users().into_iter().filter(|it| it.0 == "ip");
        let mut own = own.filter_map(|it| it.1.parse::<IpAddr>().ok());
        ensure!(
            !own.any(|it| network.contains(&it.to_canonical())),
            "that would ban the address that this command comes from, which could not unban itself. \
             Run it on a server's host, with ZOO_CFG"
        );
    }
    Ok(())
}

fn parse<T: DeserializeOwned>(request: &[u8]) -> Result<T> {
    let parsed = serde_json::from_slice(request);
    parsed.context("this server does not know that command, and may be of another release")
}

fn json(answer: impl Serialize) -> Result<Value> {
    Ok(serde_json::to_value(answer)?)
}

fn last_message(outcome: Result<Value>) -> Message {
    outcome.map_or_else(|cause| Message::Failed(format!("{cause:#}")), Message::Done)
}
