//! The tree's records in RocksDB. RocksDB's own log is off: ours is the only one.

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, ErrorKind,
    LogLevel, Options, ReadOptions, ReadTier, Snapshot, WriteBatch,
};

use super::files::{AtPath, StoreError};
use super::lease::Lease;
use super::rocks_manifest;
use crate::tree::{Batch, Records, Storage, StorageError, Visitor};

/// With a smaller cache, every read would load its index and filter again.
const MIN_BLOCK_CACHE_BYTES: usize = 2 << 20;
const MAX_OPEN_FILES: i32 = 512;
/// What a record takes in a batch beside its key and value: a type and two lengths.
const RECORD_OVERHEAD: usize = 8;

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
    read_options: ReadOptions,
    cached_read_options: ReadOptions,
    /// Declared last, so that it outlasts the database.
    lease: Lease,
}

impl RocksTree {
    pub fn create(lease: Lease, memory_bytes: usize) -> Result<Self, StoreError> {
        let mut options = options(memory_bytes);
        options.create_if_missing(true);
        options.set_error_if_exists(true);
        Self::new(DB::open(&options, &lease.path), lease)
    }

    pub fn open(lease: Lease, memory_bytes: usize) -> Result<Self, StoreError> {
        require(&lease)?;
        rocks_manifest::recover(&lease.path)?;
        Self::new(DB::open(&options(memory_bytes), &lease.path), lease)
    }

    /// Writes nothing and takes no lock, so a server may have the tree open.
    pub fn open_read_only(lease: Lease, memory_bytes: usize) -> Result<Self, StoreError> {
        require(&lease)?;
        rocks_manifest::check(&lease.path)?;
        let mut options = options(memory_bytes);
        // A file that is open outlasts the server's compactions.
        options.set_max_open_files(-1);
        Self::new(DB::open_for_read_only(&options, &lease.path, false), lease)
    }

    fn new(opened: Result<DB, rocksdb::Error>, lease: Lease) -> Result<Self, StoreError> {
        let mut cached_read_options = ReadOptions::default();
        cached_read_options.set_read_tier(ReadTier::BlockCache);
        Ok(Self {
            db: opened.at(&lease.path)?,
            read_options: ReadOptions::default(),
            cached_read_options,
            lease,
        })
    }

    fn failure(&self, error: rocksdb::Error) -> StorageError {
        StoreError::new(&self.lease.path, error).into()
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

/// Half of the memory is for blocks. The rest is for the memtable, which holds one batch.
fn options(memory_bytes: usize) -> Options {
    let mut table = BlockBasedOptions::default();
    let block_bytes = (memory_bytes / 2).max(MIN_BLOCK_CACHE_BYTES);
    // This kind of cache takes no lock. With 0 it learns the size of its entries.
    table.set_block_cache(&Cache::new_hyper_clock_cache(block_bytes, 0));
    table.set_bloom_filter(10.0, false);
    // Partitioned indexes and filters are paged through the cache, whatever the tree's size.
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_top_level_index_and_filter(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);

    let mut options = Options::default()
        .get_options_from_string(rocks_manifest::REPLACE_WHOLE)
        .expect("RocksDB knows these options");
    options.set_block_based_table_factory(&table);
    // A new file is soon merged into others.
    options.set_compression_per_level(&[DBCompressionType::None, DBCompressionType::Lz4]);
    options.set_max_open_files(MAX_OPEN_FILES);
    // Spreads a file's writing out, so that the log's syncs do not queue behind all of it.
    options.set_bytes_per_sync(1 << 20);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(1 << 20);
    options.set_stats_dump_period_sec(0);
    options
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
        let found = self.db.multi_get_opt(keys, &self.read_options).into_iter();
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

    fn write(&self, batch: Batch) -> Result<(), StorageError> {
        let size_of_record = |(key, value): &(Vec<u8>, Option<Vec<u8>>)| {
            RECORD_OVERHEAD + key.len() + value.as_ref().map_or(0, Vec::len)
        };
        let mut records = WriteBatch::with_capacity_bytes(batch.iter().map(size_of_record).sum());
        for (key, value) in batch {
            match value {
                Some(value) => records.put(key, value),
                None => records.delete(key),
            }
        }
        // A batch goes into one memtable, and a flush makes a memtable durable whole.
        let written = self.db.write_without_wal(records);
        written
            .and_then(|()| self.db.flush())
            .map_err(|it| self.failure(it))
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
