//! The files that this process has open, and whether they are still the ones at their paths.
//!
//! SQLite goes on writing to a file that was deleted or overwritten, and reports no error.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::error::{Loss, StoreError};

const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
/// The byte of SQLite's header that gives the journal mode.
const JOURNAL_MODE_OFFSET: usize = 18;
const ROLLBACK_JOURNAL_MODE: u8 = 1;

/// Closing any descriptor of a file drops all of the process's POSIX locks on it, SQLite's too. So
/// the stores of one process share one descriptor for each file, and the last of them closes it.
static DESCRIPTORS: Mutex<BTreeMap<FileId, Weak<File>>> = Mutex::new(BTreeMap::new());

/// Identifies a file, whatever its name is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }

    /// Returns `None` if there is no file at the path.
    fn at(path: &Path) -> io::Result<Option<Self>> {
        match path.metadata() {
            Ok(metadata) => Ok(Some(Self::of(&metadata))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// The start of SQLite's header, up to the journal mode. It doesn't change while a store is open.
#[derive(PartialEq, Eq)]
pub struct Header([u8; JOURNAL_MODE_OFFSET + 1]);

impl Header {
    /// Whether this is a database without a write-ahead log, as `migdeck backup` writes it.
    pub fn uses_rollback_journal(&self) -> bool {
        self.0.starts_with(SQLITE_MAGIC) && self.0[JOURNAL_MODE_OFFSET] == ROLLBACK_JOURNAL_MODE
    }
}

/// The database file. It must be dropped after the SQLite connections to the same file.
pub struct OpenFile {
    path: PathBuf,
    id: FileId,
    file: Arc<File>,
}

impl OpenFile {
    pub fn open(path: PathBuf) -> Result<Self, StoreError> {
        let id = FileId::at(&path)
            .map_err(StoreError::cannot_open)?
            .ok_or(Loss::Deleted)?;
        let mut descriptors = DESCRIPTORS.lock();
        descriptors.retain(|_, file| file.strong_count() > 0);
        let file = match descriptors.get(&id).and_then(Weak::upgrade) {
            Some(file) => file,
            None => Arc::new(File::open(&path).map_err(StoreError::cannot_open)?),
        };
        descriptors.insert(id, Arc::downgrade(&file));
        Ok(Self { path, id, file })
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// Fails if the file is empty.
    pub fn header(&self) -> Result<Header, StoreError> {
        let mut bytes = [0; JOURNAL_MODE_OFFSET + 1];
        if self.file.read_at(&mut bytes, 0)? == 0 {
            return Err(Loss::Emptied.into());
        }
        Ok(Header(bytes))
    }

    /// Fails unless the file is still at its path, and has not been emptied or overwritten.
    pub fn verify(&self, expected: &Header) -> Result<(), StoreError> {
        let id = FileId::at(&self.path)?.ok_or(Loss::Deleted)?;
        if id != self.id || self.header()? != *expected {
            return Err(Loss::ReplacedWhileOpen.into());
        }
        Ok(())
    }
}

/// The write-ahead log. SQLite takes no locks on it, so it can be opened and closed freely.
pub struct OpenWal {
    path: PathBuf,
    file: File,
}

impl OpenWal {
    /// Returns `None` if there is no log, as on a file system that can't have one.
    pub fn open(path: PathBuf) -> io::Result<Option<Self>> {
        match File::open(&path) {
            Ok(file) => Ok(Some(Self { path, file })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Fails unless the log is still at its path.
    pub fn verify(&self) -> Result<(), StoreError> {
        let metadata = self.file.metadata()?;
        if metadata.nlink() == 0 {
            return Err(Loss::WalDeleted.into());
        }
        // Another process moves the log aside when it finds a backup in the database's place.
        if FileId::at(&self.path)? != Some(FileId::of(&metadata)) {
            return Err(Loss::ReplacedWhileOpen.into());
        }
        Ok(())
    }
}
