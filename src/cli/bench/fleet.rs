//! All the sessions of a run, which go through each phase together.

use std::sync::Arc;

use anyhow::{Context, Result};
use jute::OpCode;
use tokio::task::JoinSet;

use super::options::Options;
use super::progress::Progress;
use super::session::{Job, Session};

pub struct Fleet {
    sessions: Vec<Session>,
}

/// Ctrl-C ended a phase early. Its requests were all answered, so the fleet is still usable.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

impl Fleet {
    pub async fn open(options: &Options) -> Result<Self> {
        let mut sessions = Vec::new();
        for address in options
            .servers
            .iter()
            .cycle()
            .take(options.connections.into())
        {
            let session = Session::open(address, options).await;
            sessions.push(session.with_context(|| server(address))?);
        }
        Ok(Self { sessions })
    }

    pub fn any_session(&mut self) -> &mut Session {
        &mut self.sessions[0]
    }

    /// Gives each session a job, and returns the finished jobs or the first failure.
    pub async fn run<J: Job>(
        &mut self,
        phase: &str,
        mut new_job: impl FnMut() -> J,
    ) -> Result<Vec<J>> {
        let progress = Arc::new(Progress::default());
        let mut tasks = JoinSet::new();
        for mut session in self.sessions.drain(..) {
            let (mut job, progress) = (new_job(), Arc::clone(&progress));
            tasks.spawn(async move {
                let outcome = session.run(&mut job, &progress).await;
                outcome.with_context(|| server(&session.address))?;
                anyhow::Ok((session, job))
            });
        }
        let finish = async {
            let mut jobs = Vec::new();
            while let Some(finished) = tasks.join_next().await {
                let (session, job) = finished??;
                self.sessions.push(session);
                jobs.push(job);
            }
            anyhow::Ok(jobs)
        };
        let jobs = tokio::select! {
            biased;
            never = progress.watch(phase) => match never {},
            jobs = finish => jobs?,
        };
        if progress.is_interrupted() {
            return Err(Interrupted.into());
        }
        Ok(jobs)
    }

    /// Lets every session see what the others wrote, though its server may lag.
    pub async fn sync(&mut self, path: &str) -> Result<()> {
        self.require_of_each(OpCode::SYNC, path).await
    }

    pub async fn close(mut self) -> Result<()> {
        self.require_of_each(OpCode::CLOSE_SESSION, ()).await
    }

    async fn require_of_each(&mut self, opcode: OpCode, request: impl jute::Encode) -> Result<()> {
        for session in &mut self.sessions {
            let outcome = session.require(opcode, &request).await;
            outcome.with_context(|| server(&session.address))?;
        }
        Ok(())
    }
}

fn server(address: &str) -> String {
    format!("server {address:?}")
}
