//! The thread that runs the replica.

use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};

use super::clock::Now;
use super::disk::LogJob;
use super::monitor::Monitor;
use super::replica::{Input, Output, Replica};
use crate::tree::Generation;

/// The channel needs no bound of its own: each sender limits what it has outstanding.
pub enum Event {
    Input(Input),
    /// Ends the server, with this as its result.
    Stop(anyhow::Result<()>),
}

pub struct Disk {
    pub log: Sender<LogJob>,
    pub generations: Sender<Generation>,
}

pub fn run(
    mut replica: Replica,
    events: &Receiver<Event>,
    disk: &Disk,
    monitor: &Monitor,
) -> anyhow::Result<()> {
    loop {
        monitor.observe(&replica);
        let first = events.recv_deadline(replica.deadline(Instant::now())).ok();
        let now = Now::read();
        for event in first
            .into_iter()
            .chain(events.try_iter().take(events.len()))
        {
            match event {
                Event::Input(input) => replica.handle(input, now)?,
                Event::Stop(result) => return result,
            }
        }
        // A thread that is gone has failed, and the server is stopping.
        replica.advance(now, |output| match output {
            Output::WriteLog(write) => drop(disk.log.send(LogJob::Write(write))),
            Output::WriteGeneration(generation) => drop(disk.generations.send(generation)),
        })?;
    }
}
