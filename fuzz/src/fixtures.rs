//! A tree in memory, and what several targets do with one.

use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};

use bytes::BytesMut;
use jute::{Decode, Malformed, RawTxn, SessionId, Txn, TxnHeader, Write};

pub use ironkeeper::tree::MemoryStorage;

use ironkeeper::config::{self, Config, RequestRules};
use ironkeeper::tree::{self, Credentials, Import, Requester, Staged, Storage, TreeWriter};

pub const SESSION: SessionId = SessionId(1);
/// No cache, so that reads reach storage.
pub const MEMORY_BYTES: usize = 0;

pub static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let defines = [
        "zookeeper.enforceQuota=true",
        "zookeeper.extendedTypesEnabled=true",
        "jute.maxbuffer=2048",
    ];
    let loaded = config::load(None, &defines.map(String::from), &[]);
    loaded.unwrap().config
});

pub fn rules() -> Arc<RequestRules> {
    Arc::new(CONFIG.rules.clone())
}

pub fn new_writer() -> TreeWriter {
    TreeWriter::open(MemoryStorage::initialized(), rules(), MEMORY_BYTES).unwrap()
}

pub fn credentials() -> Credentials {
    Credentials::of_peer(Ipv4Addr::LOCALHOST.into())
}

pub fn prepare(
    writer: &mut TreeWriter,
    credentials: &Credentials,
    write: Result<Write, Malformed>,
) -> (Staged, RawTxn) {
    let zxid = writer.staged_zxid().next();
    let header = TxnHeader {
        session: SESSION,
        cxid: 1,
        zxid,
        time_ms: zxid.0,
    };
    let requester = Requester {
        credentials,
        session: Ok(()),
        membership: Ok(b""),
    };
    let mut bytes = BytesMut::new();
    let staged = writer.prepare(header, &requester, write, &mut bytes);
    (staged.unwrap(), RawTxn::new(bytes.freeze()).unwrap())
}

pub fn publish(writer: &mut TreeWriter, staged: Staged) {
    let tree = writer.tree().clone();
    writer.publish(&mut tree.write(), staged);
    store_if_due(writer);
}

pub fn store_if_due(writer: &mut TreeWriter) {
    if let Some(batch) = writer.poll_flush() {
        batch.write().unwrap();
        writer.on_flushed();
    }
}

/// Whatever a leader logs, a follower must read and agree with.
pub fn follow(follower: &mut TreeWriter, raw: &RawTxn) {
    let txn = Txn::decode(&raw.bytes).unwrap();
    let staged = follower.stage(&txn, raw.bytes.len()).unwrap();
    assert!(staged.agrees_with(txn.digest), "{txn:?}");
    publish(follower, staged);
}

/// Whatever is stored, a restart must open and another server must accept as a snapshot.
pub fn check_stored(storage: Arc<dyn Storage>) {
    let mut body = Vec::new();
    tree::dump(&*storage, &mut body).unwrap();
    let mut import = Import::new(MemoryStorage::initialized(), rules(), MEMORY_BYTES).unwrap();
    assert!(import.read_body(&mut BytesMut::from(&*body)).unwrap());
    let (copy, _) = import
        .finish(tree::stored_zxid(&*storage).unwrap())
        .unwrap();

    let [original, copy] = [storage, copy].map(|storage| {
        let writer = TreeWriter::open(storage, rules(), MEMORY_BYTES).unwrap();
        let summary = writer.tree().read().summary;
        (summary.nodes, summary.ephemerals, summary.digest)
    });
    assert_eq!(original, copy);
}

/// Stores all that is published, by way of a transaction that counts as a whole flush batch.
pub fn flush(writer: &mut TreeWriter) -> Arc<dyn Storage> {
    let (_, raw) = prepare(writer, &credentials(), Err(Malformed::Invalid));
    writer.discard_staged();
    let staged = writer.stage(&Txn::decode(&raw.bytes).unwrap(), 1 << 30);
    publish(writer, staged.unwrap());
    writer.tree().storage().clone()
}
