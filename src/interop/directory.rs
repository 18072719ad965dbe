//! Java's `version-2` directories: what is in them, and the fence that keeps Java from starting.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jute::{Epoch, Zxid};
use tracing::info;

use crate::config::StorageConfig;
use crate::store::StoreError;
use crate::store::files::{self, AtPath};

pub const VERSION_2: &str = "version-2";
pub const SNAPSHOT: &str = "snapshot";
pub const LOG: &str = "log";
pub const ACCEPTED_EPOCH: &str = "acceptedEpoch";
pub const CURRENT_EPOCH: &str = "currentEpoch";

/// Java takes this for its newest log, cannot read it, and exits. No purge deletes it.
const FENCE: &str = "log.7fffffffffffffff";
const FENCE_TEXT: &str = "\
Ironkeeper holds this server's data now, in ironkeeper-tree and ironkeeper-log.
This file keeps Java ZooKeeper from starting without that data. Do not delete it:
to go back to Java, stop the server and run `ironkeeper export ZOO_CFG`.
";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Epochs {
    pub accepted: Epoch,
    pub current: Epoch,
}

impl Epochs {
    /// The epochs of a server that also holds this transaction.
    pub fn with(self, last: Zxid) -> Self {
        let current = self.current.max(last.epoch());
        let accepted = self.accepted.max(current);
        Self { accepted, current }
    }
}

/// The two may be one directory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JavaDirectories {
    pub snapshots: PathBuf,
    pub logs: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JavaFile {
    /// The zxid in the file's name.
    pub zxid: Zxid,
    pub path: PathBuf,
    pub bytes: u64,
    modified: SystemTime,
}

/// Each list is ascending.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JavaFiles {
    pub snapshots: Vec<JavaFile>,
    pub logs: Vec<JavaFile>,
    epochs: Vec<JavaFile>,
}

impl JavaDirectories {
    pub fn of(config: &StorageConfig) -> Self {
        Self {
            snapshots: config.data_dir.join(VERSION_2),
            logs: config.data_log_dir.join(VERSION_2),
        }
    }

    fn each(&self) -> impl Iterator<Item = &Path> {
        let is_same = self.snapshots == self.logs
            || (self.snapshots.canonicalize().ok())
                .is_some_and(|it| self.logs.canonicalize().ok() == Some(it));
        let both = [&*self.snapshots, &*self.logs].into_iter();
        both.take(if is_same { 1 } else { 2 })
    }

    pub fn list(&self) -> Result<JavaFiles, StoreError> {
        let mut found = JavaFiles::default();
        for directory in self.each() {
            found.add(directory)?;
        }
        for list in [&mut found.snapshots, &mut found.logs, &mut found.epochs] {
            list.sort_by(|left, right| (left.zxid, &left.path).cmp(&(right.zxid, &right.path)));
        }
        Ok(found)
    }

    /// Java refuses these too: they were written with other settings, and may be another history.
    pub fn refuse_misplaced(&self, found: &JavaFiles) -> Result<(), StoreError> {
        let logs = self.each().last().expect("there is a directory");
        let homes = [(&found.snapshots, &*self.snapshots), (&found.logs, logs)];
        for (list, home) in homes {
            if let Some(file) = list.iter().find(|file| file.path.parent() != Some(home)) {
                let cause = format!(
                    "such files belong in {}; are dataDir and dataLogDir right?",
                    home.display()
                );
                return Err(StoreError::new(&file.path, cause));
            }
        }
        Ok(())
    }

    /// A missing file counts as 0.
    pub fn epochs(&self) -> Result<Epochs, StoreError> {
        let read = |name| {
            let path = self.snapshots.join(name);
            if !path.try_exists().at(&path)? {
                return Ok(Epoch(0));
            }
            let number = fs::read_to_string(&path).at(&path)?.trim().parse::<i32>();
            let cause = "it must hold a decimal number and nothing else, from offset 0";
            // A member without data writes -1.
            Ok(Epoch(number.or(Err(cause)).at(&path)?.max(0)))
        };
        Ok(Epochs {
            accepted: read(ACCEPTED_EPOCH)?,
            current: read(CURRENT_EPOCH)?,
        })
    }

    fn fences(&self) -> impl Iterator<Item = PathBuf> {
        self.each().map(|directory| directory.join(FENCE))
    }

    pub fn any_fence(&self) -> Option<PathBuf> {
        self.fences().find(|fence| fence.exists())
    }

    pub fn is_fenced(&self) -> bool {
        self.fences().all(|fence| fence.exists())
    }

    pub fn fence(&self) -> Result<(), StoreError> {
        self.each().try_for_each(files::create_directory)?;
        let mut missing = self.fences().filter(|fence| !fence.exists());
        missing.try_for_each(|fence| files::replace(&fence, FENCE_TEXT.as_bytes()))
    }

    pub fn lift_fence(&self) -> Result<(), StoreError> {
        self.fences().try_for_each(|fence| files::remove(&fence))
    }

    /// Moves Java's files into a new subdirectory, since `version-2` may be a mount point.
    pub fn set_aside(&self) -> Result<(), StoreError> {
        let found = self.list()?;
        let is_free = |name: &String| self.each().all(|it| !it.join(name).exists());
        let name = (1..)
            .map(|number| format!("set-aside-{number}"))
            .find(is_free);
        let name = name.expect("a free number");
        for directory in self.each() {
            let aside = directory.join(&name);
            // In this order, what is left at any moment is the whole history or lacks a snapshot.
            let all = [&found.snapshots, &found.logs, &found.epochs].into_iter();
            let here = all
                .flatten()
                .filter(|it| it.path.parent() == Some(directory));
            let here: Vec<_> = here.map(|file| &file.path).collect();
            if here.is_empty() {
                continue;
            }
            files::create_directory(&aside)?;
            for path in here {
                fs::rename(path, aside.join(path.file_name().unwrap_or_default())).at(path)?;
            }
            files::sync_directory(&aside)?;
            files::sync_directory(directory)?;
            info!(directory = ?aside, "Java's files are kept here, and are no longer needed");
        }
        Ok(())
    }
}

impl JavaFiles {
    pub fn first(&self) -> Option<&JavaFile> {
        let all = [&self.snapshots, &self.logs, &self.epochs];
        all.into_iter().flatten().next()
    }

    fn add(&mut self, directory: &Path) -> Result<(), StoreError> {
        if !directory.try_exists().at(directory)? {
            return Ok(());
        }
        for entry in directory.read_dir().at(directory)? {
            let path = entry.at(directory)?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let (list, zxid) = match parse_file_name(&name) {
                (SNAPSHOT, Some(zxid)) => (&mut self.snapshots, zxid),
                (LOG, Some(zxid)) if name != FENCE => (&mut self.logs, zxid),
                (ACCEPTED_EPOCH | CURRENT_EPOCH, _) => (&mut self.epochs, Zxid::ZERO),
                _ => continue,
            };
            let metadata = path.metadata().at(&path)?;
            list.push(JavaFile {
                zxid,
                bytes: metadata.len(),
                modified: metadata.modified().at(&path)?,
                path,
            });
        }
        Ok(())
    }
}

pub fn file_name(kind: &str, zxid: Zxid) -> String {
    format!("{kind}.{:x}", zxid.0)
}

/// The file's kind and zxid. As in Java, anything may follow a second dot.
pub fn parse_file_name(name: &str) -> (&str, Option<Zxid>) {
    let mut parts = name.split('.');
    let (kind, hex) = (parts.next().unwrap_or_default(), parts.next());
    let zxid = hex.and_then(|hex| i64::from_str_radix(hex, 16).ok());
    (kind, zxid.filter(|zxid| *zxid >= 0).map(Zxid))
}
