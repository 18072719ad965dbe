//! Accepts client connections within their limits, and runs their TLS handshakes.

use std::net::SocketAddr;
use std::sync::Arc;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tracing::{debug, warn};

use super::socket::{self, ClientContext};
use crate::auth::tls::{Chain, Stream};
use crate::config::{ClientPort, ClientPorts, EnsembleConfig, IpVersions};
use crate::meter::Count;
use crate::server::listener::{self, Port};
use crate::zab::Memberships;

/// The kernel takes no more than this beyond what is on its way. Otherwise it would hold megabytes
/// for each client, and hide for seconds that a slow one is reading.
const MAX_UNSENT_BYTES: u32 = 128 << 10;

/// Ends only if a port cannot be had. A reconfiguration may move, open or close either.
pub async fn serve(
    context: ClientContext,
    ip_versions: IpVersions,
    ensemble: Option<EnsembleConfig>,
    memberships: watch::Receiver<Memberships>,
) -> anyhow::Result<()> {
    let (config, context) = (context.monitor.config(), Arc::new(context));
    let follow = |purpose, kind: ClientPort| {
        let (limits, ensemble) = (&config.clients, &ensemble);
        let is_secure = kind == ClientPort::Secure;
        let lacks_tls = is_secure && context.security.client_tls.is_none();
        let port = Port {
            purpose,
            ip_versions,
            advice: "check the client port's settings, and that no other server runs with them",
            backlog: limits.listen_backlog,
            keep_alive: limits.tcp_keep_alive,
            attempts: Some(1),
            is_open: Some(context.monitor.is_listening.clone()),
        };
        let bindable = move |ports: ClientPorts| {
            let address = ports.get(kind).map(|it| (it.listen_host().into(), it.port));
            if address.is_some() && lacks_tls {
                warn!(
                    "this server's line now has a secure client port, which opens only after a restart. \
                     That restart needs ssl.keyStore.location"
                );
                return Vec::new();
            }
            Vec::from_iter(address)
        };
        let listed =
            move |it: &Memberships| ensemble.as_ref()?.client_ports(&it.active).map(bindable);
        let context = context.clone();
        listener::follow(
            port,
            bindable(limits.ports()),
            memberships.clone(),
            listed,
            move |stream, peer| admit(&context, stream, peer, is_secure),
        )
    };
    tokio::select! {
        biased;
        ended = follow("clients with TLS", ClientPort::Secure) => ended,
        ended = follow("clients", ClientPort::Plain) => ended,
    }
}

fn admit(context: &Arc<ClientContext>, stream: TcpStream, peer: SocketAddr, is_secure: bool) {
    let (connections, meter) = (&context.monitor.connections, &context.monitor.meter);
    if connections.is_banned(peer) {
        meter.count(Count::ConnectionsRefused);
        let refusal = format_args!("refusing a connection from {}, which is banned", peer.ip());
        return context.monitor.warn_of_client(refusal);
    }
    let stats = match connections.register(peer, is_secure, &context.monitor.config().clients) {
        Ok(stats) => stats,
        Err(setting) => {
            meter.count(Count::ConnectionsRefused);
            return warn!(%peer, "refusing a connection, because of {setting}");
        }
    };
    if let Err(cause) = SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES) {
        return debug!(%peer, "a connection broke at once: {cause}");
    }
    let context = context.clone();
    tokio::spawn(async move {
        // The box keeps the handshake's state out of every connection's task.
        let stream = match Box::pin(accept_tls(&context, stream, peer, is_secure)).await {
            Ok(stream) => stream,
            Err(cause) => return warn!(%peer, "refusing a connection: {cause:#}"),
        };
        let subject = Chain::of(&stream).subject();
        if let Err(cause) = socket::serve(stream, subject, &stats, &context).await {
            debug!(%peer, "a connection ended: {cause}");
        }
    });
}

async fn accept_tls(
    context: &ClientContext,
    stream: TcpStream,
    peer: SocketAddr,
    is_secure: bool,
) -> anyhow::Result<Stream> {
    let tls = context.security.client_tls.as_ref();
    let Some(tls) = tls.filter(|it| is_secure || it.config.is_unified) else {
        return Ok(Stream::Left(stream));
    };
    let meter = &context.monitor.meter;
    let Ok(_permit) = context.tls_handshakes.try_acquire() else {
        meter.count(Count::TlsRefused);
        anyhow::bail!("too many are in a handshake (netty.server.outstandingHandshake.limit)");
    };
    let accepted = tls.accept(stream, !is_secure).await;
    match &accepted {
        Err(_) => meter.count(Count::TlsFailures),
        Ok(Stream::Left(_)) if !is_secure && peer.ip().is_loopback() => {
            meter.count(Count::PlainLocal)
        }
        Ok(Stream::Left(_)) if !is_secure => meter.count(Count::PlainRemote),
        Ok(_) => {}
    }
    accepted
}
