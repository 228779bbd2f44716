//! The `credentials` table: the hashes of tokens, sign-in links and cookies.

use migdeck_shared::Problem;
use migdeck_shared::api::{Entry, Method, Role};
use rusqlite::{Connection, Row, params};
use serde::Serialize;

use super::columns::{parse_variant, signed_ms, variant_name};
use super::ledger::LedgerCache;
use super::{Store, StoreError, audit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CredentialKind {
    Token,
    Link,
    Cookie,
}

/// A secret that signs someone in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    /// The SHA-256 hash of the secret. The secret itself is never stored.
    pub hash: String,
    pub kind: CredentialKind,
    pub name: String,
    pub role: Role,
    pub method: Method,
    pub address: Option<String>,
    pub created_at_ms: u64,
    pub expires_at_ms: Option<u64>,
    /// For a cookie, the hash of the token that was used to sign in.
    pub parent: Option<String>,
}

/// The `users` and `credentials` tables, within one transaction.
pub struct AccessTables<'a> {
    pub(super) db: &'a Connection,
    pub(super) ledger_cache: &'a LedgerCache,
}

impl Store {
    pub(super) fn access_tables<'a>(&'a self, db: &'a Connection) -> AccessTables<'a> {
        AccessTables {
            db,
            ledger_cache: &self.ledger_cache,
        }
    }

    pub fn read_access<T>(
        &self,
        work: impl FnOnce(&AccessTables<'_>) -> Result<T, StoreError>,
    ) -> Result<T, Problem> {
        self.read(|db| work(&self.access_tables(db)))
    }

    /// Runs `work` and appends the audit entry that it returns, in one transaction. If `work` fails
    /// with a `Problem`, nothing is written and that problem is returned unchanged.
    pub fn change_access(
        &self,
        work: impl FnOnce(&AccessTables<'_>) -> Result<Entry, StoreError>,
    ) -> Result<Entry, Problem> {
        self.write(|db| {
            let entry = work(&self.access_tables(db))?;
            audit::append(db, &entry)?;
            Ok(entry)
        })
    }
}

impl AccessTables<'_> {
    /// Adds a credential, and deletes the links and cookies that have expired.
    pub fn add(&self, new: &Credential) -> Result<(), StoreError> {
        self.db.execute(
            "DELETE FROM credentials WHERE kind != 'token' AND expires_at_ms <= ?",
            [signed_ms(new.created_at_ms)],
        )?;
        self.db.execute(
            "INSERT INTO credentials VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                new.hash,
                variant_name(new.kind)?,
                new.name,
                variant_name(new.role)?,
                variant_name(new.method)?,
                new.address,
                signed_ms(new.created_at_ms),
                new.expires_at_ms.map(signed_ms),
                new.parent
            ],
        )?;
        Ok(())
    }

    /// Removes a credential, and the cookies whose parent it is.
    pub fn remove(&self, hash: &str) -> Result<(), StoreError> {
        self.db
            .execute("DELETE FROM credentials WHERE hash = ?", [hash])?;
        Ok(())
    }

    /// The credentials of a kind, including expired ones, ordered by name. With a hash, only the
    /// one that has it.
    pub fn credentials(
        &self,
        kind: CredentialKind,
        hash: Option<&str>,
    ) -> Result<Vec<Credential>, StoreError> {
        // With `OR` in one statement, SQLite would not look the hash up in its index.
        let condition = if hash.is_some() {
            "hash = ?2"
        } else {
            "?2 IS NULL"
        };
        let sql = format!(
            "SELECT hash, name, role, method, address, created_at_ms, expires_at_ms, parent
             FROM credentials WHERE kind = ?1 AND {condition} ORDER BY name, created_at_ms"
        );
        self.db
            .prepare_cached(&sql)?
            .query_and_then(params![variant_name(kind)?, hash], |row| {
                credential_from_row(kind, row)
            })?
            .collect()
    }
}

fn credential_from_row(kind: CredentialKind, row: &Row<'_>) -> Result<Credential, StoreError> {
    Ok(Credential {
        hash: row.get(0)?,
        kind,
        name: row.get(1)?,
        role: parse_variant(row.get(2)?)?,
        method: parse_variant(row.get(3)?)?,
        address: row.get(4)?,
        created_at_ms: row.get::<_, i64>(5)? as u64,
        expires_at_ms: row.get::<_, Option<i64>>(6)?.map(|ms| ms as u64),
        parent: row.get(7)?,
    })
}
