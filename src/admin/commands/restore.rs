//! Replaces a standalone server's data with an uploaded snapshot.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::StatusCode;
use http_body_util::BodyExt;
use jute::Zxid;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::block_in_place;
use tokio::time::timeout;
use tracing::{info, warn};

use super::access;
use super::invocation::Invocation;
use super::response::{CommandError, CommandResponse};
use crate::admin::{Admin, Cost, RestoreRequest};
use crate::interop::{FuzzySnapshot, verify_snapshot};
use crate::meter::{Count, Span};
use crate::store::files;

const FILE: &str = "ironkeeper-restore.snapshot";

pub async fn run(
    call: Invocation,
    parameters: HashMap<String, String>,
    body: Body,
) -> Result<CommandResponse, CommandError> {
    let allow_fuzzy = parameters.get("allowFuzzy").is_some_and(|it| it == "true");
    let (server, caller) = (call.server.clone(), call.caller);
    let (admin, settings) = (&server.admin, &server.settings);
    let (config, meter, began) = (&admin.config, &admin.monitor.meter, Instant::now());
    if !settings.restores {
        let message = "Restores are off: see admin.restore.enabled";
        return Err(CommandError::unavailable(message));
    }
    if config.ensemble.is_some() {
        let advice = "An ensemble is restored as a whole: stop it, and use `ironkeeper import`";
        return Err(CommandError::new(StatusCode::NOT_IMPLEMENTED, advice));
    }
    authorize(&call).await?;
    // A restore that a backup turns away does not count as a recent one.
    let begin = |idle| Some((idle, server.restores.begin(settings.snapshot_interval)?));
    let Some(_permits) = server.snapshots.lock_if_due(Duration::ZERO).and_then(begin) else {
        meter.count(Count::RestoresLimited);
        let message = "A restore is too recent, or a backup is under way";
        return Err(CommandError::new(StatusCode::TOO_MANY_REQUESTS, message));
    };
    let snapshot = config.storage.data_dir.join(FILE);
    let failure = |cause: anyhow::Error| {
        meter.count(Count::RestoreErrors);
        match cause.downcast_ref::<FuzzySnapshot>() {
            Some(advice) => CommandError::new(StatusCode::BAD_REQUEST, advice.to_string()),
            None => cause.into(),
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
        let restored = replace(admin, snapshot.clone(), allow_fuzzy).await;
        restored.map_err(failure)
    };
    let restored = restoring.await;
    files::remove(&snapshot)?;
    let zxid = restored?;
    let mut is_listening = admin.monitor.is_listening.subscribe();
    is_listening.wait_for(|it| *it).await?;
    meter.time(Span::Restore, began.elapsed());
    info!(%zxid, "restored");
    Ok(CommandResponse::from(json!({"last_zxid": zxid.0})))
}

async fn authorize(call: &Invocation) -> Result<(), CommandError> {
    if access::passes_every_acl(call) {
        return Ok(());
    }
    call.await_flush().await?;
    let (admin, call) = (call.server.admin.clone(), call.clone());
    let check = move |_: &Admin| access::check_tree(&call, &*call.tree.storage().snapshot());
    admin.run_blocking(Cost::Listing, check).await
}

async fn replace(admin: &Admin, snapshot: PathBuf, allow_fuzzy: bool) -> anyhow::Result<Zxid> {
    let (outcome, restored) = oneshot::channel();
    let request = RestoreRequest {
        snapshot,
        allow_fuzzy,
        outcome,
    };
    admin.restore_requests.send(request).await?;
    restored.await?
}

async fn receive(mut body: Body, path: &Path, idle_timeout: Duration) -> anyhow::Result<()> {
    let mut file = File::create(path)?;
    while let Some(frame) = timeout(idle_timeout, body.frame()).await? {
        if let Ok(bytes) = frame?.into_data() {
            block_in_place(|| file.write_all(&bytes))?;
        }
    }
    Ok(())
}
