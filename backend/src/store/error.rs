//! What can go wrong with the store, and the messages for it.

use std::io;
use std::num::ParseIntError;

use migdeck_shared::{Code, Problem};
use rusqlite::ErrorCode;

use super::directory::DataDirectory;
use super::schema::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The caller's own code gave up on a transaction. Nothing is wrong with the store.
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error(transparent)]
    Lost(#[from] Loss),
    #[error("{0}")]
    Damaged(String),
    #[error("it is another program's database")]
    OtherProgram,
    #[error("a newer migdeck wrote it, in format {0}, and this one reads up to {FORMAT_VERSION}")]
    NewerFormat(usize),
    #[error(transparent)]
    CannotCreate(Box<StoreError>),
    #[error(transparent)]
    CannotOpen(Box<StoreError>),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Migration(Box<rusqlite_migration::Error>),
    #[error(transparent)]
    ColumnType(#[from] rusqlite::types::FromSqlError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Number(#[from] ParseIntError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// How a store that once existed was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Loss {
    #[error("it was deleted or moved")]
    Deleted,
    #[error("it was emptied")]
    Emptied,
    #[error("it was replaced while migdeck had it open")]
    ReplacedWhileOpen,
    #[error("it was replaced by a different store")]
    DifferentStore,
    #[error("its write-ahead log was deleted while migdeck had it open")]
    WalDeleted,
}

/// What was being done with the store when it failed.
#[derive(Clone, Copy)]
pub(super) enum Access {
    Open,
    Read,
    Write,
}

const RESTORE_OR_START_OVER: &str = "Changes are refused, because the pins and leases are not \
    known. Stop the daemon, restore a backup as migdeck.db (with no migdeck.db-wal beside it), and \
    restart the daemon. If there is no backup, run `migdeck new-store` instead.";
const DAMAGE_REMEDY: &str = "It was left as it is. Check its disk, and restore it from a backup or \
    run `migdeck new-store` to start with an empty store.";
const OTHER_PROGRAM_REMEDY: &str = "It was left as it is. Choose another --data-dir, or run \
    `migdeck new-store`, which moves it aside.";
const PERMISSION_REMEDY: &str = "Run migdeck as the user who owns it (usually root), or choose \
    another place with --data-dir.";

impl StoreError {
    /// Whether another connection holds the write lock.
    pub(super) fn is_busy(&self) -> bool {
        self.sqlite_code() == Some(ErrorCode::DatabaseBusy)
    }

    pub(super) fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged(_))
            || matches!(
                self.sqlite_code(),
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
            )
    }

    fn sqlite_code(&self) -> Option<ErrorCode> {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code(),
            _ => None,
        }
    }

    pub(super) fn into_problem(self, access: Access, directory: &DataDirectory) -> Problem {
        if let Self::Refused(problem) = self {
            return problem;
        }
        let verb = match access {
            Access::Open => "used",
            Access::Read => "read",
            Access::Write => "written",
        };
        let what = match &self {
            Self::Lost(loss) => format!("is lost: {loss}"),
            Self::CannotCreate(cause) => format!("could not be created: {cause}"),
            Self::CannotOpen(_) => "could not be opened".to_owned(),
            error if error.is_damage() => {
                format!("could not be {verb}, because it is damaged: {error}")
            }
            error => format!("could not be {verb}: {error}"),
        };
        let message = format!("The store {} {what}.", directory.database_path().display());
        Problem::new(Code::Store, message, self.remedy(directory)).caused_by(self)
    }

    fn remedy(&self, directory: &DataDirectory) -> String {
        match self {
            Self::Lost(Loss::DifferentStore) => format!(
                "If you put it there on purpose, remove {} and try again. Otherwise restore a \
                 backup of the right store, or run `migdeck new-store`.",
                directory.marker_path().display()
            ),
            Self::Lost(Loss::WalDeleted) => "Restart the daemon, which saves what the log held. \
                 If the store is then damaged, restore a backup or run `migdeck new-store`."
                .into(),
            Self::Lost(_) => RESTORE_OR_START_OVER.into(),
            Self::OtherProgram => OTHER_PROGRAM_REMEDY.into(),
            Self::NewerFormat(_) => "It was left as it is. Upgrade migdeck.".into(),
            Self::CannotCreate(_) | Self::CannotOpen(_) => PERMISSION_REMEDY.into(),
            error if error.is_damage() => DAMAGE_REMEDY.into(),
            error if error.is_busy() => {
                "Another program is writing it. Try again, or close that program.".into()
            }
            _ => "Check that its disk has room and is writable.".into(),
        }
    }

    pub(super) fn cannot_create(cause: impl Into<Self>) -> Self {
        Self::CannotCreate(Box::new(cause.into()))
    }

    pub fn cannot_open(cause: impl Into<Self>) -> Self {
        Self::CannotOpen(Box::new(cause.into()))
    }
}

impl From<rusqlite_migration::Error> for StoreError {
    fn from(error: rusqlite_migration::Error) -> Self {
        match error {
            rusqlite_migration::Error::RusqliteError { err, .. } => Self::Sqlite(err),
            other => Self::Migration(Box::new(other)),
        }
    }
}
