//! How every run ends: the faults stop, and the ensemble has to be whole again in good time.

use std::collections::BTreeSet;
use std::time::Duration;

use jute::{CreateMode, ErrorCode, ServerId};
use tracing::info;

use super::users::Request;
use super::world::World;
use ironkeeper::replica::Command;

impl World {
    pub fn recover(&mut self) {
        self.heal();
        // A connection into a black hole lasts until initLimit, and may be waited for twice.
        let params = &self.env.params;
        let bound = 20 * params.tick + 2 * params.sync_limit() + Duration::from_secs(5);
        self.run_until("every member serves", bound, Self::is_whole);
        self.expire_sessions(bound);
        // A reconfiguration may have been on its way.
        self.run_until("every member still serves", bound, Self::is_whole);
        for id in Vec::from_iter(self.members()) {
            self.probe(id, bound);
        }
        self.run_until("the trees are equal", bound, |world| {
            let trees = world.members().map(|id| {
                let replica = &world.servers[&id].process.as_ref().unwrap().replica;
                let summary = replica.service().tree.read().summary;
                let zxid = world.env.ledger.resolve(summary.zxid);
                (zxid, summary.digest, replica.session_count())
            });
            let trees = BTreeSet::from_iter(trees);
            let ledger = &world.env.ledger;
            let expected = (ledger.committed, ledger.latest().sessions.len());
            trees.len() == 1 && trees.iter().all(|it| (it.0, it.2) == expected)
        });
    }

    pub fn heal(&mut self) {
        info!("the faults end");
        self.env.clock.cancel_faults();
        self.env.aimed_fault_odds = None;
        self.env.healthy.clear();
        self.lift_faults();
        for user in &mut self.users {
            user.is_busy = false;
            user.script.clear();
        }
    }

    pub fn lift_faults(&mut self) {
        self.env.network.cuts.clear();
        self.env.network.delays.clear();
        for id in self.env.params.ids() {
            self.remount(id.0);
            self.resume(id.0);
            self.start(&[id.0]);
            self.command(id, Command::UndoDrain);
        }
    }

    fn is_whole(&self) -> bool {
        let mut members = self.members().map(|id| &self.servers[&id]);
        members.all(|it| it.has_quorum() && it.disk.memberships.pending.is_none())
    }

    fn members(&self) -> impl Iterator<Item = ServerId> {
        let filed = self.servers.values().map(|it| &it.disk.memberships.active);
        // The first server's own list has no spare in it.
        let newest = filed.rev().max_by_key(|it| it.version).unwrap();
        newest.members.keys().copied()
    }

    /// The model has checked that ephemeral nodes go with their sessions.
    fn expire_sessions(&mut self, bound: Duration) {
        for user in self.users.iter_mut().step_by(2) {
            user.is_gone = true;
        }
        self.run_for(self.env.params.tick);
        // Each new leader gives every session its whole timeout again.
        let bound = bound + 3 * self.env.params.session_timeout();
        self.run_until("only live clients have sessions", bound, |world| {
            let live = || world.users.iter().filter(|it| !it.is_gone);
            let mut sessions = world.env.ledger.latest().sessions.iter();
            sessions.all(|session| live().any(|it| it.checker.session == *session))
        });
    }

    /// Writes through a server, and reads the whole tree there.
    fn probe(&mut self, id: ServerId, bound: Duration) {
        let (user, limit) = (self.add_user(Some(id)), self.env.clock.now + bound);
        loop {
            let path = format!("/probe-{id}-{}", self.env.clock.now.as_micros());
            let mut script = vec![Request::create(&path, 0, CreateMode::PERSISTENT)];
            script.push(Request::sync());
            let paths = self.env.ledger.latest().nodes.keys();
            for path in paths.filter(|path| &***path != "/zookeeper") {
                script.extend([Request::get(path, false), Request::list(path, false)]);
            }
            let count = script.len();
            (self.users[user].script, self.users[user].replies) = (script.into(), Vec::new());
            let rest = limit - self.env.clock.now;
            self.run_until("a member answers", rest, |it| it.users[user].is_done());
            let replies = &self.users[user].replies;
            if replies.len() == count && replies[0].error == ErrorCode::OK {
                return;
            }
        }
    }
}
