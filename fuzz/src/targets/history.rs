//! The history of changes. The input is a file, then two columns, a page and a moment, as buffers.

use std::fs;
use std::time::SystemTime;

use bytes::Bytes;
use jute::{Decode, Encode, Zxid};
use tempfile::TempDir;

use crate::fixtures::{self, CONFIG};
use crate::samples;
use ironkeeper::cli::history::Moment;
use ironkeeper::config::StorageConfig;
use ironkeeper::store::{HISTORY, HistoryFiles, HistoryWriter, Page, Scan, TREES, files};
use ironkeeper::tree::undo::{Author, Column, PastTree, RecordDecoder, UndoBlock, UndoRecord};
use ironkeeper::tree::{MemoryStorage, StorageError, Subtree};

/// Where the file's header and the first block's end, each with its checksum.
const HEADER_ENDS: [usize; 2] = [48, 168];

pub fn run(input: &[u8]) -> Option<()> {
    let [file, paths, numbers, page, moment] = Vec::<&[u8]>::decode(input).ok()?.try_into().ok()?;
    let _ = Moment::parse(&String::from_utf8_lossy(moment));
    let _ = Scan::decode(page);
    if let Ok(decoded) = Page::decode(page) {
        assert_eq!(Page::decode(&decoded.to_bytes()).as_ref(), Ok(&decoded));
        take_back(decoded.records);
    }
    if let Ok(records) = RecordDecoder::new(Zxid::ZERO, paths, numbers) {
        let loaded = records
            .flatten()
            .map(|it| it.load(Author::default(), true, |_, _| Ok::<_, ()>(Bytes::new())));
        take_back(loaded.flatten().collect());
    }
    read_file(&mended(file))
}

fn take_back(records: Vec<UndoRecord>) {
    let mut past = PastTree::new(MemoryStorage::initialized()).unwrap();
    for record in records {
        record.author.names();
        past.take_back(record);
    }
    past.nodes(&Subtree::whole("/"))
        .flatten()
        .for_each(|it| drop(it.1.acl_entries()));
    let _ = (past.summary(), past.ephemerals());
}

fn storage_in(directory: &TempDir) -> StorageConfig {
    StorageConfig {
        data_dir: directory.path().into(),
        ..CONFIG.storage.clone()
    }
}

fn read_file(contents: &[u8]) -> Option<()> {
    let directory = TempDir::new().unwrap();
    let (storage, history) = (
        storage_in(&directory),
        directory.path().join(TREES).join(HISTORY),
    );
    fs::create_dir_all(&history).unwrap();
    fs::write(files::path_of(&history, 1), contents).unwrap();
    let scan_all = || {
        let files = HistoryFiles::open(&storage).unwrap();
        let range = files.ranges().pop()?;
        let page = files.scan(&Scan::new(&Subtree::whole("/"), range.after, range.through));
        page.ok().map(|it| take_back(it.records))
    };
    let read = scan_all();
    HistoryWriter::open(&storage, Zxid(i64::MAX));
    scan_all().and(read)
}

/// Mends the checksums of the headers, and of the chunks that follow them.
fn mended(file: &[u8]) -> Vec<u8> {
    let (mut file, mut start) = (file.to_vec(), 0);
    for end in HEADER_ENDS {
        if let Some((fields, crc)) = file
            .get_mut(start..end)
            .and_then(|it| it.split_last_chunk_mut())
        {
            *crc = crc32fast::hash(fields).to_be_bytes();
        }
        start = end;
    }
    while let Some(Ok(((length, _), rest))) = file.get(start..).map(<(u32, u32)>::split)
        && let Some(chunk) = rest.get(..length as usize)
    {
        let crc = crc32fast::hash(chunk);
        file[start + 4..start + 8].copy_from_slice(&crc.to_be_bytes());
        start += 8 + length as usize;
    }
    file
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut tree, credentials) = (fixtures::new_writer(), fixtures::credentials());
    let mut block = UndoBlock::new(&tree, Zxid::ZERO);
    for write in samples::writes() {
        let (staged, _) = fixtures::prepare(&mut tree, &credentials, Ok(write));
        block.add(&tree, &staged, &Author::of(&credentials));
        let published = tree.tree().clone();
        tree.publish(&mut published.write(), staged);
    }
    let directory = TempDir::new().unwrap();
    let storage = storage_in(&directory);
    let mut writer = HistoryWriter::open(&storage, Zxid::ZERO);
    (writer.append(
        &block,
        storage.history.unwrap(),
        SystemTime::now(),
        &mut || {},
    ))
    .unwrap();
    let file = fs::read(files::path_of(
        &directory.path().join(TREES).join(HISTORY),
        1,
    ))
    .unwrap();
    let scan = Scan::new(&Subtree::whole("/"), block.after, block.through);
    let page = HistoryFiles::open(&storage)
        .unwrap()
        .scan(&scan)
        .unwrap()
        .to_bytes();
    let [paths, numbers] = [Column::Paths, Column::Numbers].map(|column| {
        let mut bytes = Vec::new();
        let take = |part: &[u8]| {
            bytes.extend_from_slice(part);
            Ok::<_, StorageError>(())
        };
        block.read_column(column, take).unwrap();
        bytes
    });
    let moments = [
        "before:0x2a",
        "1h30m ago",
        "00:00:00.5",
        "2020-03-01T14:05+01:00[Europe/Paris]",
    ];
    let seed = |moment: &str| [&file, &paths, &numbers, &page, moment.as_bytes()].to_bytes();
    moments.map(seed).into()
}
