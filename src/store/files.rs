//! File operations that survive a power cut, and errors that name their file.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Advice, fadvise};

use crate::config::FileChange;
use crate::tree::StorageError;

const DELETED_BYTES_PER_SECOND: f64 = 512e6;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct StoreError {
    path: PathBuf,
    cause: String,
}

impl StoreError {
    pub fn new(path: &Path, cause: impl Display) -> Self {
        Self {
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
}

impl From<StoreError> for StorageError {
    fn from(error: StoreError) -> Self {
        Self::new(error)
    }
}

/// Names the file in any error.
pub trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T, StoreError>;
}

impl<T, E: Display> AtPath<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|cause| StoreError::new(path, cause))
    }
}

pub fn sync_directory(path: &Path) -> Result<(), StoreError> {
    File::open(path)
        .and_then(|directory| directory.sync_all())
        .at(path)
}

/// Creates a directory and its missing ancestors, durably.
pub fn create_directory(path: &Path) -> Result<(), StoreError> {
    let path = std::path::absolute(path).at(path)?;
    if let Some(parent) = path.parent().filter(|_| !path.is_dir()) {
        create_directory(parent)?;
        fs::create_dir_all(&path).at(&path)?;
        sync_directory(parent)?;
    }
    Ok(())
}

/// Gives a file new contents, durably. A crash leaves the old ones or the new.
pub fn replace(path: &Path, contents: &[u8]) -> Result<(), StoreError> {
    replace_with(path, |file| file.write_all(contents))
}

/// Like [`replace`], for a file that holds a secret.
pub fn replace_private(path: &Path, contents: &[u8]) -> Result<(), StoreError> {
    replace_with_mode(path, 0o600, |file| file.write_all(contents))
}

/// Changes a file of the configuration, which may hold secrets: it gets `model`'s permissions.
pub fn apply(change: &FileChange, model: &Path) -> Result<(), StoreError> {
    match change {
        FileChange::Write(path, contents) => {
            let permissions = model.metadata().at(model)?.permissions();
            // Whoever could open the draft for a moment could read all that it gets.
            replace_with_mode(path, 0o600, |file| {
                file.get_ref().set_permissions(permissions)?;
                file.write_all(contents)
            })
        }
        FileChange::Remove(path) => remove(path),
    }
}

/// Removes a file durably, if it exists.
pub fn remove(path: &Path) -> Result<(), StoreError> {
    if path.try_exists().at(path)? {
        fs::remove_file(path).at(path)?;
        sync_parent(path)?;
    }
    Ok(())
}

/// Deletes a file, and says how long to wait before the next. Freeing blocks keeps the file system's
/// journal or the disk busy, and the log's syncs would queue behind a run of deletions.
pub fn delete_with_pause(path: &Path) -> Result<Duration, StoreError> {
    let bytes = path.metadata().at(path)?.len();
    fs::remove_file(path).at(path)?;
    Ok(Duration::from_secs_f64(
        bytes as f64 / DELETED_BYTES_PER_SECOND,
    ))
}

/// Like [`replace`], for contents that are streamed.
pub fn replace_with<T, E: Display>(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> Result<T, E>,
) -> Result<T, StoreError> {
    replace_with_mode(path, 0o666, write)
}

fn replace_with_mode<T, E: Display>(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&mut BufWriter<File>) -> Result<T, E>,
) -> Result<T, StoreError> {
    // Java would take `log.1.tmp` for a log.
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".tmp".as_ref()]);
    let draft = path.with_file_name(name);
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(mode)
        .open(&draft);
    let mut file = BufWriter::new(file.at(&draft)?);
    let written = write(&mut file).at(&draft)?;
    file.into_inner().at(&draft)?.sync_all().at(&draft)?;
    fs::rename(&draft, path).at(path)?;
    sync_parent(path)?;
    Ok(written)
}

fn sync_parent(path: &Path) -> Result<(), StoreError> {
    sync_directory(&std::path::absolute(path).at(path)?.with_file_name(""))
}

/// Makes the next read of a synced file come from the disk, where the kernel takes the advice.
pub fn drop_cached_pages(file: &File) {
    let _ = fadvise(file, 0, None, Advice::DontNeed);
}

/// Holds a directory until the file is closed or the process ends.
pub fn lock(directory: &Path) -> Result<File, StoreError> {
    let path = directory.join("lock");
    let file = File::options()
        .create(true)
        .append(true)
        .open(&path)
        .at(&path)?;
    // It may take several tries, since `is_locked` holds the lock for a moment.
    const TRIES: usize = 10;
    const PAUSE: Duration = Duration::from_millis(10);
    for _ in 0..TRIES {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
            Err(TryLockError::Error(error)) => return Err(error).at(&path),
        }
    }
    Err(StoreError::new(directory, "it is in use by another server"))
}

/// Whether a server holds the directory.
pub fn is_locked(directory: &Path) -> bool {
    File::open(directory.join("lock"))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A number that is not 0, and that no client can guess.
pub fn random_number() -> u64 {
    rand::random_range(1..=u64::MAX)
}

/// Where the segment or tree with this number is.
pub fn path_of(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("{number:016x}"))
}

/// The numbers of the segments or trees in a directory.
pub fn numbered(directory: &Path) -> Result<Vec<u64>, StoreError> {
    let mut numbers = Vec::new();
    for entry in directory.read_dir().at(directory)? {
        let path = entry.at(directory)?.path();
        let number = path
            .file_name()
            .and_then(|name| u64::from_str_radix(name.to_str()?, 16).ok());
        numbers.extend(number.filter(|number| path_of(directory, *number) == path));
    }
    Ok(numbers)
}
