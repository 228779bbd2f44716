//! SQLite: the audit log, the journal, baselines, pins and credentials. Several processes may have it open at once.

mod audit;
mod baselines;
mod credentials;
mod journal;
mod pins;

use std::fs;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use migdeck_shared::{Code, Problem};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior};
use rusqlite_migration::{M, Migrations};

pub use baselines::Baseline;
pub use credentials::{Credential, CredentialKind};
pub use journal::{Found, Intent};
pub use pins::Pin;

/// The format version is the length of this list. A released step is never edited.
const MIGRATIONS: &[M<'_>] = &[M::up(include_str!("v1.sql"))];

type Failure = Box<dyn std::error::Error>;

/// Opens its file when first used, so that commands that only look need no data directory.
pub struct Store {
    directory: PathBuf,
    connection: Mutex<Option<Connection>>,
    newest_entry: AtomicI64,
}

impl Store {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), connection: Mutex::default(), newest_entry: AtomicI64::new(0) }
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join("migdeck.db")
    }

    /// The last process to close the store folds its write-ahead log in, which leaves one file to copy.
    pub fn close(&self) {
        self.connection.lock().take();
    }

    /// Whether anything has been stored yet. A directory that can't be looked into may hold a store.
    pub fn exists(&self) -> bool {
        self.path().try_exists().unwrap_or(true)
    }

    /// Finds damage that opening doesn't, and proves that the store can be written.
    pub fn check(&self) -> Result<(), Problem> {
        let verdict: String = self.read(|db| Ok(db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?))?;
        if verdict != "ok" {
            return Err(self.problem(
                &format!("be trusted: {verdict}"),
                "Restore it from a backup, or move it away to start anew.",
            ));
        }
        self.set_fact("last checked", &crate::clock::now_ms().to_string())
    }

    pub fn fact(&self, name: &str) -> Result<Option<String>, Problem> {
        self.read(|db| {
            Ok(db.query_row("SELECT value FROM facts WHERE name = ?", [name], |row| row.get(0)).optional()?)
        })
    }

    pub fn set_fact(&self, name: &str, value: &str) -> Result<(), Problem> {
        self.write(|db| Ok(db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, value]).map(drop)?))
    }

    fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Failure>) -> Result<T, Problem> {
        self.with_connection("read", |connection| work(connection))
    }

    /// All of `work` is on the disk when this returns, or none of it.
    fn write<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T, Failure>) -> Result<T, Problem> {
        self.with_connection("written", |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let answer = work(&transaction)?;
            let newest = audit::newest(&transaction)?;
            transaction.commit()?;
            self.note_newest_entry(newest);
            Ok(answer)
        })
    }

    fn with_connection<T>(
        &self,
        verb: &str,
        work: impl FnOnce(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T, Problem> {
        let mut slot = self.connection.lock();
        let connection = match &mut *slot {
            Some(connection) => connection,
            None => slot.insert(self.open()?),
        };
        work(connection).map_err(|cause| {
            self.problem(&format!("be {verb}: {cause}"), "Check that its disk has room and is writable.")
        })
    }

    fn open(&self) -> Result<Connection, Problem> {
        let created = fs::DirBuilder::new().recursive(true).mode(0o755).create(&self.directory).and_then(|()| {
            // Closing any descriptor of a file drops the process's SQLite locks on it, so an existing one is left alone.
            match fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(self.path()) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
                opened => opened.map(drop),
            }
        });
        let other_place =
            "Run migdeck as the user who owns it (root, as a rule), or choose another place with --data-dir.";
        created.map_err(|cause| self.problem(&format!("be created: {cause}"), other_place))?;
        let mut connection = Connection::open(self.path()).map_err(|_| self.problem("be opened", other_place))?;

        let unusable = |cause: &dyn std::fmt::Display| {
            self.problem(
                &format!("be used: {cause}"),
                "It was left as it is. Check its disk, restore it from a backup, or move it away to start anew.",
            )
        };
        let version = connection
            .busy_timeout(Duration::from_secs(5))
            .and_then(|()| connection.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0)));
        if version.map_err(|cause| unusable(&cause))? as usize > MIGRATIONS.len() {
            return Err(self.problem("be used: a newer migdeck wrote it", "It was left as it is. Upgrade migdeck."));
        }
        connection
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
            .map_err(|cause| unusable(&cause))?;
        // If another process migrated at the same moment, the second try finds nothing left to do.
        let migrations = Migrations::from_slice(MIGRATIONS);
        migrations
            .to_latest(&mut connection)
            .or_else(|_| migrations.to_latest(&mut connection))
            .map_err(|cause| unusable(&cause))?;
        Ok(connection)
    }

    fn problem(&self, what: &str, remedy: &str) -> Problem {
        Problem::new(Code::Store, format!("The store {} could not {what}.", self.path().display()), remedy)
    }
}
