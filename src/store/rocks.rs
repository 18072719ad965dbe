//! The tree's records in RocksDB. They arrive as tables, so its log and memtable are unused.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, ErrorKind,
    LogLevel, Options, ReadOptions, ReadTier, Snapshot,
};

use super::files::{AtPath, StoreError};
use super::lease::Lease;
use super::rocks_manifest;
use super::tables::{self, Level, TableWriter};
use crate::tree::{BatchWriter, Records, Storage, StorageError, Visitor};

/// With a smaller cache, every read would load its index and filter again.
const MIN_BLOCK_CACHE_BYTES: usize = 2 << 20;
/// Only some reads of many keys leave their blocks in the cache. Otherwise blocks that are read
/// once push out the indexes and filters, which every read needs.
const MANY_KEYS: usize = 16;
const CACHE_ONE_IN: usize = 4;
const MAX_OPEN_FILES: i32 = 512;
const TABLE_BYTES: u64 = 64 << 20;
const BLOCK_BYTES: usize = 4 << 10;
/// A batch's table is soon merged into others, which takes less work with longer blocks.
const BATCH_BLOCK_BYTES: usize = 16 << 10;
/// Each compaction of the first level rewrites the second, so more batches share that cost. A read
/// asks the filter of each.
const BATCHES_PER_COMPACTION: i32 = 8;
const MAX_UNCOMPACTED_BATCHES: i32 = 24;
/// Small enough to stay in the processor's cache.
const COMPACTION_BUFFER_BYTES: usize = 256 << 10;
const OBSOLETE_BYTES: &str = "rocksdb.obsolete-sst-files-size";

#[rustfmt::skip]
const GAUGES: [(&str, &str, &str); 4] = [
    ("rocksdb.is-write-stopped", "ironkeeper_rocksdb_write_stopped",
        "1 while RocksDB takes no writes."),
    ("rocksdb.actual-delayed-write-rate", "ironkeeper_rocksdb_delayed_write_rate_bytes",
        "Bytes a second to which it slows writes, or 0."),
    ("rocksdb.estimate-pending-compaction-bytes", "ironkeeper_rocksdb_pending_compaction_bytes",
        "Bytes that it has yet to compact."),
    ("rocksdb.block-cache-usage", "ironkeeper_rocksdb_block_cache_bytes",
        "Bytes in its block cache."),
];

pub(super) struct RocksTree {
    db: DB,
    blocks: Cache,
    read_options: ReadOptions,
    cached_read_options: ReadOptions,
    /// How many reads have had `MANY_KEYS`.
    long_reads: AtomicUsize,
    first_level_tables: Options,
    last_level_tables: Options,
    /// Declared last, so that it outlasts the database.
    lease: Lease,
}

impl RocksTree {
    pub fn create(lease: Lease, memory_bytes: usize) -> Result<Self, StoreError> {
        let blocks = block_cache(memory_bytes);
        let mut options = options(&blocks);
        options.create_if_missing(true);
        options.set_error_if_exists(true);
        Self::new(DB::open(&options, &lease.path), blocks, lease)
    }

    pub fn open(lease: Lease, memory_bytes: usize) -> Result<Self, StoreError> {
        require(&lease)?;
        rocks_manifest::recover(&lease.path)?;
        let try_opening = || open_for_reading(&lease, options(&block_cache(0))).map(drop);
        tables::recover(&lease.path, try_opening)?;
        let blocks = block_cache(memory_bytes);
        Self::new(DB::open(&options(&blocks), &lease.path), blocks, lease)
    }

    /// Writes nothing and takes no lock, so a server may have the tree open.
    pub fn open_read_only(lease: Lease, memory_bytes: usize) -> Result<Self, StoreError> {
        require(&lease)?;
        rocks_manifest::check(&lease.path)?;
        let blocks = block_cache(memory_bytes);
        Self::new(open_for_reading(&lease, options(&blocks)), blocks, lease)
    }

    /// Like [`Self::open_read_only`], and reads past the kernel's cache if the file system can.
    pub fn open_uncached(lease: Lease) -> Result<Self, StoreError> {
        require(&lease)?;
        rocks_manifest::check(&lease.path)?;
        let blocks = block_cache(0);
        let mut direct = options(&blocks);
        direct.set_use_direct_reads(true);
        let opened = open_for_reading(&lease, direct);
        let opened = opened.or_else(|_| open_for_reading(&lease, options(&blocks)));
        Self::new(opened, blocks, lease)
    }

    fn new(
        opened: Result<DB, rocksdb::Error>,
        blocks: Cache,
        lease: Lease,
    ) -> Result<Self, StoreError> {
        let mut cached_read_options = ReadOptions::default();
        cached_read_options.set_read_tier(ReadTier::BlockCache);
        Ok(Self {
            db: opened.at(&lease.path)?,
            blocks,
            read_options: ReadOptions::default(),
            cached_read_options,
            long_reads: 0.into(),
            first_level_tables: table_options(BATCH_BLOCK_BYTES, DBCompressionType::None),
            last_level_tables: table_options(BLOCK_BYTES, DBCompressionType::Lz4),
            lease,
        })
    }

    fn failure(&self, error: rocksdb::Error) -> StorageError {
        StoreError::new(&self.lease.path, error).into()
    }

    /// If a `get` is the last to use a compaction's inputs, RocksDB keeps them until the next
    /// compaction. Allowing deletions again makes it look for such tables.
    fn delete_obsolete_tables(&self) -> Result<(), rocksdb::Error> {
        if self.db.property_int_value(OBSOLETE_BYTES)? > Some(0) {
            self.db.disable_file_deletions()?;
            self.db.enable_file_deletions()?;
        }
        Ok(())
    }

    fn visit(
        &self,
        mut iterator: DBRawIterator,
        from: &[u8],
        visit: &mut Visitor,
    ) -> Result<(), StorageError> {
        iterator.seek(from);
        while let Some((key, value)) = iterator.item() {
            if !visit(key, value)? {
                break;
            }
            iterator.next();
        }
        iterator.status().map_err(|error| self.failure(error))
    }
}

fn require(lease: &Lease) -> Result<(), StoreError> {
    let cause = "the log belongs to this tree, which is missing; is dataDir right?";
    match lease.path.is_dir() {
        true => Ok(()),
        false => Err(StoreError::new(&lease.path, cause)),
    }
}

fn table_format() -> BlockBasedOptions {
    let mut table = BlockBasedOptions::default();
    table.set_bloom_filter(10.0, false);
    // Partitioned indexes and filters are paged through the cache, whatever the tree's size.
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    table
}

fn table_options(block_bytes: usize, compression: DBCompressionType) -> Options {
    let (mut table, mut options) = (table_format(), Options::default());
    table.set_block_size(block_bytes);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(compression);
    options
}

/// Half of the memory is for blocks. The rest is for writing tables, and for those that are open.
fn block_cache_bytes(memory_bytes: usize) -> usize {
    (memory_bytes / 2).max(MIN_BLOCK_CACHE_BYTES)
}

/// This kind of cache takes no lock. With 0 it learns the size of its entries.
fn block_cache(memory_bytes: usize) -> Cache {
    Cache::new_hyper_clock_cache(block_cache_bytes(memory_bytes), 0)
}

fn options(blocks: &Cache) -> Options {
    let mut table = table_format();
    table.set_block_cache(blocks);
    table.set_block_size(BLOCK_BYTES);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_top_level_index_and_filter(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);

    let mut options = Options::default()
        .get_options_from_string(rocks_manifest::REPLACE_WHOLE)
        .expect("RocksDB knows these options");
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_target_file_size_base(TABLE_BYTES);
    options.set_level_zero_file_num_compaction_trigger(BATCHES_PER_COMPACTION);
    options.set_level_zero_slowdown_writes_trigger(MAX_UNCOMPACTED_BATCHES);
    options.set_level_zero_stop_writes_trigger(MAX_UNCOMPACTED_BATCHES);
    options.set_compaction_readahead_size(COMPACTION_BUFFER_BYTES);
    options.set_writable_file_max_buffer_size(COMPACTION_BUFFER_BYTES as u64);
    // Otherwise the last reader of an obsolete table deletes it.
    options.set_avoid_unnecessary_blocking_io(true);
    options.set_max_open_files(MAX_OPEN_FILES);
    // Spreads a file's writing out, so that the log's syncs do not queue behind all of it.
    options.set_bytes_per_sync(1 << 20);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(1 << 20);
    options.set_stats_dump_period_sec(0);
    options
}

fn open_for_reading(lease: &Lease, mut options: Options) -> Result<DB, rocksdb::Error> {
    // Opens every table at once. A file that is open outlasts the server's compactions.
    options.set_max_open_files(-1);
    DB::open_for_read_only(&options, &lease.path, false)
}

fn within(prefix: &[u8]) -> ReadOptions {
    let mut options = ReadOptions::default();
    options.set_iterate_range(rocksdb::PrefixRange(prefix));
    options
}

impl Records for RocksTree {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        let found = self.db.get_opt(key, &self.read_options);
        found.map_err(|error| self.failure(error))
    }

    fn get_cached(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        let found = self.db.get_opt(key, &self.cached_read_options);
        found.map_err(|error| match error.kind() {
            ErrorKind::Incomplete => StorageError::WouldBlock,
            _ => self.failure(error),
        })
    }

    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, StorageError> {
        let mut options = ReadOptions::default();
        options.fill_cache(
            keys.len() < MANY_KEYS
                || self
                    .long_reads
                    .fetch_add(1, Relaxed)
                    .is_multiple_of(CACHE_ONE_IN),
        );
        let found = self.db.multi_get_opt(keys, &options).into_iter();
        Result::from_iter(found).map_err(|error| self.failure(error))
    }

    fn scan(&self, prefix: &[u8], from: &[u8], visit: &mut Visitor) -> Result<(), StorageError> {
        self.visit(self.db.raw_iterator_opt(within(prefix)), from, visit)
    }
}

impl Storage for RocksTree {
    fn number(&self) -> u64 {
        self.lease.number
    }

    fn snapshot(&self) -> Box<dyn Records + '_> {
        Box::new(RocksSnapshot {
            tree: self,
            snapshot: self.db.snapshot(),
        })
    }

    fn gauges(&self) -> Vec<(&'static str, &'static str, u64)> {
        let read = |(property, name, meaning)| {
            Some((name, meaning, self.db.property_int_value(property).ok()??))
        };
        GAUGES.into_iter().filter_map(read).collect()
    }

    fn resize_cache(&self, memory_bytes: usize) {
        (self.blocks.clone()).set_capacity(block_cache_bytes(memory_bytes));
    }

    fn begin(&self) -> Result<Box<dyn BatchWriter + '_>, StorageError> {
        (self.delete_obsolete_tables()).map_err(|it| self.failure(it))?;
        let stored_bytes = self.db.property_int_value("rocksdb.live-sst-files-size");
        let writer = match stored_bytes.map_err(|it| self.failure(it))? {
            // The first batch may be a whole tree. It goes straight to the last level, and stays.
            Some(0) => {
                TableWriter::new(&self.db, &self.last_level_tables, Level::Last(TABLE_BYTES))?
            }
            _ => TableWriter::new(&self.db, &self.first_level_tables, Level::First)?,
        };
        Ok(Box::new(writer))
    }
}

struct RocksSnapshot<'a> {
    tree: &'a RocksTree,
    snapshot: Snapshot<'a>,
}

impl Records for RocksSnapshot<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        self.snapshot.get(key).map_err(|it| self.tree.failure(it))
    }

    fn scan(&self, prefix: &[u8], from: &[u8], visit: &mut Visitor) -> Result<(), StorageError> {
        let mut options = within(prefix);
        // These scans are long, and would push the useful blocks out.
        options.fill_cache(false);
        self.tree
            .visit(self.snapshot.raw_iterator_opt(options), from, visit)
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use super::*;
    use crate::store::lease::Leases;

    #[test]
    fn tables_that_a_read_has_kept_through_a_compaction_go_with_the_next_batch() {
        let directory = tempfile::TempDir::new().unwrap();
        let tree = RocksTree::create(Leases::new(directory.path().into()).lease(1), 0).unwrap();
        let keys = vec![b"key".to_vec(); 10_000];
        let write = || tree.write(vec![(keys[0].clone(), Some(vec![1]))]).unwrap();
        let keeps_a_table = |_| {
            thread::scope(|scope| {
                let batches = scope.spawn(|| {
                    (0..BATCHES_PER_COMPACTION).for_each(|_| write());
                    tree.db.wait_for_compact(&Default::default()).unwrap();
                });
                while !batches.is_finished() {
                    tree.get_many(&keys).unwrap();
                }
            });
            tree.db.property_int_value(OBSOLETE_BYTES).unwrap() > Some(0)
        };
        write();
        assert!((0..200).any(keeps_a_table));

        write();
        let files = fs::read_dir(&tree.lease.path).unwrap().flatten();
        let tables = files.filter(|it| it.path().extension().is_some_and(|it| it == "sst"));
        assert_eq!(tables.count(), tree.db.live_files().unwrap().len());
    }
}
