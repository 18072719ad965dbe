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
        let mut logged = None;
        let contents = interop::read_through(storage, config, |log, stored| {
            if !is_current {
                logged = last_logged(log, stored, history.own_end(), moment)?;
            }
            Ok(logged.unwrap_or(stored))
        })?;
        let stored = tree::stored_zxid(&*contents.tree)?;
        // A running server may have stored more since it was asked.
        if history.report().is_some_and(|it| it.stored < stored.0) {
            history.refresh()?;
        }
        let zxid = logged.map_or_else(|| history.resolve(moment, stored), Ok)?;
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

/// The moment's zxid, if that is later than the stored tree. `recorded` is the history's end.
fn last_logged(
    log: &Log,
    stored: Zxid,
    recorded: Option<Zxid>,
    moment: Moment,
) -> Result<Option<Zxid>> {
    let committed = log
        .committed()
        .max(recorded.unwrap_or(stored))
        .min(log.last());
    let mut last = stored;
    match moment {
        Moment::Now => last = committed,
        Moment::Zxid(zxid) => last = zxid,
        Moment::TimeMs(_) => log.reader().visit(stored, log.last(), |txn| {
            if moment.includes(txn.zxid, TxnHeader::decode(&txn.bytes)?.time_ms) {
                last = txn.zxid;
            }
            anyhow::Ok(())
        })?,
    }
    let latest = committed.max(stored);
    ensure!(
        last <= latest,
        "{moment} is later than zxid {latest}, the last that this server knows to be committed"
    );
    Ok((last > stored).then_some(last))
}
