//! The store as a file: opening, migrating, checking and copying it. One that can't be used is left as it is.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use migdeck_shared::Problem;
use rusqlite::{Connection, config::DbConfig};
use rusqlite_migration::{M, Migrations};

use super::{Damage, Open, Store, StoreError, audit};

/// The format version is the length of this list. A released step is never edited, and each has a store in
/// tests/stores.
const MIGRATIONS: &[M<'_>] = &[
    M::up(include_str!("v1.sql")),
    M::up(include_str!("v2.sql")),
    M::up(include_str!("v3.sql")),
    M::up(include_str!("v4.sql")),
];
pub const FORMAT_VERSION: usize = MIGRATIONS.len();
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"MIGD");
/// Up to this size every command checks the whole file, which takes milliseconds. Above it the daemon's start does.
const ALWAYS_CHECKED_BYTES: u64 = 8 << 20;

impl Store {
    /// Reads the whole file, for damage that opening doesn't find.
    pub fn check(&self) -> Result<(), Problem> {
        self.read(check)
    }

    /// A consistent copy, also while other processes write. It appears whole or not at all.
    pub fn back_up(&self, to: &Path) -> Result<(), Problem> {
        let failed = |cause: &dyn std::fmt::Display| {
            let remedy = "Name a new file, in a directory that you can write and that has room.";
            Problem::bad_request(
                format!("The backup {} could not be written: {cause}.", to.display()),
                remedy,
            )
        };
        if to.symlink_metadata().is_ok() {
            return Err(failed(&"it exists already"));
        }
        self.check()?;
        let directory = std::path::absolute(to)
            .map_err(|cause| failed(&cause))?
            .with_file_name("");
        let copy =
            tempfile::NamedTempFile::new_in(directory).map_err(|cause| failed(&cause.kind()))?;
        let copied = self.with_connection("read", |open| {
            Ok(open
                .connection
                .execute("VACUUM INTO ?", [copy.path().to_string_lossy()]))
        })?;
        copied.map_err(|cause| failed(&cause))?;
        copy.as_file().sync_all().map_err(|cause| failed(&cause))?;
        copy.persist_noclobber(to)
            .map(drop)
            .map_err(|cause| failed(&cause.error))
    }

    pub(super) fn open(&self) -> Result<Open, Problem> {
        let created = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(&self.directory)
            .and_then(|()| {
                // Closing any descriptor of a file drops the process's SQLite locks on it, so an existing one is left alone.
                match fs::OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(self.path())
                {
                    Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
                    opened => opened.map(drop),
                }
            });
        let other_place = "Run migdeck as the user who owns it (root, as a rule), or choose another place with --data-dir.";
        created.map_err(|cause| self.problem(&format!("be created: {cause}"), other_place))?;
        let mut connection =
            Connection::open(self.path()).map_err(|_| self.problem("be opened", other_place))?;
        let logged = self
            .prepare(&mut connection)
            .map_err(|cause| self.failure("used", cause))?;
        Ok(Open { connection, logged })
    }

    /// Gives the newest entry's id.
    fn prepare(&self, connection: &mut Connection) -> Result<i64, StoreError> {
        connection.busy_timeout(Duration::from_secs(5))?;
        connection.set_prepared_statement_cache_capacity(64);
        // Closing would otherwise fold the write-ahead log into a file that is being refused.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let (version, id, tables): (u32, i32, u32) = connection.query_row(
            "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version, pragma_application_id",
            [],
            |row| row.try_into(),
        )?;
        if tables > 0 && id != APPLICATION_ID {
            let remedy = "It was left as it is. Move it away, or choose another --data-dir.";
            return Err(self
                .problem("be used: it is another program's database", remedy)
                .into());
        }
        if version as usize > FORMAT_VERSION {
            let what = format!(
                "be used: a newer migdeck wrote it, in format {version}, and this one reads up to {FORMAT_VERSION}"
            );
            return Err(self
                .problem(&what, "It was left as it is. Upgrade migdeck.")
                .into());
        }
        if (version as usize) < FORMAT_VERSION
            || self.path().metadata()?.len() <= ALWAYS_CHECKED_BYTES
        {
            check(connection)?;
        }
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON",
        )?;
        // If another process migrated at the same moment, the second try finds nothing left to do.
        let migrations = Migrations::from_slice(MIGRATIONS);
        migrations
            .to_latest(connection)
            .or_else(|_| migrations.to_latest(connection))?;
        audit::newest(connection)
    }
}

fn check(db: &Connection) -> Result<(), StoreError> {
    let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict == "ok" {
        Ok(())
    } else {
        Err(Damage(verdict.lines().last().unwrap_or_default().to_owned()).into())
    }
}
