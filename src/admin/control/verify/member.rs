//! One member's part in a `verify`. Each call is answered within a second, so a member that hangs
//! is told from one that has much to read.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jute::Zxid;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::admin::current_tree::{StaleTree, await_flush, await_sync};
use crate::admin::verify_steps::{LEASE, Reply, Step};
use crate::server::status::Damage;
use crate::server::{FileCheck, Monitor, at_low_priority};
use crate::tree::{self, BucketSums, ConsistencyCheck, Storage, StorageError};

/// Each has a table of sums, and a thread while it reads.
const MAX_RUNS: usize = 4;
const REPLY_WAIT: Duration = Duration::from_millis(500);
/// Whether to go on is asked whenever this much has been read.
const SLICE_BYTES: u64 = 256 << 10;
const CUT_SHORT: &str = "it has stopped or taken another tree meanwhile. Try again";

/// The runs that this member takes part in, by their random numbers.
#[derive(Default)]
pub struct Verifications(Mutex<HashMap<u64, Arc<Run>>>);

struct Run {
    asked_at: Mutex<Instant>,
    under_way: tokio::sync::Mutex<Option<AbortOnDropHandle<Result<Reply>>>>,
    reader: Arc<Reader>,
}

struct Reader {
    monitor: Arc<Monitor>,
    files: FileCheck,
    salt: u64,
    ended: CancellationToken,
    bytes_read: AtomicU64,
    /// Locked for the length of a step.
    state: Mutex<ReadState>,
}

#[derive(Default)]
struct ReadState {
    tree: Option<Arc<dyn Storage>>,
    sums: Option<BucketSums>,
}

impl Verifications {
    pub async fn answer(
        self: &Arc<Self>,
        monitor: &Arc<Monitor>,
        number: u64,
        step: Step,
    ) -> Result<Reply> {
        if matches!(step, Step::Open) {
            self.begin(monitor, number)?;
        }
        let run = self.0.lock().get(&number).cloned();
        let run = run.context("it has restarted, or was not reached for too long. Try again")?;
        *run.asked_at.lock() = Instant::now();
        let mut under_way = match step {
            Step::Renew => return Ok(Reply::Done),
            Step::End => {
                self.end(number);
                return Ok(Reply::Done);
            }
            Step::Poll => run.under_way.lock().await,
            step => {
                let mut under_way = run.under_way.lock().await;
                ensure!(under_way.is_none(), "a step is under way");
                let task = tokio::spawn(run.reader.clone().take(step));
                *under_way = Some(AbortOnDropHandle::new(task));
                under_way
            }
        };
        let task = under_way.as_mut().context("no step is under way")?;
        let Ok(reply) = timeout(REPLY_WAIT, task).await else {
            return Ok(Reply::Working(run.reader.bytes_read.load(Relaxed)));
        };
        *under_way = None;
        reply?
    }

    fn begin(self: &Arc<Self>, monitor: &Arc<Monitor>, number: u64) -> Result<()> {
        let reader = Reader {
            files: FileCheck::new(monitor.clone()).context(CUT_SHORT)?,
            monitor: monitor.clone(),
            salt: number,
            ended: CancellationToken::new(),
            bytes_read: 0.into(),
            state: Mutex::default(),
        };
        let run = Arc::new(Run {
            asked_at: Instant::now().into(),
            under_way: None.into(),
            reader: reader.into(),
        });
        let mut runs = self.0.lock();
        ensure!(
            runs.len() < MAX_RUNS && !runs.contains_key(&number),
            "it takes part in {MAX_RUNS} other runs of `verify`. Try again after those"
        );
        runs.insert(number, run.clone());
        let all = self.clone();
        tokio::spawn(async move {
            let expiry = async {
                let time_left = || LEASE.checked_sub(run.asked_at.lock().elapsed());
                while let Some(left) = time_left() {
                    sleep(left).await;
                }
            };
            run.reader.ended.run_until_cancelled(expiry).await;
            all.end(number);
            // Closing the tree waits for RocksDB's threads.
            spawn_blocking(move || drop(run));
        });
        Ok(())
    }

    fn end(&self, number: u64) {
        let run = self.0.lock().remove(&number);
        run.inspect(|it| it.reader.ended.cancel());
    }
}

impl Reader {
    async fn take(self: Arc<Self>, step: Step) -> Result<Reply> {
        match step {
            Step::Open => {
                let tree = await_sync(&self.monitor).await?;
                // A compaction after the flush would meet the damage, and stop the server.
                if self.monitor.damage().is_none() {
                    match await_flush(&self.monitor, &tree).await {
                        // Reading the files will report that.
                        Ok(()) | Err(StaleTree::Unreadable(_)) => {}
                        Err(cause) => bail!(cause),
                    }
                }
            }
            // The zxid is committed, since another member has applied it.
            Step::Hash { .. } => drop(await_sync(&self.monitor).await?),
            _ => {}
        }
        self.bytes_read.store(0, Relaxed);
        let work = move || {
            let reply = self.read(step, &mut self.state.lock());
            ensure!(self.goes_on(), CUT_SHORT);
            reply
        };
        spawn_blocking(move || at_low_priority("verify", work)).await??
    }

    fn read(&self, step: Step, state: &mut ReadState) -> Result<Reply> {
        let reply = match (step, &state.tree, &state.sums) {
            (Step::Open, ..) => self.open(state),
            (Step::Hash { zxid }, Some(stored), None) => {
                return self.replay_and_hash(stored.clone(), Zxid(zxid), state);
            }
            (Step::Sums { level, groups }, _, Some(sums)) => {
                let parts = groups.iter().map(|group| sums.parts(level, *group));
                let parts: Option<Vec<_>> = parts.collect();
                Ok(Reply::Sums(
                    parts.context("there is no such group")?.concat(),
                ))
            }
            (Step::List { buckets }, Some(tree), Some(sums)) => {
                let buckets = BTreeSet::from_iter(buckets);
                let listed = sums.list(&**tree, &buckets, &mut |bytes| self.on_read(bytes));
                listed.map(Reply::Listed)
            }
            _ => bail!("the steps are out of order"),
        };
        reply.or_else(|cause| self.unreadable(cause))
    }

    fn unreadable(&self, cause: StorageError) -> Result<Reply> {
        self.report(Damage::Tree, cause).map(Reply::Unreadable)
    }

    /// If the replay fails, the stored tree is read all the same: damage may be the cause.
    fn replay_and_hash(
        &self,
        stored: Arc<dyn Storage>,
        zxid: Zxid,
        state: &mut ReadState,
    ) -> Result<Reply> {
        let replayed = self.replay(stored.clone(), zxid);
        let tree = state
            .tree
            .insert(replayed.as_ref().unwrap_or(&stored).clone());
        let sums = state.sums.insert(BucketSums::new(self.salt));
        let (nodes, fault) = match self.hash(&**tree, sums) {
            Ok(hashed) => hashed,
            Err(cause) => return self.unreadable(cause),
        };
        match (replayed, self.damage(fault)?) {
            (Ok(_), damage) => Ok(Reply::Hashed { nodes, damage }),
            (Err(cause), damage) => damage.map(Reply::Unreadable).ok_or(cause),
        }
    }

    fn open(&self, state: &mut ReadState) -> Result<Reply, StorageError> {
        let tree = state.tree.insert(self.files.open_tree()?);
        let zxid = tree::stored_zxid(&**tree)?.0;
        Ok(Reply::Opened { zxid })
    }

    fn replay(&self, stored: Arc<dyn Storage>, zxid: Zxid) -> Result<Arc<dyn Storage>> {
        let applied = self.files.applied().context(CUT_SHORT)?;
        // A SNAP may be labelled with the start of an epoch, which is no transaction.
        ensure!(
            applied >= zxid || zxid.counter() == 0,
            "it is at zxid {applied}, though {zxid} is committed"
        );
        let replayed = self.files.replay(stored, zxid.min(applied));
        replayed.context("it could not replay its log up to the common zxid. Try again")
    }

    /// Gives the number of nodes, and the first fault among records that could be read.
    fn hash(
        &self,
        tree: &dyn Storage,
        sums: &mut BucketSums,
    ) -> Result<(u64, Option<StorageError>), StorageError> {
        let (mut check, mut fault) = (ConsistencyCheck::new(), None);
        tree.scan(&[], &[], &mut |key, value| {
            fault = fault.take().or(check.add(key, value).err());
            sums.add(key, value)?;
            Ok(self.on_read(key.len() + value.len()))
        })?;
        let fault = fault.or(check.finish().err()).filter(|_| self.goes_on());
        Ok((tree::summary(tree)?.nodes, fault))
    }

    /// Reports the tree's fault, or else checks the log.
    fn damage(&self, fault: Option<StorageError>) -> Result<Option<String>> {
        if let Some(cause) = fault {
            return self.report(Damage::Tree, cause).map(Some);
        }
        if let Err(cause) = self.files.check_log(&mut |bytes| self.on_read(bytes)) {
            return self.report(Damage::Log, cause).map(Some);
        }
        if self.goes_on() {
            self.files.report_whole();
        }
        Ok(None)
    }

    fn report(&self, damage: Damage, cause: impl std::fmt::Display) -> Result<String> {
        self.files.report(damage, &cause)?;
        Ok(format!("{damage}: {cause}"))
    }

    /// Says whether to read on.
    fn on_read(&self, bytes: usize) -> bool {
        let before = self.bytes_read.fetch_add(bytes as u64, Relaxed);
        before / SLICE_BYTES == (before + bytes as u64) / SLICE_BYTES || self.goes_on()
    }

    fn goes_on(&self) -> bool {
        !self.ended.is_cancelled() && self.files.is_current()
    }
}
