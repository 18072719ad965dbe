//! The client port: accepting connections within their limits.

use std::net::SocketAddr;
use std::sync::Arc;

use jute::ServerId;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tracing::{debug, warn};

use super::connection::{self, Context};
use super::listener::{self, Port};

use crate::zab::Memberships;

/// The kernel takes no more than this beyond what is on its way. Otherwise it would hold megabytes
/// for each client, and hide for seconds that a slow one is reading.
const MAX_UNSENT_BYTES: u32 = 128 << 10;

/// Ends only if the port cannot be had. A reconfiguration may move it.
pub async fn serve(
    context: Context,
    id: ServerId,
    directory: watch::Receiver<Memberships>,
) -> anyhow::Result<()> {
    let limits = &context.limits;
    let port = Port {
        purpose: "clients",
        backlog: limits.listen_backlog,
        keep_alive: limits.tcp_keep_alive,
        attempts: Some(1),
        is_open: Some(context.monitor.is_listening.clone()),
    };
    let configured = vec![(limits.host.clone(), limits.port)];
    let listed = move |memberships: &Memberships| {
        let address = memberships.active.members.get(&id)?.client.as_ref()?;
        Some(vec![(
            address.specific_host().map(str::to_owned),
            address.port,
        )])
    };
    let context = Arc::new(context);
    listener::follow(port, configured, directory, listed, move |stream, peer| {
        admit(&context, stream, peer)
    })
    .await
}

fn admit(context: &Arc<Context>, stream: TcpStream, peer: SocketAddr) {
    let line = match context.monitor.lines.take(peer, &context.limits) {
        Ok(line) => line,
        Err(setting) => return warn!(%peer, "refusing a connection, because of {setting}"),
    };
    if let Err(cause) = SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES) {
        return debug!(%peer, "a connection broke at once: {cause}");
    }
    let context = context.clone();
    tokio::spawn(async move {
        if let Err(cause) = connection::serve(stream, &line, &context).await {
            debug!(%peer, "a connection ended: {cause}");
        }
    });
}
