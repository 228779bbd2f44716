//! The file `history.db`. Each read and each write opens a connection of its own, so the file can
//! be moved away at any time, and a daemon keeps no cache for it.

mod read;
mod weights;
mod write;

use std::io::ErrorKind;

use std::path::{Path, PathBuf};

use migdeck_shared::{Code, Problem};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use rusqlite_migration::{M, Migrations};
use tempfile::NamedTempFile;

pub use read::{Reader, StoredRun};

use super::recorder::Batch;
use crate::store::{BUSY_TIMEOUT, StoreError, copy_database};

/// A migration that was released is never edited. Each format has a sample in tests/stores.
const MIGRATIONS: &[M<'_>] = &[M::up(include_str!("v1.sql"))];
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"MIGH");

type Result<T, E = StoreError> = std::result::Result<T, E>;

pub struct Database {
    path: PathBuf,
}

impl Database {
    pub fn new(data_dir: &Path) -> Self {
        Self {
            path: data_dir.join("history.db"),
        }
    }

    /// Runs `work` in one transaction. If there is no file, it sees an empty history.
    pub fn read<T>(&self, work: impl FnOnce(&mut Reader<'_>) -> Result<T>) -> Result<T, Problem> {
        let read = || {
            let mut connection = self.open_or_empty()?;
            let transaction = connection.transaction()?;
            work(&mut Reader::new(&transaction)?)
        };
        read().map_err(|error| self.problem("read", error))
    }

    /// Writes all of the batch or none of it.
    pub fn write(&self, batch: &Batch) -> Result<(), Problem> {
        self.change(|db| write::batch(db, batch))
    }

    pub fn prune(&self, now_ms: u64, retention_ms: u64) -> Result<(), Problem> {
        self.change(|db| write::prune(db, now_ms, retention_ms))
    }

    pub fn back_up(&self, to: &Path) -> Result<(), Problem> {
        let connection = self.open_or_empty();
        let connection = connection.map_err(|error| self.problem("read", error))?;
        copy_database(&connection, to)
    }

    fn change(&self, work: impl FnOnce(&Connection) -> Result<()>) -> Result<(), Problem> {
        let change = || {
            if !self.path.try_exists()? {
                self.create()?;
            }
            let mut connection = self.open()?;
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            work(&transaction)?;
            Ok(transaction.commit()?)
        };
        change().map_err(|error| self.problem("written", error))
    }

    /// The file appears complete or not at all, and only its owner can read it.
    fn create(&self) -> Result<()> {
        let file = NamedTempFile::new_in(self.path.with_file_name(""))?;
        let mut connection = Connection::open(file.path())?;
        Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
        connection.execute_batch("PRAGMA journal_mode = WAL")?;
        connection.close().map_err(|(_, error)| error)?;
        match file.persist_noclobber(&self.path) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
                Err(failure.error.into())
            }
            _ => Ok(()),
        }
    }

    fn open_or_empty(&self) -> Result<Connection> {
        if self.path.try_exists()? {
            return self.open();
        }
        let mut connection = Connection::open_in_memory()?;
        Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
        Ok(connection)
    }

    fn open(&self) -> Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.path, flags);
        let mut connection = connection.map_err(StoreError::cannot_open)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        let (version, application_id, table_count): (u32, i32, u32) = connection.query_row(
            "SELECT *, (SELECT count(*) FROM sqlite_schema)
             FROM pragma_user_version, pragma_application_id",
            [],
            |row| row.try_into(),
        )?;
        if table_count > 0 && application_id != APPLICATION_ID {
            return Err(StoreError::OtherProgram);
        }
        if version as usize > MIGRATIONS.len() {
            return Err(StoreError::NewerFormat(version as usize));
        }
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512",
        )?;
        Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
        Ok(connection)
    }

    fn problem(&self, verb: &str, error: StoreError) -> Problem {
        let (cause, remedy) = match &error {
            StoreError::NewerFormat(_) => ("a newer migdeck wrote it".into(), "Upgrade migdeck."),
            StoreError::CannotOpen(_) => (
                "it can't be opened".into(),
                "Run the command while the daemon runs, or as the user who owns the file.",
            ),
            other => (
                other.to_string(),
                "Check that its disk has room. If the file is damaged, restore a backup, or move \
                 it away to start a new history. Changes to the GPUs are not affected.",
            ),
        };
        let path = self.path.display();
        let message = format!("The usage history {path} could not be {verb}: {cause}.");
        Problem::new(Code::Store, message, remedy).caused_by(error)
    }
}
