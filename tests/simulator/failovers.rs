//! Runs with one fault at a time, which the clients of the other members must not notice.

use std::collections::BTreeSet;
use std::time::Duration;

use jute::{PasswordStep, ServerId};
use tracing::info;

use super::sockets::Host;
use super::world::World;
use ironkeeper::replica::{Command, Mode};

/// For a silent leader to be replaced.
const FAILOVER_TIME: Duration = Duration::from_secs(2);
const RECOVERY_TIME: Duration = Duration::from_secs(20);

impl World {
    pub fn run_failovers(&mut self, time: Duration) {
        // Each client is disconnected once, for its keyed password.
        self.run_until("passwords are keyed", 2 * RECOVERY_TIME, |world| {
            let mut records = world.servers.values().map(|it| &it.disk.record);
            records.all(|it| it.passwords == PasswordStep::KEYED)
        });
        let end = self.env.clock.now + time;
        let mut disturbances = 0;
        while self.env.clock.now < end {
            let leader = self.settle();
            self.env.healthy = self.env.params.ids().collect();
            // After a third outage under one leader, a follower would wait longer for it.
            if disturbances < 2 && self.env.rng.one_in(3) {
                disturbances += 1;
                self.disturb_without_election(leader);
            } else {
                disturbances = 0;
                self.replace_leader(leader);
            }
            self.lift_faults();
        }
        let leader = self.settle();
        self.env.healthy.clear();
        // Last, since the follower waits longer for its leader afterwards.
        self.isolate_follower(leader);
        self.lift_faults();
    }

    /// Gives the leader.
    fn settle(&mut self) -> ServerId {
        let is_settled = |world: &Self| {
            let epochs = world.servers.values().map(|it| it.disk.entered_epoch);
            BTreeSet::from_iter(epochs).len() == 1
                && world.servers.values().all(|it| it.has_quorum())
        };
        self.run_until("one leader has all", RECOVERY_TIME, is_settled);
        let pause = self.env.rng.millis(500..=1000);
        self.run_for(pause);
        self.run_until("one leader still has all", RECOVERY_TIME, is_settled);
        self.leader_besides(ServerId::NOBODY).unwrap()
    }

    fn leader_besides(&self, old: ServerId) -> Option<ServerId> {
        let mut others = self.servers.values().filter(|it| it.id != old);
        Some(others.find(|it| it.mode() == Some(Mode::Leader))?.id)
    }

    fn any_follower(&mut self, leader: ServerId) -> ServerId {
        let voters = (1..=self.env.params.voters).map(ServerId);
        self.env.rng.any(voters.filter(|it| *it != leader)).unwrap()
    }

    fn isolate_follower(&mut self, leader: ServerId) {
        let (follower, cut_at) = (self.any_follower(leader), self.env.clock.now);
        let others = Vec::from_iter(self.env.params.ids().filter(|it| *it != follower));
        self.cut_pairs(&[follower], &others, (true, true));
        // The tick is for the close to reach the client.
        self.run_for(self.env.params.session_timeout() / 3 + self.env.params.tick);
        assert!(
            !(self.users.iter()).any(|it| it.is_connected_since(follower, cut_at)),
            "a member keeps a connection that no leader confirms"
        );
    }

    fn replace_leader(&mut self, leader: ServerId) {
        let (kind, asked) = (
            self.env.rng.below(7),
            self.env.rng.any(self.env.params.ids()),
        );
        info!(%leader, kind, "the leader is replaced");
        // A leader that lives keeps its own clients, if it is back in time.
        if !matches!(kind, 0..3) {
            self.env.healthy.remove(&leader);
        }
        let others = Vec::from_iter(self.env.params.ids().filter(|it| *it != leader));
        match kind {
            0 => drop(self.command(asked.unwrap(), Command::MoveLeader(None))),
            1 => drop(self.command(leader, Command::MoveLeader(None))),
            2 => self.pause(leader.0),
            3 => drop(self.cut_pairs(&[leader], &others, (true, true))),
            4 => drop(self.command(leader, Command::Drain(Duration::from_millis(300)))),
            _ => self.kill(leader, kind == 5),
        }
        self.run_until("another member leads", FAILOVER_TIME, |it| {
            it.leader_besides(leader).is_some()
        });
    }

    fn disturb_without_election(&mut self, leader: ServerId) {
        let epochs = self.env.ledger.epochs.len();
        let follower = self.any_follower(leader);
        let kind = self.env.rng.below(4);
        info!(%leader, %follower, kind, "the leader must stay");
        if kind > 0 {
            // Any observer may be learning from that follower.
            (self.env.healthy).retain(|id| *id != follower && id.0 <= self.env.params.voters);
        }
        match kind {
            0 => self.hold_up_writer(leader.0),
            1 => self.pause(follower.0),
            2 => drop(self.cut_pairs(&[leader], &[follower], (true, true))),
            _ => {
                _ = self
                    .env
                    .network
                    .cuts
                    .insert((Host::Server(leader), Host::Server(follower)))
            }
        }
        self.run_for(FAILOVER_TIME * 3 / 4);
        let has_stayed = self.servers[&follower].has_quorum();
        self.lift_faults();
        self.settle();
        assert_eq!(
            self.env.ledger.epochs.len(),
            epochs,
            "a leader that a quorum hears is deposed"
        );
        assert!(has_stayed, "a member leaves a leader that a quorum hears");
    }
}
