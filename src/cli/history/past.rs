//! Opens any source as it is, or a server's files as they were at a moment.

use anyhow::{Context, Result, bail, ensure};
use jute::{Decode, TxnHeader, Zxid};
use tracing::warn;

use super::moment::Moment;
use super::reader::HistoryReader;
use crate::config::{Config, StorageConfig};
use crate::interop::{self, Contents, Source};
use crate::store::{Log, ReadOnlyStore, Scan};
use crate::tree::undo::PastTree;
use crate::tree::{self, Subtree};

pub struct Past {
    /// Only the subtrees that [`Self::rewind`] has been given are of the moment.
    pub tree: PastTree,
    /// The transaction that `contents` has.
    pub stored: Zxid,
    pub history: Option<HistoryReader<'static>>,
    pub contents: Contents,
}

impl Past {
    /// With every logged transaction.
    pub fn of_all(source: &Source, config: &Config) -> Result<Self> {
        Self::new(source.contents(config)?, None)
    }

    fn new(contents: Contents, history: Option<HistoryReader<'static>>) -> Result<Self> {
        let tree = PastTree::new(contents.tree.clone())?;
        Ok(Self {
            stored: tree.zxid,
            tree,
            history,
            contents,
        })
    }

    pub fn at(source: &Source, config: &Config, moment: Moment) -> Result<Self> {
        match (source, moment) {
            (Source::Ours(storage), _) => {
                Self::of_server(storage, config, moment, history_of(storage)?)
            }
            (_, Moment::Now) => Self::of_all(source, config),
            _ => bail!(
                "only Ironkeeper's files have a history, and this source is {}",
                source.describe()
            ),
        }
    }

    pub fn of_server(
        storage: &StorageConfig,
        config: &Config,
        moment: Moment,
        mut history: HistoryReader<'static>,
    ) -> Result<Self> {
        let is_current = history.report().is_some_and(|it| it.is_current);
        let mut tail = None;
        let contents = interop::read_through(storage, config, |log, stored| {
            let read = || UnstoredLog::read(log, stored, history.own_end(), moment);
            tail = (!is_current).then(read).transpose()?;
            Ok(tail.and_then(|it| it.moment).unwrap_or(stored))
        })?;
        let stored = tree::stored_zxid(&*contents.tree)?;
        history.catch_up(stored)?;
        let zxid = match tail.and_then(|it| it.moment) {
            Some(zxid) => zxid,
            None => history.resolve(moment, stored)?,
        };
        if let Some(tail) = tail.filter(|_| !matches!(moment, Moment::Zxid(_))) {
            tail.check_knowledge(moment, zxid, config)?;
        }
        let mut past = Self::new(contents, Some(history))?;
        past.tree.zxid = zxid;
        Ok(past)
    }

    pub fn rewind(&mut self, subtree: &Subtree) -> Result<&PastTree> {
        if let Some(history) = &mut self.history {
            let scan = Scan::new(subtree, self.tree.zxid, self.stored);
            history.for_each(scan, |record| self.tree.take_back(record))?;
        }
        Ok(&self.tree)
    }
}

/// A running server is asked, so that the other members' histories count too.
fn history_of(storage: &StorageConfig) -> Result<HistoryReader<'static>> {
    if ReadOnlyStore::open(storage)?.is_some_and(|it| it.is_running) {
        match HistoryReader::of_host(storage) {
            Ok(history) => return Ok(history),
            Err(cause) => warn!("reading only this server's files: {cause:#}"),
        }
    }
    HistoryReader::of_files(storage).context("only the server's user or root may read its history")
}

/// What the log has after the stored tree, on a server that is stopped or has no leader.
#[derive(Clone, Copy)]
struct UnstoredLog {
    /// The moment's zxid, if that is in this part.
    moment: Option<Zxid>,
    committed: Zxid,
    last: Zxid,
}

impl UnstoredLog {
    /// `recorded` is the history's end.
    fn read(log: &Log, stored: Zxid, recorded: Option<Zxid>, moment: Moment) -> Result<Self> {
        let committed = log.committed().max(recorded.unwrap_or(stored));
        let (committed, mut zxid) = (committed.min(log.last()).max(stored), stored);
        match moment {
            Moment::Now => zxid = committed,
            Moment::Zxid(given) => zxid = given,
            Moment::TimeMs(_) => log.reader().visit(stored, log.last(), |txn| {
                if moment.includes(txn.zxid, TxnHeader::decode(&txn.bytes)?.time_ms) {
                    zxid = txn.zxid;
                }
                anyhow::Ok(())
            })?,
        }
        ensure!(
            zxid <= committed,
            "{moment} is later than zxid {committed}, the last that this server knows to be committed"
        );
        Ok(Self {
            moment: (zxid > stored).then_some(zxid),
            committed,
            last: log.last().max(stored),
        })
    }

    /// After this server's last transaction, the other members may have gone on.
    fn check_knowledge(self, moment: Moment, zxid: Zxid, config: &Config) -> Result<()> {
        let ignorance = format!(
            "this server is stopped or has no leader, and knows of nothing committed after zxid {}",
            self.committed
        );
        match (moment, &config.ensemble) {
            (Moment::TimeMs(_), _) if zxid < self.last => {}
            (Moment::TimeMs(_), Some(_)) => {
                bail!("{ignorance}. Give a zxid, or ask a member that serves")
            }
            _ => warn!("{ignorance}"),
        }
        Ok(())
    }
}
