//! Faults that change what is on a server's disk: it is wiped, swapped or made to diverge.

use std::time::Duration;

use jute::{EnsembleId, Features, ServerId};
use tracing::info;

use super::clock::Fault;
use super::coverage::CoverageMark;
use super::params::{READ_ONLY, RECONFIG};
use super::world::World;

impl World {
    /// No protocol survives the loss of a quorum's data, so one disk is wrong at a time.
    fn may_damage(&self, id: ServerId) -> bool {
        let mut servers = self.servers.values();
        let are_sound = servers.all(|it| !it.disk.is_blank && it.unmounted.is_none());
        let membership = &self.env.ledger.latest().membership;
        are_sound
            && !self.env.has_diverged
            && membership.is_quorum(|other| other != id)
            && !self.env.params.has(RECONFIG)
    }

    pub fn damage_disk_if_safe(&mut self, id: ServerId, outage: Duration) {
        if !self.may_damage(id) {
            return;
        }
        // Until then a foreign disk cannot be told from a member's, and would serve reads.
        let mut records = self.servers.values().map(|it| &it.disk.record);
        let can_tell = !self.env.params.has(READ_ONLY)
            && records
                .all(|it| it.identity.is_confirmed && it.member(id).features.has(Features::RECORD));
        match self.env.rng.below(4) {
            0 if can_tell => {
                let (ensemble, epoch) = self.env.rng.pick(&[(7, 1), (7, 1000), (0, 1000)]);
                self.swap(id.0, EnsembleId(ensemble), epoch);
                self.schedule_fault(outage + Duration::from_secs(3), Fault::Remount(id));
            }
            1 => self.diverge(id.0),
            2 if !self.env.params.is_mild => {
                let others = self.env.params.ids().filter(|it| *it != id);
                let (lagging, lag) = (self.env.rng.any(others).unwrap(), 8 * self.env.params.tick);
                self.crash_for(lagging, lag, false);
                self.schedule_fault(lag, Fault::WipeBeside(id, lagging, outage + lag));
            }
            _ => self.wipe(id.0),
        }
        self.schedule_fault(outage, Fault::Start(id));
    }

    pub fn wipe_beside(&mut self, id: ServerId, lagging: ServerId, outage: Duration) {
        if !self.may_damage(id) {
            return;
        }
        self.wipe(id.0);
        self.start(&[id.0]);
        let ids = self.env.params.ids();
        for other in ids.filter(|it| ![id, lagging].contains(it)) {
            self.crash_for(other, outage, false);
        }
    }

    pub fn wipe(&mut self, id: i64) {
        info!(id, "wiped");
        self.env.cover(CoverageMark::Wiped);
        let server = self.servers.get_mut(&ServerId(id)).unwrap();
        let old = server.replace_disk(&mut self.env);
        server.lost.push(old.last());
    }

    /// Gives the server another ensemble's volume, which may have no id.
    pub fn swap(&mut self, id: i64, ensemble: EnsembleId, epoch: i32) {
        info!(id, %ensemble, epoch, "its volume is swapped");
        self.env.cover(CoverageMark::Swapped);
        let server = self.servers.get_mut(&ServerId(id)).unwrap();
        server.unmounted = Some(server.replace_disk(&mut self.env));
        server.disk.make_foreign(ensemble, epoch, &server.config);
    }

    /// Gives the server its own volume back, if that was swapped. The server is then down.
    pub fn remount(&mut self, id: i64) {
        let server = self.servers.get_mut(&ServerId(id)).unwrap();
        if let Some(own) = server.unmounted.take() {
            server.crash(&mut self.env, 0, false);
            server.disk = own;
        }
    }

    pub fn diverge(&mut self, id: i64) {
        info!(id, "its tree diverges");
        self.env.has_diverged = true;
        let server = self.servers.get_mut(&ServerId(id)).unwrap();
        server.crash(&mut self.env, 0, false);
        server.disk.alter_tree(&server.config);
    }
}
