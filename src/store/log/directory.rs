//! The log's directory, as the log, its readers and the recycler share it.

use std::collections::VecDeque;
use std::fs;
use std::mem;
use std::path::{Path, PathBuf};

use jute::Trailing;
use parking_lot::{Condvar, Mutex};

use super::manifest::{Manifest, Segment, SegmentIdentity};
use super::segment::SegmentWriter;
use crate::store::files::{self, AtPath, StoreError};

pub struct LogDirectory {
    pub path: PathBuf,
    /// Nobody holds this while waiting for the disk.
    pub contents: Mutex<Contents>,
    /// Tells the recycler that `contents` has changed.
    pub changed: Condvar,
    /// Held while the manifest is replaced, so that an older one never follows a newer one.
    saving: Mutex<()>,
}

pub struct Contents {
    /// What the next save writes.
    pub manifest: Manifest,
    pub spare: SpareState,
    /// Files that `manifest` does not list, though the one on disk may.
    pub unlisted: Vec<u64>,
    /// Files that no manifest lists.
    pub unused: VecDeque<u64>,
    pub is_closed: bool,
    last_number: u64,
}

pub enum SpareState {
    Unwanted,
    Wanted,
    /// The log's segment is full.
    Overdue,
    /// The manifest on disk lists the spare.
    Ready(SegmentWriter),
}

impl LogDirectory {
    /// `manifest` has no spare.
    pub fn new(path: &Path, manifest: Manifest) -> Result<Self, StoreError> {
        let mut unlisted = files::numbered(path)?;
        let last_number = unlisted.iter().copied().max().unwrap_or(0);
        unlisted.retain(|number| !manifest.lists(*number));
        let contents = Contents {
            manifest,
            spare: SpareState::Unwanted,
            unlisted,
            unused: VecDeque::new(),
            is_closed: false,
            last_number,
        };
        Ok(Self {
            path: path.to_owned(),
            contents: contents.into(),
            changed: Condvar::new(),
            saving: Mutex::default(),
        })
    }

    pub fn segments(&self) -> Vec<Segment> {
        self.contents.lock().manifest.segments.clone()
    }

    /// With a new salt, nothing that a recycled file held passes for a group.
    pub fn new_identity(&self, synced: bool) -> SegmentIdentity {
        let last = &mut self.contents.lock().last_number;
        *last += 1;
        SegmentIdentity {
            number: *last,
            salt: files::random_number(),
            synced,
        }
    }

    /// Takes the log's manifest for the next save. The spare stays, until it is among the segments.
    pub fn update(&self, manifest: &Manifest) {
        let contents = &mut *self.contents.lock();
        let old = mem::replace(&mut contents.manifest, manifest.clone());
        contents.manifest.spare = Trailing(old.spare.0.filter(|it| !manifest.lists(it.number)));
        let numbers = old.segments.iter().map(|it| it.number);
        (contents.unlisted).extend(numbers.filter(|number| !manifest.lists(*number)));
        self.changed.notify_one();
    }

    /// Replaces the manifest on disk with the latest.
    pub fn save(&self) -> Result<(), StoreError> {
        let _saving = self.saving.lock();
        let (manifest, unlisted) = {
            let contents = &mut *self.contents.lock();
            (contents.manifest.clone(), mem::take(&mut contents.unlisted))
        };
        manifest.save(&self.path)?;
        self.contents.lock().unused.extend(unlisted);
        self.changed.notify_one();
        Ok(())
    }

    pub fn delete_unused(&self) -> Result<(), StoreError> {
        let unused = mem::take(&mut self.contents.lock().unused);
        let mut paths = unused.iter().map(|it| files::path_of(&self.path, *it));
        paths.try_for_each(|path| fs::remove_file(&path).at(&path))
    }

    pub fn ask_for_spare(&self) {
        let spare = &mut self.contents.lock().spare;
        if matches!(spare, SpareState::Unwanted) {
            *spare = SpareState::Wanted;
            self.changed.notify_one();
        }
    }

    pub fn take_spare(&self) -> Option<SegmentWriter> {
        let spare = &mut self.contents.lock().spare;
        if let SpareState::Ready(writer) = mem::replace(spare, SpareState::Overdue) {
            *spare = SpareState::Unwanted;
            return Some(writer);
        }
        self.changed.notify_one();
        None
    }

    pub fn close(&self) {
        self.contents.lock().is_closed = true;
        self.changed.notify_one();
    }
}
