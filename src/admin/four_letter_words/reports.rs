//! The four-letter words that report on the server as a whole.

use crate::admin::metrics::mntr::{Entries, MntrValue};
use crate::admin::{Admin, VERSION, info};
use crate::config::PeerAddress;
use crate::server::status::{Mode, Sizes, Status};

pub fn srvr(status: &Status, clients: &str) -> String {
    let warning = match status.mode() {
        Some(Mode::ReadOnly) => "READ-ONLY mode; serving only read-only clients\n",
        _ => "",
    };
    let sizes = status.ensemble().and_then(|it| it.proposal_sizes);
    let proposals = match (status.mode(), sizes) {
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

pub fn mntr(entries: Entries) -> String {
    let line = |(key, value)| match value {
        MntrValue::Text(text) => format!("zk_{key}\t{text}\n"),
        MntrValue::Integer(number) => format!("zk_{key}\t{number}\n"),
        MntrValue::Fraction(number) => format!("zk_{key}\t{number:.4}\n"),
    };
    entries.into_iter().map(line).collect()
}

pub fn dirs(admin: &Admin, _: &Status) -> String {
    let disk = admin.disk();
    let (tree, log) = (disk.tree_bytes, disk.log_bytes);
    // The last two are ClickHouse Keeper's names.
    format!(
        "datadir_size: {tree}\nlogdir_size: {log}\nsnapshot_dir_size: {tree}\nlog_dir_size: {log}\n"
    )
}

pub fn conf(admin: &Admin, status: &Status) -> String {
    let config = admin.monitor.config();
    let clients = &config.clients;
    let (disk, ports) = (admin.disk(), admin.client_ports(status));
    let [tree, log] = admin.directories().map(|it| it.escape_debug().to_string());
    let mut text = format!(
        "clientPort={}\nsecureClientPort={}\ndataDir={tree}\ndataDirSize={}\ndataLogDir={log}\n\
         dataLogSize={}\ntickTime={}\nmaxClientCnxns={}\nminSessionTimeout={}\n\
         maxSessionTimeout={}\nclientPortListenBacklog={}\nserverId={}\n",
        info::port_of(ports.plain),
        info::port_of(ports.secure),
        disk.tree_bytes,
        disk.log_bytes,
        config.tick.as_millis(),
        clients.max_connections_per_address.unwrap_or(0),
        clients.min_session_timeout_ms,
        clients.max_session_timeout_ms,
        clients.listen_backlog.map_or(-1, i64::from),
        info::server_id(status),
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
