//! What goes wrong in a random run, and when.

use std::time::Duration;

use jute::ServerId;
use tracing::info;

use super::clock::{Event, Fault};
use super::sockets::{Host, Port};
use super::world::World;
use ironkeeper::replica::Command;

impl World {
    pub fn on_fault(&mut self, fault: Fault) {
        info!(?fault);
        match fault {
            Fault::Next => {
                let pause = self.env.rng.millis(0..=2500);
                self.schedule_fault(pause, Fault::Next);
                let victim = self.env.rng.any(self.env.params.ids()).unwrap();
                self.inject_fault(victim);
            }
            Fault::Aimed(victim) => self.inject_fault(victim),
            Fault::CutOff(near) => {
                let far = Vec::from_iter(self.env.params.ids().filter(|it| !near.contains(it)));
                self.cut_apart(&near, &far, (true, true), 20 * self.env.params.tick);
            }
            Fault::PowerCut(id, outage) => self.crash_for(id, outage, true),
            Fault::WipeBeside(id, lagging, outage) => self.wipe_beside(id, lagging, outage),
            Fault::Start(id) => self.start(&[id.0]),
            Fault::Remount(id) => {
                self.remount(id.0);
                self.start(&[id.0]);
            }
            Fault::Resume(id) => self.resume(id.0),
            Fault::BreakLinks(id) => self.break_links(id.0),
            Fault::EndDelays => self.env.network.delays.clear(),
            Fault::UndoDrain(id) => drop(self.command(id, Command::UndoDrain)),
            Fault::Reconnect(pairs) => {
                self.env.network.cuts.retain(|it| !pairs.contains(it));
                self.env.retry_all();
            }
        }
    }

    fn inject_fault(&mut self, victim: ServerId) {
        let leader = self.env.ledger.epochs.values().last().map(|it| it.leader);
        let id = leader.filter(|_| self.env.rng.one_in(3)).unwrap_or(victim);
        let rng = &mut self.env.rng;
        let longest = rng.pick(&[100, 1000, 4000]);
        let outage = rng.millis(0..=longest);
        let kinds = if self.env.params.is_mild { 7 } else { 22 };
        match rng.below(kinds) {
            0..3 => self.crash_for(id, outage, false),
            3 => self.break_socket(id, true),
            4 => {
                let skew = rng.pick(&[-3_600_000, -1000, 1000, 3_600_000]);
                self.servers.get_mut(&id).unwrap().clock_skew_ms += skew;
            }
            5 => self.damage_disk_if_safe(id, outage),
            6 => {
                let successor = self.env.rng.one_in(2).then_some(victim);
                self.command(id, Command::MoveLeader(successor));
            }
            7 => {
                for id in self.env.params.ids() {
                    let outage = self.env.rng.delay(outage + Duration::from_millis(1));
                    self.crash_for(id, outage, true);
                }
            }
            8..10 => self.break_socket(id, false),
            10 => {
                self.pause(id.0);
                self.schedule_fault(outage, Fault::Resume(id));
            }
            11 => {
                match self.env.rng.below(4) {
                    0 => self.stall_loads(id.0),
                    1 => self.hold_up_writer(id.0),
                    _ => self.stall_log(id.0),
                }
                self.schedule_fault(outage, Fault::Resume(id));
            }
            12..14 => self.silence_and_cut(leader.unwrap_or(id), outage),
            14 => self.crash_for(id, outage, true),
            15 => {
                let delay = self.env.rng.millis(20..=1200);
                self.delay_links(id, delay);
                self.schedule_fault(outage, Fault::EndDelays);
            }
            16 => {
                self.command(id, Command::Drain(outage / 2));
                self.schedule_fault(outage, Fault::UndoDrain(id));
            }
            17 => {
                // The old connection's member is left with writes that it could send again.
                let others = Vec::from_iter(self.env.params.ids().filter(|it| *it != id));
                let outage = self.env.params.tick + outage / 8;
                self.schedule_fault(outage, Fault::BreakLinks(id));
                self.cut_apart(&[id], &others, (true, true), outage);
                self.users
                    .iter_mut()
                    .for_each(|it| it.leave(&mut self.env, id));
            }
            _ => self.partition(id, outage),
        }
    }

    pub fn crash_for(&mut self, id: ServerId, outage: Duration, is_silent: bool) {
        let kept = self.env.rng.pick(&[0, 0, 1, 2, 3, usize::MAX]);
        info!(%id, kept, is_silent, "crash");
        let server = self.servers.get_mut(&id).unwrap();
        server.crash(&mut self.env, kept, is_silent);
        // A server without keyed passwords takes the others back to derived ones, as Java would.
        server.config.security.keyed_passwords = !self.env.rng.one_in(20);
        self.schedule_fault(outage, Fault::Start(id));
    }

    /// The server stays down until it is started.
    pub fn kill(&mut self, id: ServerId, is_silent: bool) {
        self.servers
            .get_mut(&id)
            .unwrap()
            .crash(&mut self.env, 0, is_silent);
    }

    pub fn delay_links(&mut self, id: ServerId, delay: Duration) {
        info!(%id, ?delay, "its packets are delayed");
        for other in self.env.params.ids() {
            let [near, far] = [id, other].map(Host::Server);
            self.env
                .network
                .delays
                .extend([((near, far), delay), ((far, near), delay)]);
        }
    }

    /// Breaks a server's quorum-port links. Only that server notices.
    pub fn break_links(&mut self, id: i64) {
        let ends = self.env.network.ends.iter().filter(|(_, end)| {
            end.host == Host::Server(ServerId(id)) && matches!(end.port, Port::Learners(_))
        });
        for socket in Vec::from_iter(ends.map(|(socket, _)| *socket)) {
            self.env.reset(socket);
        }
    }

    fn break_socket(&mut self, id: ServerId, is_noticed: bool) {
        let env = &mut self.env;
        let spares_clients = env.rng.one_in(2);
        let ends = env.network.ends.iter().filter(|(_, end)| {
            end.host == Host::Server(id) && !(spares_clients && end.port == Port::Clients)
        });
        let Some((&socket, end)) = env.rng.any(ends) else {
            return;
        };
        info!(%id, ?end.port, is_noticed, "a connection breaks");
        let one = env.rng.pick(&[socket, socket.opposite()]);
        let other = one.opposite();
        match env.rng.below(3) {
            _ if is_noticed => [one, other].into_iter().for_each(|it| env.reset(it)),
            0 => env.reset(one),
            1 => env.black_hole(one),
            _ => [one, other].into_iter().for_each(|it| env.black_hole(it)),
        }
    }

    /// Leaves a leader with proposals that nobody else has, so that it must drop them later.
    fn silence_and_cut(&mut self, id: ServerId, outage: Duration) {
        let (others, unheard_for) = (self.env.params.ids(), 2 * self.env.params.tick);
        let pairs = Vec::from_iter(others.map(|other| (Host::Server(id), Host::Server(other))));
        self.env.network.cuts.extend(&pairs);
        // If all go down together, the leader may instead win again with those proposals.
        if self.env.rng.one_in(4) {
            for each in self.env.params.ids() {
                self.schedule_fault(unheard_for, Fault::PowerCut(each, unheard_for));
            }
        } else {
            let outage = outage + 8 * self.env.params.tick;
            self.schedule_fault(unheard_for, Fault::PowerCut(id, outage));
        }
        self.schedule_fault(2 * unheard_for, Fault::Reconnect(pairs));
    }

    /// Cuts a server, and perhaps some companions, from some or all of the others.
    fn partition(&mut self, id: ServerId, outage: Duration) {
        let (rng, ids) = (&mut self.env.rng, self.env.params.ids());
        let (near, mut far): (Vec<_>, Vec<_>) = ids.partition(|it| *it == id || rng.one_in(5));
        if rng.one_in(3) {
            far.retain(|_| rng.one_in(2));
        }
        let ways = rng.pick(&[(true, true), (true, true), (true, false), (false, true)]);
        self.cut_apart(&near, &far, ways, outage);
    }

    fn cut_apart(
        &mut self,
        near: &[ServerId],
        far: &[ServerId],
        ways: (bool, bool),
        outage: Duration,
    ) {
        let pairs = self.cut_pairs(near, far, ways);
        self.schedule_fault(outage, Fault::Reconnect(pairs));
    }

    pub fn cut_pairs(
        &mut self,
        near: &[ServerId],
        far: &[ServerId],
        (outward, inward): (bool, bool),
    ) -> Vec<(Host, Host)> {
        info!(?near, ?far, outward, inward, "partition");
        let mut pairs = Vec::new();
        for near in near.iter().copied().map(Host::Server) {
            for far in far.iter().copied().map(Host::Server) {
                pairs.extend(outward.then_some((near, far)));
                pairs.extend(inward.then_some((far, near)));
            }
        }
        self.env.network.cuts.extend(&pairs);
        pairs
    }

    pub fn schedule_fault(&mut self, outage: Duration, fault: Fault) {
        self.env.clock.schedule(outage, Event::Fault(fault));
    }
}
