//! The server's end of `history`, `restore` and `--at`. It only hands out pages of records and takes
//! writes. The command puts the past together, so a large subtree costs the server no memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jute::{ErrorCode, Features, OpCode, ServerId, Zxid, records};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::admin::current_tree::{await_flush, await_sync};
use crate::admin::members::{Answers, MemberRequest, NoAnswer, QUICK, Unanswered, split};
use crate::admin::{Admin, Cost, Encoded};
use crate::replica::{HistoryJob, OperatorInput, OperatorWrite};
use crate::store::HistoryFiles;
use crate::tree::{self, ImageReader, NodeImage};

/// For a page, which may queue behind other listings, and for a purge.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(20);
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// An answer ends with the node that takes it past this.
const NODE_BYTES: usize = 1 << 20;
const STOPPING: &str = "the server is starting or stopping";

#[derive(Serialize, Deserialize)]
pub struct HistoryReport {
    pub own_id: i64,
    /// This server has stored its tree, and written its history, at least this far.
    pub stored: i64,
    /// Whether that is as far as any member had acknowledged before the request.
    pub is_current: bool,
    pub members: MemberRanges,
    /// Whether the leader takes a [`jute::RestoreRequest`].
    pub takes_restores: bool,
    pub max_request_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct MemberRanges {
    /// Each member's [`HistoryRange`](crate::store::HistoryRange)s.
    pub ranges: BTreeMap<i64, Encoded>,
    pub unanswered: Vec<Unanswered>,
}

records! {
    /// The first of the nodes that were asked for, as of one transaction.
    pub struct StoredNodes {
        zxid: Zxid,
        nodes: Vec<Option<NodeImage>>,
    }
}

/// It needs no leader, since the past is most wanted during an incident.
pub async fn report(admin: &Arc<Admin>) -> Result<HistoryReport> {
    let monitor = &admin.monitor;
    let is_current = await_sync(monitor).await.is_ok();
    let tree = monitor.last_tree().context(STOPPING)?;
    (await_flush(monitor, &tree).await).context("this server cannot give its tree")?;
    let stored = move |_: &Admin| tree::stored_zxid(&**tree.storage());
    let stored = admin.clone().run_blocking(Cost::Fixed, stored).await?;
    let takes_restores = monitor.query(|it| it.peer().leader_has(Features::RESTORE));
    Ok(HistoryReport {
        own_id: admin.own_id().0,
        stored: stored.0,
        is_current,
        members: ranges(admin).await,
        takes_restores: takes_restores.await.context(STOPPING)?,
        max_request_bytes: admin.config.clients.max_frame_bytes,
    })
}

pub async fn ranges(admin: &Arc<Admin>) -> MemberRanges {
    let ranges = admin.ask_members(&MemberRequest::HistoryRanges, QUICK);
    let (ranges, unanswered) = of_those_with_history(ranges.await);
    let ranges = ranges.into_iter().map(|(id, it)| (id.0, it)).collect();
    MemberRanges { ranges, unanswered }
}

/// Java and older releases keep none.
fn of_those_with_history<T>(mut answers: Answers<T>) -> (BTreeMap<ServerId, T>, Vec<Unanswered>) {
    answers.retain(|_, it| !matches!(it, Err(NoAnswer::Unsupported)));
    split(answers)
}

pub async fn own_ranges(admin: &Arc<Admin>) -> Result<Encoded> {
    let (sender, written) = oneshot::channel();
    (admin.monitor).operate(OperatorInput::History(HistoryJob::Barrier(sender)));
    written.await.context(STOPPING)?;
    let list = |it: &Admin| HistoryFiles::open(&it.config.storage).map(|it| it.ranges());
    let ranges = admin.clone().run_blocking(Cost::Fixed, list).await?;
    Ok(Encoded::new(&ranges))
}

pub async fn scan(admin: &Admin, member: ServerId, scan: Encoded) -> Result<Encoded> {
    let request = MemberRequest::ScanHistory(scan);
    let page = admin.ask_member(member, &request, MEMBER_TIMEOUT).await;
    page.map_err(|cause| anyhow!("server {member} {cause}"))
}

pub async fn own_scan(admin: &Arc<Admin>, scan: Encoded) -> Result<Encoded> {
    let read = move |it: &Admin| {
        let page = HistoryFiles::open(&it.config.storage)?.scan(&scan.decode()?)?;
        Ok(Encoded::new(&page))
    };
    admin.clone().run_blocking(Cost::Listing, read).await
}

/// The history is always written as far as the stored tree.
pub async fn read_nodes(admin: &Arc<Admin>, paths: Vec<String>) -> Result<Encoded> {
    let tree = admin.monitor.last_tree().context(STOPPING)?;
    let read = move |_: &Admin| {
        let (records, mut nodes, mut bytes) = (tree.storage().snapshot(), Vec::new(), 0);
        let (zxid, mut reader) = (tree::stored_zxid(&*records)?, ImageReader::new(&*records));
        while bytes < NODE_BYTES
            && let Some(path) = paths.get(nodes.len())
        {
            let node = reader.node(path)?;
            bytes += node.as_ref().map_or(0, NodeImage::bytes);
            nodes.push(node);
        }
        Ok(Encoded::new(&StoredNodes { zxid, nodes }))
    };
    admin.clone().run_blocking(Cost::Listing, read).await
}

/// Gives the members that may still have their history.
pub async fn purge(admin: &Arc<Admin>) -> Vec<Unanswered> {
    let purged = admin.ask_members::<()>(&MemberRequest::PurgeHistory, MEMBER_TIMEOUT);
    of_those_with_history(purged.await).1
}

pub async fn own_purge(admin: &Admin) -> Result<()> {
    let synced = await_sync(&admin.monitor).await.map(drop);
    let (sender, purged) = oneshot::channel();
    (admin.monitor).operate(OperatorInput::History(HistoryJob::Purge(sender)));
    purged.await.context(STOPPING)?.map_err(|it| anyhow!(it))?;
    synced.context("it has deleted its history, but may yet record earlier changes")
}

/// The index of the operation that was refused, and its error code.
#[derive(Serialize, Deserialize)]
pub struct Refused(pub usize, pub i32);

/// One transaction of a restore.
pub async fn write(admin: &Admin, opcode: OpCode, body: Encoded) -> Result<Option<Refused>> {
    let write = OperatorWrite {
        opcode,
        body: body.0.into(),
        command: "restore",
    };
    let outcome = timeout(WRITE_TIMEOUT, admin.monitor.write(write)).await;
    let outcome = outcome
        .ok()
        .flatten()
        .context("the leader was lost, so a transaction has no known outcome")?;
    Ok(outcome.map(|(index, ErrorCode(code))| Refused(index, code)))
}
