//! One request for a command that needs credentials.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use tokio::task::spawn_blocking;

use super::{AdminServer, Purpose, Refusal};
use crate::admin::NOT_SERVING;
use crate::tree::{Credentials, Tree};

const STORE_POLL: Duration = Duration::from_millis(10);
const STORE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Call {
    pub server: Arc<AdminServer>,
    pub tree: Arc<Tree>,
    pub purpose: Purpose,
    pub caller: IpAddr,
    pub credentials: Credentials,
}

impl Call {
    /// Waits until storage has every write that this server has acknowledged so far.
    pub async fn await_storage(&self) -> Result<(), Refusal> {
        let (generation, began) = (self.tree.request_flush(), Instant::now());
        loop {
            let tree = self.tree.clone();
            let is_stored = spawn_blocking(move || tree.has_flushed(generation)).await;
            if is_stored
                .map_err(Refusal::failure)?
                .map_err(Refusal::failure)?
            {
                return Ok(());
            }
            // A restore cannot replace the tree while this call holds it.
            if self.server.admin.monitor.tree().is_none() {
                return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, NOT_SERVING));
            }
            if began.elapsed() > STORE_PATIENCE {
                return Err(Refusal::failure("the tree was not stored in time"));
            }
            tokio::time::sleep(STORE_POLL).await;
        }
    }
}
