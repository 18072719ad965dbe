//! The server's end of `move-leader` and `drain`, and its hand-over at SIGTERM.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jute::{ServerId, Verdict, VerdictKind};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::progress::Progress;
use crate::replica::Command;
use crate::server::Monitor;
use crate::server::status::Mode;

const POLL: Duration = Duration::from_millis(5);
/// Counting the connections takes a time that grows with their number.
const DRAIN_POLL: Duration = Duration::from_millis(100);
/// For the leader's verdict, and for the successor to lead.
const TIMEOUT: Duration = Duration::from_secs(10);
const STEP_DOWN_TIMEOUT: Duration = Duration::from_millis(2500);

/// The leader is asked one thing at a time.
static TURN: Mutex<()> = Mutex::const_new(());

/// Returns once the learners know the successor, or there is none to be had.
pub async fn step_down(monitor: &Monitor) {
    let handed_over = async {
        let verdict = monitor.command(Command::StepDown).await?;
        match explain(verdict) {
            Ok(()) => wait_until(|| monitor.mode() != Some(Mode::Leader)).await,
            Err(_) if verdict.kind == VerdictKind::STANDALONE => {}
            Err(cause) => info!("stopping without a hand-over: {cause}"),
        }
        Some(())
    };
    let _ = timeout(STEP_DOWN_TIMEOUT, handed_over).await;
}

/// Gives the new leader.
pub async fn move_leader(monitor: &Monitor, to: Option<ServerId>) -> Result<i64> {
    let successor = decide(monitor, Command::MoveLeader(to)).await?;
    await_leader(monitor, successor).await?;
    Ok(successor.0)
}

pub async fn drain(monitor: &Monitor, time: Duration, progress: &Progress) -> Result<()> {
    await_leader(monitor, decide(monitor, Command::Drain(time)).await?).await?;
    loop {
        ensure!(monitor.is_draining(), "the drain has been undone");
        let connections = monitor.connections.list();
        match connections.iter().filter(|it| it.session.is_some()).count() {
            0 => return Ok(()),
            count => progress.say(format!("Connections left: {count}")),
        }
        sleep(DRAIN_POLL).await;
    }
}

pub async fn undo_drain(monitor: &Monitor) -> Result<()> {
    decide(monitor, Command::UndoDrain).await.map(drop)
}

/// Gives the server that leads after the command.
async fn decide(monitor: &Monitor, command: Command) -> Result<ServerId> {
    let _turn = TURN.lock().await;
    let verdict = timeout(TIMEOUT, monitor.command(command)).await;
    let verdict = (verdict.ok().flatten()).context(
        "the leader has not answered, and may yet do it. See `ironkeeper status --cluster`",
    )?;
    explain(verdict)?;
    // The writer thread reports only at the end of its turn.
    if matches!(command, Command::Drain(_) | Command::UndoDrain) {
        let drains = matches!(command, Command::Drain(_));
        let _ = timeout(TIMEOUT, wait_until(|| monitor.is_draining() == drains)).await;
    }
    Ok(verdict.server)
}

async fn await_leader(monitor: &Monitor, id: ServerId) -> Result<()> {
    let led = timeout(TIMEOUT, wait_until(|| monitor.leader() == Some(id))).await;
    led.ok().with_context(|| {
        format!(
            "server {id} was to lead, and does not. See its log, and `ironkeeper status --cluster`"
        )
    })
}

async fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(POLL).await;
    }
}

fn explain(Verdict { kind, server }: Verdict) -> Result<()> {
    let cause = match kind {
        VerdictKind::DONE => return Ok(()),
        VerdictKind::INTERRUPTED => {
            bail!(
                "the leader has changed before it answered. See `ironkeeper status --cluster`, and try again"
            )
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
            "server {server} is draining. Run `ironkeeper drain ZOO_CFG --undo` there, or name another"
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
    bail!("{cause}. Nothing has changed")
}
