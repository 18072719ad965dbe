//! Times a change of leader as a client sees it: from the last write that the old leader's epoch
//! acknowledged to the first of the new one. Someone else must stop the leader.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time;

use super::check::BadReply;
use super::fleet::{Fleet, Script};
use super::meter::Meter;
use super::nodes::Request;
use super::options::Options;
use super::progress::Progress;
use super::session::Session;

/// Far more eager than a real client, so that the figure is the servers' and not the client's.
const RETRY_AFTER: Duration = Duration::from_millis(1);
/// A server that has yet to find a leader may accept a connection and never answer.
const HANDSHAKE_PATIENCE: Duration = Duration::from_millis(250);

pub async fn run(fleet: &mut Fleet, options: &Options) -> Result<Meter> {
    // After a write of its own, a session's last zxid is of the present epoch.
    fleet.play(&Default::default(), || FirstWrite).await?;
    let meter = Meter::new(Duration::ZERO, Duration::ZERO);
    let writer = || Writer {
        servers: options.servers.clone(),
        timeout: options.timeout,
        duration: options.duration,
        meter: meter.clone(),
    };
    let phase = format!(
        "Writing until the leader changes, for at most {:?}",
        options.duration
    );
    fleet.run(&phase, writer).await?;
    Ok(meter)
}

async fn write(session: &mut Session) -> Result<()> {
    let write = session.send(Request::Write(0), Instant::now());
    session.expect_reply(write).await
}

struct FirstWrite;

impl Script for FirstWrite {
    async fn play(&mut self, session: &mut Session, _: &Progress) -> Result<()> {
        write(session).await
    }
}

struct Writer {
    servers: Vec<String>,
    timeout: Duration,
    duration: Duration,
    meter: Meter,
}

impl Writer {
    /// Tries the servers in turn until one acknowledges a write. A wrong answer is never retried.
    async fn write_anywhere(&self, session: &mut Session) -> Result<()> {
        let start = Instant::now();
        let mut outcome = write(session).await;
        for address in self.servers.iter().cycle() {
            let is_lost = outcome.as_ref().is_err_and(|error| !error.is::<BadReply>());
            // One timeout to give up on a silent server, and one to find another.
            if !is_lost || start.elapsed() > 2 * self.timeout {
                break;
            }
            time::sleep(RETRY_AFTER).await;
            outcome = async {
                time::timeout(HANDSHAKE_PATIENCE, session.move_to(address, self.timeout)).await??;
                write(session).await
            }
            .await;
        }
        outcome
    }
}

impl Script for Writer {
    async fn play(&mut self, session: &mut Session, progress: &Progress) -> Result<()> {
        let epoch = session.last_seen().epoch();
        let start = Instant::now();
        let mut acknowledged = start;
        while !progress.is_interrupted() {
            ensure!(
                acknowledged - start < self.duration,
                "the leader did not change"
            );
            self.write_anywhere(session).await?;
            let now = Instant::now();
            if session.last_seen().epoch() != epoch {
                self.meter.record_by_start(acknowledged..now, 1);
                break;
            }
            acknowledged = now;
            progress.add_replies(1);
        }
        Ok(())
    }
}
