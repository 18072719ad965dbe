//! Bringing the tree up to the end of the log, at a start.

use std::sync::Arc;

use anyhow::{Context, ensure};
use jute::{Decode, Txn};
use tracing::info;

use crate::config::Config;
use crate::store::Store;
use crate::tree::Writer;

pub fn recover(config: &Config, store: &mut Store) -> anyhow::Result<Writer> {
    let mut writer = Writer::open(
        store.tree.clone(),
        Arc::new(config.rules.clone()),
        store.spare_bytes,
    )?;
    let tree = writer.tree().clone();
    let stored = tree.read().summary.zxid;
    let mut cursor = store.log.recover(stored)?;
    let mut replayed = 0_u64;
    while let Some(group) = cursor.next_group()? {
        for raw in group.txns {
            let txn = Txn::decode(&raw.bytes)
                .with_context(|| format!("transaction {} in the log", raw.zxid))?;
            let staged = writer.stage(&txn, raw.bytes.len())?;
            ensure!(
                staged.agrees_with(txn.digest),
                "the tree does not match the log's digest at {}",
                raw.zxid
            );
            writer.publish(&mut tree.write(), staged);
            replayed += 1;
        }
        if let Some(generation) = writer.poll_generation() {
            generation.write()?;
            writer.on_generation_written();
        }
    }
    info!(zxid = %store.log.last(), replayed, "the tree is ready");
    Ok(writer)
}
