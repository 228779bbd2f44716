//! Users, and the hashes of tokens, sign-in links and cookies.

use migdeck_shared::Problem;
use migdeck_shared::api::{Entry, Method, Role, User};
use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Store, StoreError, audit, millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CredentialKind {
    Token,
    Link,
    Cookie,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub hash: String,
    pub kind: CredentialKind,
    pub name: String,
    pub role: Role,
    pub method: Method,
    pub address: Option<String>,
    pub created_at_ms: u64,
    pub expires_at_ms: Option<u64>,
    /// The hash of the token with which a cookie was got.
    pub parent: Option<String>,
}

/// Who has access, within one transaction.
pub struct AccessTables<'a>(&'a Connection);

impl Store {
    pub fn read_access<T>(
        &self,
        work: impl FnOnce(&AccessTables<'_>) -> Result<T, StoreError>,
    ) -> Result<T, Problem> {
        self.read(|db| work(&AccessTables(db)))
    }

    /// Checks and changes access, and records that, all at once. If `work` fails with a `Problem`, that is the answer.
    pub fn change_access(
        &self,
        work: impl FnOnce(&AccessTables<'_>) -> Result<Entry, StoreError>,
    ) -> Result<Entry, Problem> {
        self.write(|db| {
            work(&AccessTables(db)).and_then(|entry| audit::append(db, &entry).map(|_| entry))
        })
    }
}

impl AccessTables<'_> {
    pub fn users(&self) -> Result<Vec<User>, StoreError> {
        let mut statement = self
            .0
            .prepare_cached("SELECT name, role, created_at_ms FROM users ORDER BY name")?;
        let (mut rows, mut users) = (statement.query([])?, Vec::new());
        while let Some(row) = rows.next()? {
            users.push(User {
                name: row.get(0)?,
                role: from_word(row.get(1)?)?,
                created_at_ms: row.get::<_, i64>(2)? as u64,
            });
        }
        Ok(users)
    }

    /// The user of a name in any case, with the hash of their password.
    pub fn user(&self, name: &str) -> Result<Option<(User, String)>, StoreError> {
        let mut statement = self.0.prepare_cached(
            "SELECT name, role, created_at_ms, password FROM users WHERE name = ?",
        )?;
        let found: Option<(String, String, i64, String)> = statement
            .query_row([name], |row| row.try_into())
            .optional()?;
        let Some((name, role, created_at_ms, password)) = found else {
            return Ok(None);
        };
        Ok(Some((
            User {
                name,
                role: from_word(role)?,
                created_at_ms: created_at_ms as u64,
            },
            password,
        )))
    }

    pub fn put_user(&self, user: &User, password_hash: &str) -> Result<(), StoreError> {
        let values = params![
            user.name,
            label(user.role)?,
            password_hash,
            millis(user.created_at_ms)
        ];
        Ok(self
            .0
            .execute("INSERT OR REPLACE INTO users VALUES (?, ?, ?, ?)", values)
            .map(drop)?)
    }

    pub fn remove_user(&self, name: &str) -> Result<(), StoreError> {
        Ok(self
            .0
            .execute("DELETE FROM users WHERE name = ?", [name])
            .map(drop)?)
    }

    pub fn add(&self, new: &Credential) -> Result<(), StoreError> {
        self.0.execute(
            "DELETE FROM credentials WHERE kind != 'token' AND expires_at_ms <= ?",
            [millis(new.created_at_ms)],
        )?;
        self.0.execute(
            "INSERT INTO credentials VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                new.hash,
                label(new.kind)?,
                new.name,
                label(new.role)?,
                label(new.method)?,
                new.address,
                millis(new.created_at_ms),
                new.expires_at_ms.map(millis),
                new.parent
            ],
        )?;
        Ok(())
    }

    pub fn remove(&self, hash: &str) -> Result<(), StoreError> {
        Ok(self
            .0
            .execute("DELETE FROM credentials WHERE hash = ?", [hash])
            .map(drop)?)
    }

    /// The credentials of a kind by name, expired ones too: all of them, or the one with a hash.
    pub fn credentials(
        &self,
        kind: CredentialKind,
        hash: Option<&str>,
    ) -> Result<Vec<Credential>, StoreError> {
        let which = if hash.is_some() {
            "hash = ?2"
        } else {
            "?2 IS NULL"
        };
        let mut statement = self.0.prepare_cached(&format!(
            "SELECT hash, name, role, method, address, created_at_ms, expires_at_ms, parent FROM credentials
             WHERE kind = ?1 AND {which} ORDER BY name, created_at_ms"
        ))?;
        let (mut rows, mut found) = (statement.query(params![label(kind)?, hash])?, Vec::new());
        while let Some(row) = rows.next()? {
            found.push(Credential {
                hash: row.get(0)?,
                kind,
                name: row.get(1)?,
                role: from_word(row.get(2)?)?,
                method: from_word(row.get(3)?)?,
                address: row.get(4)?,
                created_at_ms: row.get::<_, i64>(5)? as u64,
                expires_at_ms: row.get::<_, Option<i64>>(6)?.map(|ms| ms as u64),
                parent: row.get(7)?,
            });
        }
        Ok(found)
    }
}

fn label(value: impl Serialize) -> Result<String, StoreError> {
    Ok(serde_json::from_value(serde_json::to_value(value)?)?)
}

fn from_word<T: DeserializeOwned>(word: String) -> Result<T, StoreError> {
    Ok(serde_json::from_value(word.into())?)
}
