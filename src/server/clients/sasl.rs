//! A client's SASL requests. The connection answers them, since a step may block.

use jute::SessionId;
use tokio::sync::Semaphore;
use tracing::warn;

use crate::auth::sasl::{ClientSasl, Exchange, SaslStep};
use crate::session::SaslReply;

/// Clients' steps take only a few of the blocking threads, which peers and DNS need too.
static STEPS: Semaphore = Semaphore::const_new(4);

/// A request after the end of an exchange begins another.
pub async fn answer(
    sasl: Option<&ClientSasl>,
    running: &mut Option<Exchange>,
    session: SessionId,
    token: Vec<u8>,
) -> SaslReply {
    let Some(sasl) = sasl else {
        return SaslReply::Token(None);
    };
    let _permit = STEPS.acquire().await;
    let exchange = running.take().unwrap_or_else(|| sasl.begin());
    let reply = exchange.step(token).await.and_then(|step| match step {
        SaslStep::Send(token) => {
            *running = Some(exchange);
            Ok(SaslReply::Token(Some(token)))
        }
        SaslStep::Done(last, proof) => Ok(SaslReply::Authenticated(last, sasl.id_of(proof)?)),
    });
    reply.unwrap_or_else(|cause| {
        warn!(%session, "a client has failed SASL: {}", format!("{cause:#}").escape_debug());
        SaslReply::Failed
    })
}
