//! The words that tell of the server as a whole.

use std::path::{self, Path};

use crate::admin::measurements::{Reading, mntr_readings};
use crate::admin::{Admin, VERSION, facts};
use crate::config::{ClientAddress, ClientPorts, PeerAddress};
use crate::server::status::{DiskStatus, Mode, Sizes, Status};
use crate::store;

pub fn srvr(status: &Status, clients: &str) -> String {
    let warning = match status.mode() {
        Some(Mode::ReadOnly) => "READ-ONLY mode; serving only read-only clients\n",
        _ => "",
    };
    let proposals = match (
        status.mode(),
        status.ensemble().and_then(|it| it.proposal_sizes),
    ) {
        (Some(Mode::Leader), Some(Sizes { last, min, max })) => {
            format!("Proposal sizes last/min/max: {last}/{min}/{max}\n")
        }
        (Some(Mode::Leader), None) => "Proposal sizes last/min/max: -1/-1/-1\n".into(),
        _ => String::new(),
    };
    let (traffic, latency) = (&status.metrics.traffic, status.metrics.overall_latency());
    format!(
        "Zookeeper version: {VERSION}\n\
         {warning}\
         {clients}\
         Latency min/avg/max: {}/{:.4}/{}\n\
         Received: {}\n\
         Sent: {}\n\
         Connections: {}\n\
         Outstanding: {}\n\
         Zxid: {}\n\
         Mode: {}\n\
         Node count: {}\n\
         {proposals}",
        latency.min / 1000,
        latency.mean() / 1e3,
        latency.max / 1000,
        traffic.received,
        traffic.sent.count,
        status.connections,
        status.outstanding_requests,
        status.zxid,
        status.mode().map_or("", Mode::name),
        status.znodes,
    )
}

pub fn mntr(status: &Status, disk: &DiskStatus) -> String {
    let line = |(key, reading)| match reading {
        Reading::Text(text) => format!("zk_{key}\t{text}\n"),
        Reading::Whole(number) => format!("zk_{key}\t{number}\n"),
        Reading::Fraction(number) => format!("zk_{key}\t{number:.4}\n"),
    };
    mntr_readings(status, disk).into_iter().map(line).collect()
}

pub fn dirs(admin: &Admin, _: &Status) -> String {
    let disk = admin.monitor.disk(&admin.config.storage);
    format!(
        "datadir_size: {}\nlogdir_size: {}\n",
        disk.tree_bytes, disk.log_bytes
    )
}

pub fn conf(admin: &Admin, status: &Status) -> String {
    let (config, clients) = (&admin.config, &admin.config.clients);
    let disk = admin.monitor.disk(&config.storage);
    let [tree, log] = admin.directories().map(|it| it.escape_debug().to_string());
    let mut text = format!(
        "clientPort={}\nsecureClientPort={}\ndataDir={tree}\ndataDirSize={}\ndataLogDir={log}\n\
         dataLogSize={}\ntickTime={}\nmaxClientCnxns={}\nminSessionTimeout={}\n\
         maxSessionTimeout={}\nclientPortListenBacklog={}\nserverId={}\n",
        admin.client_port(status),
        port_of(admin.client_ports(status).secure.as_ref()),
        disk.tree_bytes,
        disk.log_bytes,
        config.tick.as_millis(),
        clients.max_connections_per_address.unwrap_or(0),
        clients.min_session_timeout_ms,
        clients.max_session_timeout_ms,
        clients.listen_backlog.map_or(-1, i64::from),
        facts::server_id(status),
    );
    if let Some((ensemble, membership)) = config.ensemble.as_ref().zip(status.membership.as_ref()) {
        let id = ensemble.id;
        // A server that has been removed still listens where it did.
        let own = membership.members.get(&id).unwrap_or(&ensemble.own);
        let ports = |port: fn(&PeerAddress) -> u16| {
            Vec::from_iter(own.peers.iter().map(|it| port(it).to_string())).join("|")
        };
        text += &format!(
            "initLimit={}\nsyncLimit={}\nelectionAlg=3\nelectionPort={}\nquorumPort={}\n\
             peerType={}\nmembership: \n{membership}",
            ensemble.init_limit.as_millis() / config.tick.as_millis(),
            ensemble.sync_limit.as_millis() / config.tick.as_millis(),
            ports(|it| it.election_port),
            ports(|it| it.quorum_port),
            u8::from(own.observer),
        );
    }
    text
}

impl Admin {
    /// Of the tree and of the log.
    pub(in crate::admin) fn directories(&self) -> [String; 2] {
        let shown = |parent: &Path, name| {
            let parent = path::absolute(parent).unwrap_or(parent.into());
            parent.join(name).to_string_lossy().into_owned()
        };
        let storage = &self.config.storage;
        [
            shown(&storage.data_dir, store::TREES),
            shown(&storage.data_log_dir, store::LOG),
        ]
    }

    /// A reconfiguration may have moved them.
    pub(in crate::admin) fn client_ports(&self, status: &Status) -> ClientPorts {
        let listed = self
            .config
            .ensemble
            .as_ref()
            .zip(status.membership.as_ref());
        let listed = listed.and_then(|(ensemble, membership)| ensemble.client_ports(membership));
        listed.unwrap_or_else(|| self.config.clients.ports())
    }

    pub(in crate::admin) fn client_port(&self, status: &Status) -> i32 {
        port_of(self.client_ports(status).plain.as_ref())
    }
}

fn port_of(address: Option<&ClientAddress>) -> i32 {
    address.map_or(-1, |it| it.port.into())
}
