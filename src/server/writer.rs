//! The thread that runs the replica.

use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::clock::Now;
use super::disk::LogJob;
use super::monitor::Monitor;
use super::peers::{Credit, LinkHandle, Peers};
use super::replica::{Input, Output, Replica};
use crate::store::LogReader;
use crate::tree::Generation;
use crate::zab::{self, Action, Link};

/// The channel needs no bound of its own: each sender limits what it has outstanding.
pub enum Event {
    Input(Input),
    Paced(Input, Credit),
    Accepted(Link, LinkHandle),
    /// Ends the server, with this as its result.
    Stop(anyhow::Result<()>),
}

/// Where the replica's work goes.
pub struct Outlets {
    pub log: Sender<LogJob>,
    pub log_reader: LogReader,
    pub generations: Sender<Generation>,
    pub peers: Option<Peers>,
    pub events: Sender<Event>,
    pub runtime: Handle,
    /// Told when the replica first serves.
    pub ready: Option<oneshot::Sender<()>>,
}

pub fn run(
    mut replica: Replica,
    events: &Receiver<Event>,
    mut outlets: Outlets,
    monitor: &Monitor,
) -> anyhow::Result<()> {
    let mut credits = Vec::new();
    loop {
        let first = events.recv_deadline(replica.deadline(Instant::now())).ok();
        let now = Now::read();
        for event in first
            .into_iter()
            .chain(events.try_iter().take(events.len()))
        {
            match event {
                Event::Input(input) => replica.handle(input, now)?,
                Event::Paced(input, credit) => {
                    replica.handle(input, now)?;
                    credits.push(credit);
                }
                Event::Accepted(link, handle) => {
                    outlets
                        .peers
                        .as_mut()
                        .expect("they accepted it")
                        .on_accepted(link, handle);
                }
                Event::Stop(result) => {
                    if result.is_ok() {
                        outlets.log(LogJob::Seal);
                    }
                    return result;
                }
            }
        }
        replica.advance(now, |output| outlets.perform(output))?;
        if !replica.is_congested() {
            credits.clear();
        }
        monitor.observe(&replica);
        if let Some(ready) = outlets.ready.take_if(|_| replica.mode().is_some()) {
            let _ = ready.send(());
        }
    }
}

/// A thread that is gone has failed, and the server is stopping. So sends are not checked.
impl Outlets {
    fn perform(&mut self, output: Output) {
        match output {
            Output::WriteGeneration(generation) => drop(self.generations.send(generation)),
            Output::SendSnapshot(link, tree, label) => {
                self.peers().send_snapshot(link, tree, label)
            }
            Output::Peer(Action::Log(operations)) => self.log(LogJob::Run(operations)),
            Output::Peer(Action::ReadLog(read)) => {
                let (reader, events) = (self.log_reader.clone(), self.events.clone());
                self.runtime.spawn_blocking(move || {
                    let txns = reader.read(read.after, read.through).map_err(Into::into);
                    let _ = events.send(Event::Input(Input::Peer(zab::Input::LogRead(read, txns))));
                });
            }
            Output::Peer(action) => self.peers().perform(action),
        }
    }

    fn log(&self, job: LogJob) {
        let _ = self.log.send(job);
    }

    fn peers(&mut self) -> &mut Peers {
        self.peers
            .as_mut()
            .expect("a standalone server has no work for the network")
    }
}
