//! What the drivers of one process share: the writer's queue, a scheduler, and the addresses.

use std::time::Duration;

use jute::ServerId;

use crate::clock::{Event, Task};
use crate::env::Env;
use ironkeeper::replica::Input;
use ironkeeper::zab::{self, Allowlist, Memberships, Peer, PeerTrust};

/// How long a thread takes to get round to something.
pub const SCHEDULING: Duration = Duration::from_micros(300);

pub struct Runtime {
    pub id: ServerId,
    pub inbox: Vec<Input>,
    pub wakes_at: Option<Duration>,
    pub directory: Memberships,
    pub allowlist: Allowlist,
    /// Which of its server's processes this is.
    number: u32,
}

impl Runtime {
    pub fn new(env: &mut Env, peer: &Peer, number: u32) -> Self {
        let mut runtime = Self {
            id: peer.id(),
            inbox: Vec::new(),
            wakes_at: None,
            directory: peer.memberships().clone(),
            allowlist: peer.allowlist(),
            number,
        };
        runtime.wake_within(env, Duration::ZERO);
        runtime
    }

    /// Every server connects from its listed address.
    pub fn trust_in(&self, env: &Env, id: ServerId) -> PeerTrust {
        match self.directory.member(id).is_some() || self.allowlist.invited.contains_key(&id) {
            _ if env.params.is_vouched => PeerTrust::Vouched,
            true => PeerTrust::Address,
            false => PeerTrust::Unlisted,
        }
    }

    pub fn tell_peer(&mut self, env: &mut Env, input: zab::Input) {
        self.tell(env, Input::Peer(input));
    }

    pub fn tell(&mut self, env: &mut Env, input: Input) {
        self.inbox.push(input);
        if self.inbox.len() == 1 {
            let delay = env.rng.delay(SCHEDULING.max(env.params.latency / 2));
            self.wake_within(env, delay);
        }
    }

    pub fn wake_within(&mut self, env: &mut Env, delay: Duration) {
        if self.wakes_at.is_none_or(|at| env.clock.now + delay < at) {
            self.wakes_at = Some(env.clock.now + delay);
            let wake = Event::Task(self.id, self.number, Task::Wake);
            env.clock.schedule(delay, wake);
        }
    }

    pub fn schedule(&self, env: &mut Env, usual: Duration, task: Task) {
        let delay = env.rng.delay(usual);
        self.schedule_after(env, delay, task);
    }

    pub fn schedule_after(&self, env: &mut Env, delay: Duration, task: Task) {
        env.clock
            .schedule(delay, Event::Task(self.id, self.number, task));
    }
}
