//! Reads the history from whichever members have it, or from a stopped server's files.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, ensure};
use jute::Zxid;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::moment::{Moment, show_time};
use crate::admin::Encoded;
use crate::admin::control::{HistoryReport, MemberRanges, Request};
use crate::cli::target::ask_host;
use crate::config::StorageConfig;
use crate::store::{HistoryFiles, HistoryRange, Page, Scan};
use crate::tree::undo::{Author, UndoRecord};
use crate::tree::{Subtree, path};

/// The id by which a stopped server's own files are known.
const OWN_FILES: i64 = 0;

type Asker<'a> = Box<dyn Fn(&Request) -> Result<Value> + 'a>;

enum Origin<'a> {
    Server(Asker<'a>, HistoryReport),
    Files(HistoryFiles),
}

pub struct HistoryReader<'a> {
    origin: Origin<'a>,
    pub ranges: BTreeMap<i64, Vec<HistoryRange>>,
    /// The members that have failed to give the next page, and the last such failure.
    failed: BTreeSet<i64>,
    failure: Option<String>,
}

/// The earliest moment from which the history has no gap.
#[derive(Debug, Clone, Copy)]
pub struct Earliest {
    pub zxid: Zxid,
    pub time_ms: i64,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotCovered(String);

impl<'a> HistoryReader<'a> {
    /// The server first catches up with its leader, if it has one, and stores its tree.
    pub fn of_server(ask: impl Fn(&Request) -> Result<Value> + 'a) -> Result<Self> {
        let report: HistoryReport = serde_json::from_value(ask(&Request::HistoryReport)?)?;
        let ranges = ranges_in(&report.members)?;
        Ok(Self::new(Origin::Server(Box::new(ask), report), ranges))
    }

    pub fn of_host(storage: &StorageConfig) -> Result<Self> {
        let data_dir = storage.data_dir.clone();
        Self::of_server(move |request| ask_host(&data_dir, request, &mut std::io::sink()))
    }

    pub fn of_files(storage: &StorageConfig) -> Result<Self> {
        let files = HistoryFiles::open(storage)?;
        let ranges = [(OWN_FILES, files.ranges())].into();
        Ok(Self::new(Origin::Files(files), ranges))
    }

    fn new(origin: Origin<'a>, ranges: BTreeMap<i64, Vec<HistoryRange>>) -> Self {
        Self {
            origin,
            ranges,
            failed: BTreeSet::new(),
            failure: None,
        }
    }

    /// `None` for files.
    pub fn report(&self) -> Option<&HistoryReport> {
        match &self.origin {
            Origin::Server(_, report) => Some(report),
            Origin::Files(_) => None,
        }
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        match &self.origin {
            Origin::Server(ask, _) => Ok(serde_json::from_value(ask(request)?)?),
            Origin::Files(_) => Err(anyhow!("the server is not running")),
        }
    }

    /// Call it before a scan from a transaction that the server may have stored since it was asked.
    pub fn catch_up(&mut self, zxid: Zxid) -> Result<()> {
        match self.own_end().is_none_or(|it| it < zxid) {
            true => self.refresh(),
            false => Ok(()),
        }
    }

    fn refresh(&mut self) -> Result<()> {
        if self.report().is_some() {
            self.ranges = ranges_in(&self.ask(&Request::HistoryRanges)?)?;
        }
        Ok(())
    }

    fn own_id(&self) -> i64 {
        self.report().map_or(OWN_FILES, |it| it.own_id)
    }

    /// The last transaction that this server has recorded, and so knows to be committed.
    pub fn own_end(&self) -> Option<Zxid> {
        Some(self.ranges.get(&self.own_id())?.last()?.through)
    }

    fn usable(&self) -> impl Iterator<Item = (i64, HistoryRange)> {
        let members = self.ranges.iter().filter(|it| !self.failed.contains(it.0));
        members.flat_map(|(id, ranges)| ranges.iter().map(|it| (*id, *it)))
    }

    /// This server if it has the transaction, or else the member that reaches furthest from there.
    fn holder_of(&self, zxid: Zxid) -> Option<(i64, HistoryRange)> {
        let holders = (self.usable()).filter(|(_, it)| it.after < zxid && zxid <= it.through);
        holders.min_by_key(|(id, it)| (*id != self.own_id(), it.after))
    }

    /// How far back one gets from a transaction. `None` if no history reaches that.
    pub fn earliest(&self, mut zxid: Zxid) -> Option<Earliest> {
        while let Some((_, range)) = self.holder_of(zxid) {
            zxid = range.after;
        }
        let starts = self.usable().filter(|(_, it)| it.after == zxid);
        let time_ms = starts.map(|(_, it)| it.since_ms).min()?;
        Some(Earliest { zxid, time_ms })
    }

    /// The last transaction of a moment, which is not after `latest`.
    pub fn resolve(&mut self, moment: Moment, latest: Zxid) -> Result<Zxid> {
        let earliest = self.earliest(latest);
        let found = match (moment, earliest) {
            (Moment::Now, _) => Some(latest),
            (Moment::Zxid(zxid), _) => {
                ensure!(
                    zxid <= latest,
                    "{moment} is in the future: the latest is {latest}"
                );
                Some(zxid).filter(|zxid| *zxid >= earliest.map_or(latest, |it| it.zxid))
            }
            (Moment::TimeMs(_), None) => None,
            (Moment::TimeMs(time_ms), Some(earliest)) => {
                let mut scan = Scan::new(&Subtree::whole(path::ROOT), earliest.zxid, latest);
                (scan.until_ms, scan.max_records, scan.with_data) = (time_ms, 1, false);
                let mut last = None;
                while last.is_none()
                    && let Some(records) = self.next_page(&mut scan)?
                {
                    last = records.first().map(|it| it.zxid);
                }
                last.or((earliest.time_ms <= time_ms).then_some(earliest.zxid))
            }
        };
        Ok(found.ok_or_else(|| self.not_covered(moment, latest))?)
    }

    pub fn not_covered(&self, moment: Moment, latest: Zxid) -> NotCovered {
        let mut text = match self.earliest(latest) {
            Some(Earliest { zxid, time_ms }) => format!(
                "the history does not cover {moment}: its earliest moment is zxid {zxid}, or {}",
                show_time(time_ms)
            ),
            None => format!(
                "the history does not cover {moment}: its earliest moment is zxid {latest}. It may be \
                 turned off. Check ironkeeper.historyRetentionMs, ironkeeper.historySizeMb and the \
                 disk's free space"
            ),
        };
        for member in self.report().iter().flat_map(|it| &it.members.unanswered) {
            text += &format!(". Another member may reach further, but {member}");
        }
        NotCovered(text)
    }

    /// The next records, newest first. `None` at the scan's end.
    pub fn next_page(&mut self, scan: &mut Scan) -> Result<Option<Vec<UndoRecord>>> {
        while scan.through > scan.after {
            let Some((member, range)) = self.holder_of(scan.through) else {
                let gap = self.not_covered(Moment::Zxid(scan.after), scan.through);
                return Err(match &self.failure {
                    Some(failure) => anyhow!("the history cannot be read: {failure}"),
                    None => gap.into(),
                });
            };
            let part = Scan {
                after: scan.after.max(range.after),
                ..scan.clone()
            };
            match self.scan(member, &part) {
                Ok(page) => {
                    (scan.through, scan.skip) = page.next;
                    (self.failed, self.failure) = Default::default();
                    return Ok(Some(page.records));
                }
                Err(cause) => {
                    // The member's oldest file may just have given way.
                    self.refresh()?;
                    let is_listed =
                        |it: &(i64, HistoryRange)| (it.0, it.1.after) == (member, range.after);
                    if self.usable().any(|it| is_listed(&it)) {
                        self.failed.insert(member);
                        self.failure = Some(format!("{cause:#}"));
                    }
                }
            }
        }
        Ok(None)
    }

    pub fn for_each(&mut self, mut scan: Scan, mut visit: impl FnMut(UndoRecord)) -> Result<()> {
        while let Some(records) = self.next_page(&mut scan)? {
            records.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    fn scan(&self, member: i64, scan: &Scan) -> Result<Page> {
        if let Origin::Files(files) = &self.origin {
            return Ok(files.scan(scan)?);
        }
        let scan = Encoded::new(scan);
        let page: Encoded = self.ask(&Request::ScanHistory { member, scan })?;
        Ok(page.decode()?)
    }

    /// What any member knows of who asked for these transactions, which have changed the subtree.
    pub fn authors(&self, subtree: &Subtree, mut zxids: BTreeSet<Zxid>) -> BTreeMap<Zxid, Author> {
        let mut authors = BTreeMap::new();
        for (member, range) in self.usable().filter(|_| self.ranges.len() > 1) {
            let mut covered = zxids
                .iter()
                .filter(|it| range.after < **it && **it <= range.through);
            let Some(&first) = covered.next() else {
                continue;
            };
            let last = covered.next_back().copied().unwrap_or(first);
            let mut scan = Scan::new(subtree, Zxid(first.0 - 1), last);
            scan.with_data = false;
            while scan.through > scan.after
                && let Ok(page) = self.scan(member, &scan)
            {
                (scan.through, scan.skip) = page.next;
                let known = page.records.into_iter().filter(|it| it.author.is_known());
                let wanted = known.filter(|it| zxids.remove(&it.zxid));
                authors.extend(wanted.map(|it| (it.zxid, it.author)));
            }
        }
        authors
    }
}

fn ranges_in(members: &MemberRanges) -> Result<BTreeMap<i64, Vec<HistoryRange>>> {
    let decode = |(id, ranges): (&i64, &Encoded)| Ok((*id, ranges.decode()?));
    members.ranges.iter().map(decode).collect()
}
