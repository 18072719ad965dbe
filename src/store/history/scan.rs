//! Finding the records of a subtree, newest first, a page at a time.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use jute::{Zxid, records};

use super::block::StoredBlock;
use super::file::{HistoryFile, HistoryFiles};
use crate::store::files::{AtPath, StoreError};
use crate::tree::undo::{Author, Column, EncodedRecord, RecordDecoder, UndoRecord, may_hold};
use crate::tree::{Subtree, path};

/// A page ends at either of these, so that no answer is long or late.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_TIME: Duration = Duration::from_secs(2);

records! {
    pub struct Scan {
        /// The whole of `/` has the records of sessions too.
        subtree: Subtree,
        after: Zxid,
        through: Zxid,
        /// How many records of the transaction `through` an earlier page has given.
        skip: u64,
        /// Later records are left out.
        until_ms: i64,
        max_records: u64,
        with_data: bool,
    }

    #[derive(Default)]
    pub struct Page {
        records: Vec<UndoRecord>,
        /// The `through` and the `skip` with which the scan goes on. It is over at `after`.
        next: (Zxid, u64),
    }
}

impl Scan {
    pub fn new(subtree: &Subtree, after: Zxid, through: Zxid) -> Self {
        Self {
            subtree: subtree.clone(),
            after,
            through,
            skip: 0,
            until_ms: i64::MAX,
            max_records: u64::MAX,
            with_data: true,
        }
    }

    fn wants(&self, record: &EncodedRecord) -> bool {
        let is_held = match record.path {
            "" => self.subtree == Subtree::whole(path::ROOT),
            path => self.subtree.holds(path),
        };
        is_held
            && (self.after.next()..=self.through).contains(&record.zxid)
            && record.time_ms <= self.until_ms
    }
}

struct PageBuilder<'a> {
    scan: &'a Scan,
    page: Page,
    bytes: usize,
    began: Instant,
}

impl HistoryFiles {
    /// A page ends before what is missing or damaged, and the next one fails.
    pub fn scan(&self, scan: &Scan) -> Result<Page, StoreError> {
        let mut builder = PageBuilder {
            scan,
            page: Page::default(),
            bytes: 0,
            began: Instant::now(),
        };
        builder.page.next = (scan.through, scan.skip);
        let mut files = self.files.iter().rev();
        let read = files.try_for_each(|it| builder.add_file(it));
        if builder.is_done() || builder.page.next != (scan.through, scan.skip) {
            return Ok(builder.page);
        }
        let cause = format!("it lacks the transaction {}", scan.through);
        read.and(Err(StoreError::new(&self.directory, cause)))
    }
}

impl PageBuilder<'_> {
    fn is_full(&self) -> bool {
        self.bytes >= PAGE_BYTES || self.page.records.len() as u64 >= self.scan.max_records
    }

    fn is_done(&self) -> bool {
        let is_late = self.page.next.0 < self.scan.through && self.began.elapsed() > PAGE_TIME;
        self.page.next.0 <= self.scan.after || self.is_full() || is_late
    }

    fn is_next(&self, after: Zxid, through: Zxid) -> bool {
        after < self.page.next.0 && self.page.next.0 <= through
    }

    fn add_file(&mut self, listed: &HistoryFile) -> Result<(), StoreError> {
        if self.is_done() || !self.is_next(listed.header.after, listed.through) {
            return Ok(());
        }
        let file = listed.open()?;
        for block in listed.blocks(&file)?.iter().rev() {
            if !self.is_done() && self.is_next(block.header.after, block.header.through) {
                let (next, count) = (self.page.next, self.page.records.len());
                if let Err(cause) = self.add_block(&file, block) {
                    self.page.records.truncate(count);
                    (self.page.next, self.bytes) = (next, 0);
                    return Err(cause).at(&listed.path);
                }
            }
        }
        Ok(())
    }

    fn add_block(&mut self, file: &File, block: &StoredBlock) -> io::Result<()> {
        let (scan, header) = (self.scan, &block.header);
        let (_, skip) = std::mem::replace(&mut self.page.next, (header.after, 0));
        if header.earliest_ms > scan.until_ms {
            return Ok(());
        }
        let mut columns = Column::ALL.map(|it| block.column(file, it));
        let paths = columns[Column::Paths as usize].read_all()?;
        if !may_hold(&paths, &scan.subtree) {
            return Ok(());
        }
        let numbers = columns[Column::Numbers as usize].read_all()?;
        let decoded = RecordDecoder::new(header.after, &paths, &numbers).and_then(|all| {
            Result::<Vec<_>, _>::from_iter(all.filter(|it| it.iter().all(|it| scan.wants(it))))
        });
        // An author is often in an earlier chunk than its records' values.
        let mut authors = block.column(file, Column::ShortValues);
        let (wanted, mut given) = (decoded.map_err(io::Error::other)?, (scan.through, skip));
        for record in wanted.iter().rev().skip(skip as usize) {
            if record.zxid != given.0 {
                given = (record.zxid, 0);
            }
            if self.is_full() {
                self.page.next = given;
                break;
            }
            let author = Author(authors.read(record.author())?);
            let read = |column: Column, range| columns[column as usize].read(range);
            let record = record.load(author, scan.with_data, read)?;
            (self.bytes, given.1) = (self.bytes + record.bytes(), given.1 + 1);
            self.page.records.push(record);
        }
        Ok(())
    }
}
