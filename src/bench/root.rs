//! The node that a run works under. Between phases its children are numbered from 0 with no
//! gaps, so their count says which exist and they never need listing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use jute::{Buffer, Decode, ErrorCode, OpCode, Stat};

use super::nodes::{self, Child, NodeRequest};
use super::options::Options;
use super::pool::{LockedWorker, WorkerPool};
use super::worker::RequestSource;
use crate::client::Session;

/// For each session. A directory is a large request, so fewer directories are in flight.
const NODES_IN_FLIGHT: usize = 64;
const DIRECTORIES_IN_FLIGHT: usize = 1;

pub struct Root {
    path: String,
    directory_size: Option<u16>,
    nodes: u32,
    pub children: Children,
}

/// Counts the root's children, including those whose creation is in flight.
#[derive(Clone)]
pub struct Children(Arc<AtomicU64>);

impl Children {
    pub fn next_child(&self) -> Child {
        self.0.fetch_add(1, Relaxed)
    }

    /// Numbers for children that will be gone again when the phase ends, and so do not count.
    pub fn transient(&self) -> Self {
        Self(Arc::new(self.0.load(Relaxed).into()))
    }
}

impl Root {
    /// Creates the root, or takes over one that an earlier run left. Any other node is refused.
    pub async fn claim(session: &mut Session, options: &Options) -> Result<Self> {
        let path = options.root.as_str();
        let mut label = format!("ironkeeper bench: values of {} bytes", options.value_size);
        if let Some(size) = options.directory_size {
            label += &format!(" in directories of {size}");
        }
        if options.changing_values {
            label += " that change";
        }
        let creation = nodes::create(path, label.as_bytes());
        match session.call(OpCode::CREATE, creation).await? {
            Ok(_) | Err(ErrorCode::NODE_EXISTS) => {}
            Err(ErrorCode::NO_NODE) => bail!("its parent does not exist"),
            Err(ErrorCode::BAD_ARGUMENTS) => bail!("it is not a valid path"),
            Err(error) => bail!("creating it failed with error code {}", error.0),
        }
        let reply = session.require(OpCode::GET_DATA, nodes::read(path)).await?;
        let (data, stat) = <(Buffer, Stat)>::decode(reply)?;
        ensure!(
            data == Some(label.as_bytes()),
            "it exists, and no run with this --value-size, --directory-size and --changing-values made it; choose another --root"
        );
        let count = u64::try_from(stat.num_children).context("it has a negative child count")?;
        Ok(Self {
            path: path.to_owned(),
            directory_size: options.directory_size,
            nodes: options.nodes,
            children: Children(Arc::new(count.into())),
        })
    }

    /// Brings the tree to the size that the options ask for, in whole directories.
    pub async fn restore(&self, pool: &WorkerPool) -> Result<()> {
        let children = self.nodes.div_ceil(self.directory_size.unwrap_or(1).into());
        self.resize(pool, children.into()).await
    }

    /// Creates or deletes children until there are `target`.
    async fn resize(&self, pool: &WorkerPool, target: u64) -> Result<()> {
        let count = self.children.0.load(Relaxed);
        if count == target {
            return Ok(());
        }
        let verb = if count < target {
            "Creating"
        } else {
            "Deleting"
        };
        let (things, in_flight) = match self.directory_size {
            None => ("nodes", NODES_IN_FLIGHT),
            Some(_) => ("directories", DIRECTORIES_IN_FLIGHT),
        };
        let phase = format!("{verb} {} {things}", count.abs_diff(target));
        let task = |mut worker: LockedWorker| {
            let children = self.children.clone();
            async move {
                worker
                    .pipeline(Resize { children, target }, in_flight)
                    .await
            }
        };
        pool.run(&phase, task).await
    }

    pub async fn remove(&self, pool: &WorkerPool) -> Result<()> {
        self.resize(pool, 0).await?;
        let (session, deletion) = (&mut pool.any_worker().session, nodes::delete(&self.path));
        let outcome = session.require(OpCode::DELETE, deletion).await;
        outcome.map(drop).context("cannot delete the root")
    }
}

struct Resize {
    children: Children,
    target: u64,
}

impl RequestSource for Resize {
    fn next_request(&mut self, _: Instant) -> Option<NodeRequest> {
        let step = |count| match count {
            _ if count < self.target => Some(count + 1),
            _ if count > self.target => Some(count - 1),
            _ => None,
        };
        let count = self.children.0.fetch_update(Relaxed, Relaxed, step).ok()?;
        Some(if count < self.target {
            NodeRequest::Create(count)
        } else {
            NodeRequest::Delete(count - 1)
        })
    }
}
