//! ZooKeeper 3.10's `shed_connections`, which sends a share of the clients to other servers.

use axum::body::{Body, to_bytes};
use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::invocation::Invocation;
use super::response::{CommandError, CommandResponse};
use crate::admin::{Admin, Cost};

const MAX_BODY_BYTES: usize = 64 << 10;

pub async fn run(call: Invocation, body: Body) -> Result<CommandResponse, CommandError> {
    let (admin, idle_timeout) = (call.server.admin.clone(), call.server.settings.idle_timeout);
    let reading = timeout(idle_timeout, to_bytes(body, MAX_BODY_BYTES));
    let body = reading.await.ok().and_then(Result::ok);
    let body = body.ok_or("The request body is too long or incomplete".into());
    let percentage = body.and_then(|it| percentage(&it));
    let percentage = percentage.map_err(|it| CommandError::new(StatusCode::BAD_REQUEST, it))?;
    let job = move |admin: &Admin| admin.monitor.connections.shed(percentage);
    let shed = admin.run_blocking(Cost::Listing, job).await;
    tracing::info!(caller = %call.caller, percentage, "shed {shed} connections");
    Ok(json!({"connections_shed": shed, "percentage_requested": percentage}).into())
}

/// As in Java, the number may be in quotes, and a fraction is cut off.
fn percentage(body: &[u8]) -> Result<u32, String> {
    let request: Value =
        serde_json::from_slice(body).map_err(|it| format!("Invalid JSON: {it}"))?;
    let given = request.get("percentage");
    let given = given.ok_or("Missing required field: percentage")?;
    let quoted = || given.as_str()?.trim().parse().ok();
    let number = given.as_f64().or_else(quoted);
    let number = number.filter(|it| (0.0..=100.0).contains(it));
    Ok(number.ok_or("Percentage must be between 0 and 100")? as u32)
}
