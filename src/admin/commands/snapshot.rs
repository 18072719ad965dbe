//! A live backup. It is read from one RocksDB snapshot, so it is exact and no write waits for it.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderValue, StatusCode};
use jute::Zxid;
use tokio::io::DuplexStream;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, SyncIoBridge};
use tracing::{info, warn};

use super::{Answer, Call, Refusal, access};
use crate::admin::Effort;
use crate::interop::write_snapshot;
use crate::meter::{Count, Span};
use crate::store::files;
use crate::tree::{self, Records};

/// In `dataDir`, for `streaming=false`. Each replaces the one before.
const FILE: &str = "ironkeeper-backup.snapshot";
const CHUNK_BYTES: usize = 256 << 10;

/// When the last one began. It is held while one is under way.
#[derive(Default)]
pub struct Turns(Arc<Mutex<Option<Instant>>>);

type Turn = OwnedMutexGuard<Option<Instant>>;

impl Turns {
    pub fn hold(&self) -> Option<Turn> {
        self.0.clone().try_lock_owned().ok()
    }

    fn hold_if_due(&self, interval: Duration) -> Option<Turn> {
        let turn = self.hold();
        turn.filter(|last| last.is_none_or(|last| last.elapsed() >= interval))
    }

    pub fn take(&self, interval: Duration) -> Option<Turn> {
        let mut turn = self.hold_if_due(interval)?;
        *turn = Some(Instant::now());
        Some(turn)
    }
}

/// Takes the snapshot's zxid and length, or the reason why the caller gets none.
type Announcement = oneshot::Sender<Result<(Zxid, u64), Refusal>>;

pub async fn run(call: Call, parameters: &HashMap<String, String>) -> Result<Answer, Refusal> {
    if !call.server.settings.snapshots {
        let message = "Snapshots are off: see admin.snapshot.enabled";
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    // The limit covers the flush too.
    let is_due = (call.server.snapshots)
        .hold_if_due(call.server.settings.snapshot_interval)
        .is_some();
    if !is_due {
        return Err(too_soon(&call));
    }
    call.await_storage().await?;

    let streaming = parameters.get("streaming");
    let is_streaming = streaming.is_none_or(|value| value.eq_ignore_ascii_case("true"));
    let (sink, source) = is_streaming.then(|| tokio::io::duplex(CHUNK_BYTES)).unzip();
    let (announcement, announced) = oneshot::channel();
    let checking = call.server.admin.turn(Effort::Listing).await;
    let writing = spawn_blocking(move || {
        let records = call.tree.storage().snapshot();
        let admitted = admit(&call, &*records);
        drop(checking);
        match admitted {
            Ok(_turn) => write_and_log(&call, &*records, announcement, sink),
            Err(refusal) => drop(announcement.send(Err(refusal))),
        }
    });
    let announced = announced.await;
    let (zxid, bytes) = announced.map_err(|_| Refusal::failure("there is no snapshot"))??;

    let mut answer = Answer::default();
    let zxid = HeaderValue::try_from(zxid.to_string()).map_err(Refusal::failure)?;
    answer.headers.insert("last_zxid", zxid);
    answer.headers.insert("snapshot_size", bytes.into());
    match source {
        Some(source) => {
            // With this, a client notices a download that breaks off.
            answer.headers.insert(CONTENT_LENGTH, bytes.into());
            let chunks = ReaderStream::with_capacity(source, CHUNK_BYTES);
            answer.stream = Some(Body::from_stream(chunks));
        }
        None => writing.await.map_err(Refusal::failure)?,
    }
    Ok(answer)
}

/// The check comes first, so that a refused caller does not use up the rate limit.
fn admit(call: &Call, records: &dyn Records) -> Result<Turn, Refusal> {
    access::check_tree(call, records)?;
    let turn = (call.server.snapshots).take(call.server.settings.snapshot_interval);
    turn.ok_or_else(|| too_soon(call))
}

fn too_soon(call: &Call) -> Refusal {
    call.server.admin.monitor.meter.count(Count::BackupsLimited);
    let message = "A snapshot is under way or too recent: see admin.rateLimiterIntervalInMS";
    Refusal::new(StatusCode::TOO_MANY_REQUESTS, message)
}

fn write_and_log(
    call: &Call,
    records: &dyn Records,
    announcement: Announcement,
    sink: Option<DuplexStream>,
) {
    let (caller, meter, began) = (
        call.caller,
        &call.server.admin.monitor.meter,
        Instant::now(),
    );
    let written = write(call, records, announcement, sink);
    meter.add(Count::BackupErrors, written.is_err().into());
    meter.time(Span::Backup, began.elapsed());
    match written {
        Ok(zxid) => info!(%caller, %zxid, "took a snapshot"),
        Err(cause) => warn!(%caller, "a snapshot was not finished: {cause:#}"),
    }
}

fn write(
    call: &Call,
    records: &dyn Records,
    announcement: Announcement,
    sink: Option<DuplexStream>,
) -> anyhow::Result<Zxid> {
    let config = &call.server.admin.config;
    let zxid = tree::stored_zxid(records)?;
    let write_to = |out: &mut dyn Write| write_snapshot(records, &config.rules, out);
    let measure = |out: &mut dyn Write| {
        let mut meter = Meter(out, 0, &announcement);
        write_to(&mut meter).map(|()| meter.1)
    };
    // The length goes into a header, so a streamed snapshot is read twice.
    let bytes = match sink {
        Some(_) => measure(&mut io::sink())?,
        None => files::replace_with(&config.storage.data_dir.join(FILE), |file| measure(file))?,
    };
    if let (Ok(()), Some(sink)) = (announcement.send(Ok((zxid, bytes))), sink) {
        write_to(&mut BufWriter::with_capacity(
            CHUNK_BYTES,
            SyncIoBridge::new(sink),
        ))?;
    }
    Ok(zxid)
}

/// Counts bytes for as long as somebody waits for the count.
struct Meter<'a>(&'a mut dyn Write, u64, &'a Announcement);

impl Write for Meter<'_> {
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
