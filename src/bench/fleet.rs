//! All the sessions of a run, which go through each phase together.

use std::sync::Arc;

use anyhow::{Context, Result};
use jute::OpCode;
use tokio::task::JoinSet;

use super::options::Options;
use super::progress::Progress;
use super::session::{Job, Session};

/// Fewer than the 50 connections that Java lets wait for an accept.
const HANDSHAKES_AT_ONCE: usize = 32;

pub struct Fleet {
    sessions: Vec<Session>,
}

/// Ctrl-C ended a phase early. Its requests were all answered, so the fleet is still usable.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// One session's share of a phase.
pub trait Script: Send + 'static {
    fn play(
        &mut self,
        session: &mut Session,
        progress: &Progress,
    ) -> impl Future<Output = Result<()>> + Send;
}

impl<J: Job> Script for J {
    async fn play(&mut self, session: &mut Session, progress: &Progress) -> Result<()> {
        session.run(self, progress).await
    }
}

/// Shows a phase's progress while `work` runs, and lets Ctrl-C ask it to end.
pub async fn phase<T>(
    name: &str,
    work: impl AsyncFnOnce(&Arc<Progress>) -> Result<T>,
) -> Result<T> {
    let progress = Arc::new(Progress::default());
    let outcome = tokio::select! {
        biased;
        never = progress.watch(name) => match never {},
        outcome = work(&progress) => outcome?,
    };
    if progress.is_interrupted() {
        return Err(Interrupted.into());
    }
    Ok(outcome)
}

impl Fleet {
    pub async fn open(options: &Options, connections: u16) -> Result<Self> {
        let shared = Arc::new(options.clone());
        let mut addresses = options.servers.iter().cycle().take(connections.into());
        let mut sessions = Vec::new();
        let mut opening = JoinSet::new();
        loop {
            for address in addresses.by_ref().take(HANDSHAKES_AT_ONCE - opening.len()) {
                let (address, options) = (address.clone(), Arc::clone(&shared));
                opening.spawn(async move {
                    let session = Session::open(&address, &options).await;
                    session.with_context(|| server(&address))
                });
            }
            match opening.join_next().await {
                Some(opened) => sessions.push(opened??),
                None => return Ok(Self { sessions }),
            }
        }
    }

    pub fn any_session(&mut self) -> &mut Session {
        &mut self.sessions[0]
    }

    /// A phase that consists of one `play`.
    pub async fn run<S: Script>(
        &mut self,
        name: &str,
        new_script: impl FnMut() -> S,
    ) -> Result<Vec<S>> {
        phase(name, async |progress| self.play(progress, new_script).await).await
    }

    /// Gives each session a script, and returns the finished scripts or the first failure.
    pub async fn play<S: Script>(
        &mut self,
        progress: &Arc<Progress>,
        mut new_script: impl FnMut() -> S,
    ) -> Result<Vec<S>> {
        let mut tasks = JoinSet::new();
        for mut session in self.sessions.drain(..) {
            let (mut script, progress) = (new_script(), Arc::clone(progress));
            tasks.spawn(async move {
                let outcome = script.play(&mut session, &progress).await;
                outcome.with_context(|| server(&session.address))?;
                anyhow::Ok((session, script))
            });
        }
        let mut scripts = Vec::new();
        while let Some(finished) = tasks.join_next().await {
            let (session, script) = finished??;
            self.sessions.push(session);
            scripts.push(script);
        }
        Ok(scripts)
    }

    /// Lets every session see what the others wrote, though its server may lag.
    pub async fn sync(&mut self, path: &str) -> Result<()> {
        self.play(&Arc::default(), || CatchUp(path.to_owned()))
            .await?;
        Ok(())
    }

    pub async fn close(mut self) -> Result<()> {
        self.play(&Arc::default(), || Close).await?;
        Ok(())
    }
}

struct CatchUp(String);

impl Script for CatchUp {
    async fn play(&mut self, session: &mut Session, _: &Progress) -> Result<()> {
        session.require(OpCode::SYNC, self.0.as_str()).await?;
        Ok(())
    }
}

struct Close;

impl Script for Close {
    async fn play(&mut self, session: &mut Session, _: &Progress) -> Result<()> {
        session.require(OpCode::CLOSE_SESSION, ()).await?;
        Ok(())
    }
}

fn server(address: &str) -> String {
    format!("server {address:?}")
}
