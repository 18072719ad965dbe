//! The server's end of `move-leader` and `drain`, and its hand-over at SIGTERM.

mod socket;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use jute::{ServerId, Verdict, VerdictKind};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

pub use socket::{Request, ask};

use crate::config::Config;
use crate::replica::Command;
use crate::server::Monitor;
use crate::server::status::Mode;
use socket::Reply;

const POLL: Duration = Duration::from_millis(5);
/// Counting the connections takes a time that grows with their number.
const DRAIN_POLL: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// For a request to come, for the leader's verdict, and for the heir to lead.
const TIMEOUT: Duration = Duration::from_secs(10);
const STEP_DOWN_TIMEOUT: Duration = Duration::from_millis(2500);

/// Serves for as long as the current tokio runtime lives. Clients are served without it too.
pub fn listen(config: &Config, monitor: Arc<Monitor>) {
    let listener = match socket::bind(config) {
        Ok(listener) => listener,
        Err(cause) => return warn!("move-leader and drain cannot reach this server: {cause}"),
    };
    let control = Arc::new(Control {
        monitor,
        turn: Mutex::new(()),
    });
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(RETRY_PAUSE).await;
                continue;
            };
            let control = control.clone();
            tokio::spawn(async move {
                if let Err(cause) = control.serve(stream).await {
                    debug!("a command's connection has ended: {cause}");
                }
            });
        }
    });
}

/// Returns once the learners know the heir, or there is none to be had.
pub async fn step_down(monitor: &Monitor) {
    let handed_over = async {
        let verdict = monitor.command(Command::StepDown).await?;
        match explain(verdict) {
            Ok(()) => wait_until(POLL, || monitor.mode() != Some(Mode::Leader)).await,
            Err(_) if verdict.kind == VerdictKind::STANDALONE => {}
            Err(cause) => info!("stopping without a hand-over: {cause}"),
        }
        Some(())
    };
    let _ = timeout(STEP_DOWN_TIMEOUT, handed_over).await;
}

struct Control {
    monitor: Arc<Monitor>,
    /// The leader is asked one thing at a time.
    turn: Mutex<()>,
}

impl Control {
    async fn serve(&self, mut stream: UnixStream) -> io::Result<()> {
        let reply = match socket::is_from_own_user(&stream)? {
            false => Err("only the server's user or root may give it commands".into()),
            true => match timeout(TIMEOUT, socket::receive(&mut stream)).await? {
                Ok(request) => self.carry_out(request).await,
                Err(cause) => Err(format!("this server does not know that command: {cause}")),
            },
        };
        socket::send(&mut stream, &reply).await
    }

    async fn carry_out(&self, request: Request) -> Reply {
        info!(?request, "an operator's command");
        match request {
            Request::MoveLeader { to } => {
                let heir = self.decide(Command::MoveLeader(to.map(ServerId))).await?;
                self.await_leader(heir).await?;
                Ok(format!("Server {heir} leads."))
            }
            Request::Drain { seconds } => {
                let leader = self
                    .decide(Command::Drain(Duration::from_secs(seconds.into())))
                    .await?;
                self.await_leader(leader).await?;
                let has_clients = || {
                    self.monitor
                        .connections
                        .list()
                        .iter()
                        .any(|it| it.session.is_some())
                };
                wait_until(DRAIN_POLL, || !has_clients() || !self.monitor.is_draining()).await;
                match self.monitor.is_draining() {
                    true => Ok("This member is drained, and may be stopped.".into()),
                    false => Err("the drain has been undone".into()),
                }
            }
            Request::UndoDrain => {
                self.decide(Command::UndoDrain).await?;
                Ok("This member takes clients.".into())
            }
        }
    }

    /// Gives the server that leads after the command.
    async fn decide(&self, command: Command) -> Result<ServerId, String> {
        let _turn = self.turn.lock().await;
        let verdict = timeout(TIMEOUT, self.monitor.command(command))
            .await
            .ok()
            .flatten();
        let verdict = verdict
            .ok_or("the leader has not answered, and may yet do it. See `ironkeeper status`")?;
        explain(verdict)?;
        // The writer thread reports only at the end of its turn.
        if matches!(command, Command::Drain(_) | Command::UndoDrain) {
            let drains = matches!(command, Command::Drain(_));
            let _ = timeout(
                TIMEOUT,
                wait_until(POLL, || self.monitor.is_draining() == drains),
            )
            .await;
        }
        Ok(verdict.server)
    }

    async fn await_leader(&self, id: ServerId) -> Result<(), String> {
        let leads = wait_until(POLL, || self.monitor.leader() == Some(id));
        let led = timeout(TIMEOUT, leads).await;
        led.map_err(|_| {
            format!("server {id} was to lead, and does not. See its log, and `ironkeeper status`")
        })
    }
}

async fn wait_until(interval: Duration, condition: impl Fn() -> bool) {
    while !condition() {
        sleep(interval).await;
    }
}

fn explain(Verdict { kind, server }: Verdict) -> Result<(), String> {
    let cause = match kind {
        VerdictKind::DONE => return Ok(()),
        VerdictKind::INTERRUPTED => {
            return Err(
                "the leader has changed before it answered. See `ironkeeper status`, and try again"
                    .into(),
            );
        }
        VerdictKind::STANDALONE => "this server is standalone, so no other can take over".into(),
        VerdictKind::NO_LEADER => "this member has no leader. Its log says why".into(),
        VerdictKind::LACKS_FEATURE => format!(
            "server {server} is Java or an older release, or has never joined. Every member must run this release"
        ),
        VerdictKind::CANNOT_LEAD => format!(
            "server {server} cannot lead: it is an observer, has no weight, or is no member"
        ),
        VerdictKind::LEAVING => format!(
            "server {server} is draining. Run `ironkeeper drain --undo` there, or name another"
        ),
        VerdictKind::LAGGING if server == ServerId::NOBODY => {
            "a quorum has not caught up with the leader. See that the followers run, and try again"
                .into()
        }
        VerdictKind::LAGGING => format!(
            "server {server}, or the rest of a quorum, has not caught up with the leader. See that it runs, and try again"
        ),
        VerdictKind::COSTS_QUORUM => format!(
            "stopping server {server} would cost the quorum: too many others are down, behind or draining"
        ),
        VerdictKind::RECONFIGURING => "a reconfig is under way. Try again after it".into(),
        _ => "the leader does not take this command from this member".to_owned(),
    };
    Err(format!("{cause}. Nothing has changed"))
}
