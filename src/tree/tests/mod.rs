mod acls;
mod limits;
mod loading;
mod model;
mod partial;
mod past;
mod random;
mod replay;

use std::sync::Arc;

use jute::{SessionId, TxnHeader, Zxid};

use super::*;
use crate::config::Config;

fn open_writer(storage: &Arc<MemoryStorage>, memory_bytes: usize) -> TreeWriter {
    let rules = Arc::new(Config::for_tests("").rules);
    TreeWriter::open(storage.clone(), rules, memory_bytes).unwrap()
}

fn header(session: SessionId, zxid: Zxid) -> TxnHeader {
    TxnHeader {
        session,
        cxid: 1,
        zxid,
        time_ms: 1000 + zxid.0,
    }
}

fn publish(writer: &mut TreeWriter, staged: Staged) -> Outcome {
    let tree = writer.tree().clone();
    writer.publish(&mut tree.write(), staged)
}

/// Runs a read to its end, fetching whatever it misses.
fn read<T>(tree: &Tree, read: impl Fn(&View) -> Result<T, Unloaded>) -> T {
    tree.query(read).unwrap()
}

fn attempt<T>(
    tree: &Tree,
    loads: &Loads,
    read: impl Fn(&View) -> Result<T, Unloaded>,
) -> Result<T, Vec<Missing>> {
    let published = tree.read();
    let view = View::new(&published, Some(loads));
    read(&view).map_err(|Unloaded| view.into_missing())
}

#[test]
fn a_new_tree_has_javas_digest() {
    let writer = open_writer(&MemoryStorage::initialized(), 0);
    let summary = writer.tree().read().summary;
    assert_eq!((summary.digest, summary.nodes), (1_371_985_504, 4));
}
