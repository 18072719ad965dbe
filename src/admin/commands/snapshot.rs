//! A live backup, read from one RocksDB snapshot, so that it is exact and no write waits for it.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::time::Instant;

use anyhow::Context;
use axum::body::Body;
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderValue, StatusCode};
use jute::Zxid;
use tokio::io::DuplexStream;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, SyncIoBridge};
use tracing::{info, warn};

use super::access;
use super::invocation::{Invocation, RatePermit};
use super::response::{CommandError, CommandResponse};
use crate::admin::Cost;
use crate::interop::write_snapshot;
use crate::meter::{Count, Span};
use crate::store::files;
use crate::tree::{self, Records};

/// In `dataDir`, for `streaming=false`. Each backup replaces the one before.
const FILE: &str = "ironkeeper-backup.snapshot";
const CHUNK_BYTES: usize = 256 << 10;

/// Takes the snapshot's zxid and length, or the reason why the caller gets none.
type SizeSender = oneshot::Sender<Result<(Zxid, u64), CommandError>>;

pub async fn run(
    call: Invocation,
    parameters: &HashMap<String, String>,
) -> Result<CommandResponse, CommandError> {
    if !call.server.settings.snapshots {
        let message = "Snapshots are off: see admin.snapshot.enabled";
        return Err(CommandError::unavailable(message));
    }
    // The limit covers the flush too.
    let interval = call.server.settings.snapshot_interval;
    if call.server.snapshots.lock_if_due(interval).is_none() {
        return Err(too_soon(&call));
    }
    call.await_flush().await?;

    let streaming = parameters.get("streaming");
    let is_streaming = streaming.is_none_or(|value| value.eq_ignore_ascii_case("true"));
    let (sink, source) = is_streaming.then(|| tokio::io::duplex(CHUNK_BYTES)).unzip();
    let (size_sender, size) = oneshot::channel();
    let checking = call.server.admin.permit(Cost::Listing).await;
    let writing = spawn_blocking(move || {
        let records = call.tree.storage().snapshot();
        let admitted = admit(&call, &*records);
        drop(checking);
        match admitted {
            Ok(_permit) => {
                let began = Instant::now();
                let written = write(&call, &*records, size_sender, sink);
                log_outcome(&call, written, began);
            }
            Err(error) => drop(size_sender.send(Err(error))),
        }
    });
    let (zxid, bytes) = size.await.context("there is no snapshot")??;

    let mut response = CommandResponse::default();
    let zxid = HeaderValue::try_from(zxid.to_string())?;
    response.headers.insert("last_zxid", zxid);
    response.headers.insert("snapshot_size", bytes.into());
    match source {
        Some(source) => {
            // By the length, a client notices a download that breaks off.
            response.headers.insert(CONTENT_LENGTH, bytes.into());
            let chunks = ReaderStream::with_capacity(source, CHUNK_BYTES);
            response.stream = Some(Body::from_stream(chunks));
        }
        None => writing.await?,
    }
    Ok(response)
}

/// The check comes first, so that a refused caller does not use up the rate limit.
fn admit(call: &Invocation, records: &dyn Records) -> Result<RatePermit, CommandError> {
    access::check_tree(call, records)?;
    let permit = (call.server.snapshots).begin(call.server.settings.snapshot_interval);
    permit.ok_or_else(|| too_soon(call))
}

fn too_soon(call: &Invocation) -> CommandError {
    call.server.admin.monitor.meter.count(Count::BackupsLimited);
    let message = "A snapshot is under way or too recent: see admin.rateLimiterIntervalInMS";
    CommandError::new(StatusCode::TOO_MANY_REQUESTS, message)
}

fn log_outcome(call: &Invocation, written: anyhow::Result<Zxid>, began: Instant) {
    let (caller, meter) = (call.caller, &call.server.admin.monitor.meter);
    meter.add(Count::BackupErrors, written.is_err().into());
    meter.time(Span::Backup, began.elapsed());
    match written {
        Ok(zxid) => info!(%caller, %zxid, "took a snapshot"),
        Err(cause) => warn!(%caller, "a snapshot was not finished: {cause:#}"),
    }
}

fn write(
    call: &Invocation,
    records: &dyn Records,
    size_sender: SizeSender,
    sink: Option<DuplexStream>,
) -> anyhow::Result<Zxid> {
    let config = &call.server.admin.config;
    let zxid = tree::stored_zxid(records)?;
    let write_to = |out: &mut dyn Write| write_snapshot(records, &config.rules, out);
    let measure = |out: &mut dyn Write| {
        let mut counting = CountingWriter(out, 0, &size_sender);
        write_to(&mut counting).map(|()| counting.1)
    };
    // The length goes into a header, so a streamed snapshot is read twice.
    let bytes = match sink {
        Some(_) => measure(&mut io::sink())?,
        None => files::replace_with(&config.storage.data_dir.join(FILE), |file| measure(file))?,
    };
    if let (Ok(()), Some(sink)) = (size_sender.send(Ok((zxid, bytes))), sink) {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, SyncIoBridge::new(sink));
        write_to(&mut out)?;
    }
    Ok(zxid)
}

/// Counts bytes for as long as somebody waits for the count.
struct CountingWriter<'a>(&'a mut dyn Write, u64, &'a SizeSender);

impl Write for CountingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.2.is_closed() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let count = self.0.write(bytes)?;
        self.1 += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
