//! SQLite: the audit log, events, the journal, baselines, pins, cordons, presets, the ledger, probes and access. Several processes may have it open at once.

mod audit;
mod baselines;
mod cordons;
mod credentials;
mod events;
mod file;
mod hash_chain;
mod journal;
mod ledger;
mod pins;
mod presets;
mod probes;
mod refusals;
mod search;
mod search_terms;
mod timeline;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use migdeck_shared::capacity::Ledger;
use migdeck_shared::{Code, Cordon, GpuUuid, Problem};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Transaction, TransactionBehavior};

pub use audit::MAX_PAGE_SIZE;
pub use baselines::Baseline;
pub use credentials::{AccessTables, Credential, CredentialKind};
pub use events::{SIGN_OF_LIFE_MS, WHOLE_NODE};
pub use file::FORMAT_VERSION;
pub use hash_chain::{ChainBreak, ChainLink};
pub use journal::{JournalRecord, UndoInfo};
pub use pins::Pin;
pub use search::BLOCK;

pub type StoreError = Box<dyn std::error::Error>;

/// All that the store adds to a reading of a GPU, as of one moment.
pub struct GpuRecords {
    pub pins: Vec<Pin>,
    pub ledger: Arc<Ledger>,
    pub baseline: Option<Baseline>,
    pub cordon: Option<Cordon>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Damage(String);

/// Opens its file when first used, so that commands that only look need no data directory.
pub struct Store {
    directory: PathBuf,
    open: Mutex<Option<Open>>,
    newest_entry: AtomicI64,
    tallies: Mutex<refusals::Tallies>,
    /// Why the last write failed, until one succeeds.
    write_failure: Mutex<Option<Problem>>,
    /// As last read, with its version.
    ledger: Mutex<(i64, Arc<Ledger>)>,
}

struct Open {
    connection: Connection,
    /// The last entry that this process has no need to log.
    logged: i64,
}

impl Store {
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            open: Mutex::default(),
            newest_entry: AtomicI64::new(0),
            tallies: Mutex::default(),
            write_failure: Mutex::default(),
            ledger: Mutex::default(),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join("migdeck.db")
    }

    /// The last process to close the store folds its write-ahead log in, which leaves one file to copy.
    pub fn close(&self) {
        self.open.lock().take();
    }

    /// Whether anything has been stored yet. A directory that can't be looked into may hold a store.
    pub fn exists(&self) -> bool {
        self.path().try_exists().unwrap_or(true)
    }

    /// A mistyped directory must not pass for an empty log.
    pub fn must_exist(&self) -> Result<(), Problem> {
        self.exists().then_some(()).ok_or_else(|| self.problem("be found", "Give the --data-dir that the daemon uses. If migdeck has not run here yet, there is nothing on record."))
    }

    pub fn gpu_records(&self, gpu: &GpuUuid) -> Result<GpuRecords, Problem> {
        self.read(|db| {
            Ok(GpuRecords {
                pins: pins::of(db, gpu)?,
                ledger: self.current_ledger(db)?,
                baseline: baselines::get(db, gpu)?,
                cordon: cordons::get(db, gpu)?,
            })
        })
    }

    pub fn fact(&self, name: &str) -> Result<Option<String>, Problem> {
        self.read(|db| fact(db, name))
    }

    pub fn set_fact(&self, name: &str, value: &str) -> Result<(), Problem> {
        self.write(|db| set_fact(db, name, value))
    }

    /// All of `work` sees one state, whatever other processes write meanwhile.
    fn read<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, StoreError>,
    ) -> Result<T, Problem> {
        self.with_connection("read", |open| work(&*open.connection.transaction()?))
    }

    /// All of `work` is on the disk when this returns, or none of it.
    fn write<T>(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, Problem> {
        let result = self.with_connection("written", |open| {
            let transaction = open
                .connection
                .transaction_with_behavior(TransactionBehavior::Immediate)?;
            let answer = work(&transaction)?;
            transaction.commit()?;
            if let Err(cause) = self.log_new_entries(open) {
                tracing::error!("New audit entries could not be logged: {cause}");
            }
            Ok(answer)
        });
        match &result {
            Ok(_) => *self.write_failure.lock() = None,
            Err(problem) if problem.code == Code::Store => {
                *self.write_failure.lock() = Some(problem.clone())
            }
            Err(_) => {}
        }
        result
    }

    /// Fails while the store is known to be unusable. It never waits for the disk.
    pub fn health(&self) -> Result<(), Problem> {
        self.write_failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Brings [`Store::health`] up to date. The daemon calls it every second.
    pub fn refresh_health(&self) -> Result<(), Problem> {
        if self.health().is_err() {
            self.set_fact("last recovered write", &crate::clock::now_ms().to_string())?;
        }
        Ok(())
    }

    fn with_connection<T>(
        &self,
        verb: &str,
        work: impl FnOnce(&mut Open) -> Result<T, StoreError>,
    ) -> Result<T, Problem> {
        let mut slot = self.open.lock();
        let open = match &mut *slot {
            Some(open) => open,
            None => slot.insert(self.open()?),
        };
        work(open).map_err(|cause| self.failure(verb, cause))
    }

    fn failure(&self, verb: &str, cause: StoreError) -> Problem {
        let code = cause
            .downcast_ref::<rusqlite::Error>()
            .and_then(rusqlite::Error::sqlite_error_code);
        if cause.is::<Damage>()
            || matches!(
                code,
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
            )
        {
            let remedy = "It was left as it is. Check its disk, and restore it from a backup or move it away to start anew.";
            return self.problem(
                &format!("be {verb}, because it is damaged: {cause}"),
                remedy,
            );
        }
        let remedy = match code {
            Some(ErrorCode::DatabaseBusy) => {
                "Another program is writing it. Try again, or close that program."
            }
            _ => "Check that its disk has room and is writable.",
        };
        let other = |cause| self.problem(&format!("be {verb}: {cause}"), remedy);
        cause.downcast().map_or_else(other, |problem| *problem)
    }

    fn problem(&self, what: &str, remedy: &str) -> Problem {
        Problem::new(
            Code::Store,
            format!("The store {} could not {what}.", self.path().display()),
            remedy,
        )
    }
}

fn fact(db: &Connection, name: &str) -> Result<Option<String>, StoreError> {
    Ok(db
        .prepare_cached("SELECT value FROM facts WHERE name = ?")?
        .query_row([name], |row| row.get(0))
        .optional()?)
}

fn set_fact(db: &Connection, name: &str, value: &str) -> Result<(), StoreError> {
    Ok(db
        .prepare_cached("INSERT OR REPLACE INTO facts VALUES (?, ?)")?
        .execute([name, value])
        .map(drop)?)
}

fn time(db: &Connection, name: &str) -> Result<Option<u64>, StoreError> {
    Ok(fact(db, name)?.map(|ms| ms.parse()).transpose()?)
}

fn set_time(db: &Connection, name: &str, ms: u64) -> Result<(), StoreError> {
    set_fact(db, name, &ms.to_string())
}

/// SQLite's integers are signed.
fn millis(ms: u64) -> i64 {
    ms.try_into().unwrap_or(i64::MAX)
}
