//! Replaces a standalone server's data with an uploaded snapshot.

use std::collections::HashMap;
use std::fs::File;
use std::future::poll_fn;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use jute::Zxid;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::block_in_place;
use tokio::time::timeout;
use tracing::{info, warn};

use super::{Answer, Call, Refusal, access};
use crate::admin::{Admin, Effort};
use crate::interop::{FuzzySnapshot, verify_snapshot};
use crate::meter::{Count, Span};
use crate::store::files;

const FILE: &str = "ironkeeper-restore.snapshot";

/// Asks for the server to be stopped, restored and started again.
pub struct Restoration {
    pub snapshot: PathBuf,
    pub allow_fuzzy: bool,
    /// Takes the zxid that the server starts from.
    pub outcome: oneshot::Sender<anyhow::Result<Zxid>>,
}

pub async fn run(
    call: Call,
    parameters: HashMap<String, String>,
    body: Body,
) -> Result<Answer, Refusal> {
    let allow_fuzzy = parameters.get("allowFuzzy").is_some_and(|it| it == "true");
    let (server, caller) = (call.server.clone(), call.caller);
    let (admin, settings) = (&server.admin, &server.settings);
    let (config, meter, began) = (&admin.config, &admin.monitor.meter, Instant::now());
    if !settings.restores {
        let message = "Restores are off: see admin.restore.enabled";
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    if config.ensemble.is_some() {
        let advice = "An ensemble is restored as a whole: stop it, and use `ironkeeper import`";
        return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, advice));
    }
    authorize(&call).await?;
    let turn = server.restores.take(settings.snapshot_interval);
    let Some(_turns) = turn.zip(server.snapshots.hold()) else {
        meter.count(Count::RestoresLimited);
        let message = "A restore is too recent, or a backup is under way";
        return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, message));
    };
    let snapshot = config.storage.data_dir.join(FILE);
    let failure = |cause: anyhow::Error| {
        meter.count(Count::RestoreErrors);
        match cause.downcast_ref::<FuzzySnapshot>() {
            Some(advice) => Refusal::new(StatusCode::BAD_REQUEST, advice.to_string()),
            None => Refusal::failure(cause),
        }
    };
    let restoring = async {
        let received = receive(body, &snapshot, settings.idle_timeout).await;
        received.map_err(failure)?;
        let verified = block_in_place(|| verify_snapshot(&snapshot, &config.rules));
        verified.map_err(|cause| failure(cause.into()))?;
        // An upload lasts as long as its sender likes, and ACLs may have changed meanwhile.
        authorize(&call).await?;
        // The tree is replaced only once nobody holds it.
        drop(call);
        warn!(%caller, "restoring from a snapshot");
        replace(admin, snapshot.clone(), allow_fuzzy)
            .await
            .map_err(failure)
    };
    let restored = restoring.await;
    files::remove(&snapshot).map_err(Refusal::failure)?;
    let zxid = restored?;
    let mut is_listening = admin.monitor.is_listening.subscribe();
    is_listening
        .wait_for(|it| *it)
        .await
        .map_err(Refusal::failure)?;
    meter.time(Span::Restore, began.elapsed());
    info!(%zxid, "restored");
    Ok(Answer::from(json!({"last_zxid": zxid.0})))
}

async fn authorize(call: &Call) -> Result<(), Refusal> {
    if access::passes_every_acl(call) {
        return Ok(());
    }
    call.await_storage().await?;
    let (admin, call) = (call.server.admin.clone(), call.clone());
    let check = move |_: &Admin| access::check_tree(&call, &*call.tree.storage().snapshot());
    admin.work(Effort::Listing, check).await
}

async fn replace(admin: &Admin, snapshot: PathBuf, allow_fuzzy: bool) -> anyhow::Result<Zxid> {
    let (outcome, restored) = oneshot::channel();
    let restoration = Restoration {
        snapshot,
        allow_fuzzy,
        outcome,
    };
    admin.restorations.send(restoration).await?;
    restored.await?
}

async fn receive(mut body: Body, path: &Path, patience: std::time::Duration) -> anyhow::Result<()> {
    let mut file = File::create(path)?;
    while let Some(frame) =
        timeout(patience, poll_fn(|cx| Pin::new(&mut body).poll_frame(cx))).await?
    {
        if let Ok(bytes) = frame?.into_data() {
            block_in_place(|| file.write_all(&bytes))?;
        }
    }
    Ok(())
}
