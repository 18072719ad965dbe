//! A live backup. It is read from one RocksDB snapshot, so it is exact and no write waits for it.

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

use super::{Answer, Call, Refusal};
use crate::interop::write_snapshot;
use crate::meter::{Count, Span};
use crate::store::files;
use crate::tree;

/// In `dataDir`, for `streaming=false`. Each replaces the one before.
const FILE: &str = "ironkeeper-backup.snapshot";
const CHUNK_BYTES: usize = 256 << 10;
const STORE_POLL: Duration = Duration::from_millis(10);
const STORE_PATIENCE: Duration = Duration::from_secs(60);

/// When the last one began. It is held while one is under way.
#[derive(Default)]
pub struct Turns(Arc<Mutex<Option<Instant>>>);

impl Turns {
    pub fn hold(&self) -> Option<OwnedMutexGuard<Option<Instant>>> {
        self.0.clone().try_lock_owned().ok()
    }

    pub fn take(&self, interval: Duration) -> Option<OwnedMutexGuard<Option<Instant>>> {
        let mut turn = self
            .hold()
            .filter(|last| last.is_none_or(|last| last.elapsed() >= interval))?;
        *turn = Some(Instant::now());
        Some(turn)
    }
}

/// Takes the snapshot's zxid and length.
type Announcement = oneshot::Sender<(Zxid, u64)>;

pub async fn run(call: Call) -> Result<Answer, Refusal> {
    let settings = &call.server.settings;
    if !settings.snapshots {
        let message = "Snapshots are off: see admin.snapshot.enabled";
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    let Some(turn) = call.server.snapshots.take(settings.snapshot_interval) else {
        call.server.admin.monitor.meter.count(Count::BackupsLimited);
        let message = "A snapshot is under way or too recent: see admin.rateLimiterIntervalInMS";
        return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, message));
    };
    await_storage(&call).await?;

    let streaming = call.parameters.get("streaming");
    let is_streaming = streaming.is_none_or(|value| value.eq_ignore_ascii_case("true"));
    let (sink, source) = is_streaming.then(|| tokio::io::duplex(CHUNK_BYTES)).unzip();
    let (announcement, announced) = oneshot::channel();
    let writing = spawn_blocking(move || {
        let (caller, meter, began) = (
            call.caller,
            &call.server.admin.monitor.meter,
            Instant::now(),
        );
        let written = write(&call, announcement, sink);
        meter.add(Count::BackupErrors, written.is_err().into());
        meter.time(Span::Backup, began.elapsed());
        match written {
            Ok(zxid) => info!(%caller, %zxid, "took a snapshot"),
            Err(cause) => warn!(%caller, "a snapshot was not finished: {cause:#}"),
        }
        drop(turn);
    });
    let announced = announced.await;
    let (zxid, bytes) = announced.map_err(|_| Refusal::failure("there is no snapshot"))?;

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

/// Waits until storage has every write that this server has acknowledged so far.
async fn await_storage(call: &Call) -> Result<(), Refusal> {
    let (generation, began) = (call.tree.store_soon(), Instant::now());
    loop {
        let tree = call.tree.clone();
        let is_stored = spawn_blocking(move || tree.has_stored(generation)).await;
        if is_stored
            .map_err(Refusal::failure)?
            .map_err(Refusal::failure)?
        {
            return Ok(());
        }
        if began.elapsed() > STORE_PATIENCE {
            return Err(Refusal::failure("the tree was not stored in time"));
        }
        tokio::time::sleep(STORE_POLL).await;
    }
}

fn write(
    call: &Call,
    announcement: Announcement,
    sink: Option<DuplexStream>,
) -> anyhow::Result<Zxid> {
    let config = &call.server.admin.config;
    let records = call.tree.storage().snapshot();
    let zxid = tree::stored_zxid(&*records)?;
    let write_to = |out: &mut dyn Write| write_snapshot(&*records, &config.rules, out);
    let measure = |out: &mut dyn Write| {
        let mut meter = Meter(out, 0, &announcement);
        write_to(&mut meter).map(|()| meter.1)
    };
    // The length goes into a header, so a streamed snapshot is read twice.
    let bytes = match sink {
        Some(_) => measure(&mut io::sink())?,
        None => files::replace_with(&config.storage.data_dir.join(FILE), |file| measure(file))?,
    };
    if let (Ok(()), Some(sink)) = (announcement.send((zxid, bytes)), sink) {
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
