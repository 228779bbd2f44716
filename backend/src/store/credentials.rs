//! The hashes of tokens, sign-in links and cookies.

use migdeck_shared::Problem;
use migdeck_shared::api::{Entry, Role};
use rusqlite::{Connection, params};

use super::{Failure, Store, audit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CredentialKind {
    Token,
    Link,
    Cookie,
}

impl CredentialKind {
    fn word(self) -> &'static str {
        match self {
            Self::Token => "token",
            Self::Link => "link",
            Self::Cookie => "cookie",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub hash: String,
    pub kind: CredentialKind,
    pub name: String,
    pub role: Role,
    pub created_at_ms: u64,
    pub expires_at_ms: Option<u64>,
    /// The hash of the token with which a cookie was got.
    pub parent: Option<String>,
}

impl Store {
    /// Adds a credential together with its audit entry. `in_place_of` is used up by this; if it has gone already,
    /// nothing is added and the answer is false.
    pub fn add_credential(
        &self,
        new: &Credential,
        in_place_of: Option<&str>,
        entry: Option<&Entry>,
    ) -> Result<bool, Problem> {
        self.write(|db| {
            if in_place_of.map(|hash| remove(db, hash)).transpose()? == Some(false) {
                return Ok(false);
            }
            db.execute("DELETE FROM credentials WHERE expires_at_ms <= ?", [new.created_at_ms as i64])?;
            db.execute(
                "INSERT INTO credentials VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![
                    new.hash,
                    new.kind.word(),
                    new.name,
                    new.role.word(),
                    new.created_at_ms as i64,
                    new.expires_at_ms.map(|ms| ms as i64),
                    new.parent
                ],
            )?;
            entry.map(|entry| audit::append(db, entry)).transpose()?;
            Ok(true)
        })
    }

    pub fn remove_credential(&self, hash: &str, entry: Option<&Entry>) -> Result<(), Problem> {
        self.write(|db| {
            remove(db, hash)?;
            entry.map(|entry| audit::append(db, entry)).transpose().map(drop)
        })
    }

    /// The live credentials of a kind, by name: all of them, or the one with a hash.
    pub fn credentials(
        &self,
        kind: CredentialKind,
        hash: Option<&str>,
        now_ms: u64,
    ) -> Result<Vec<Credential>, Problem> {
        self.read(|db| {
            let which = if hash.is_some() { "hash = ?2" } else { "?2 IS NULL" };
            let mut statement = db.prepare_cached(&format!(
                "SELECT hash, name, role, created_at_ms, expires_at_ms, parent FROM credentials
                 WHERE kind = ?1 AND {which} AND (expires_at_ms IS NULL OR expires_at_ms > ?3) ORDER BY name"
            ))?;
            let mut rows = statement.query(params![kind.word(), hash, now_ms as i64])?;
            let mut found = Vec::new();
            while let Some(row) = rows.next()? {
                found.push(Credential {
                    hash: row.get(0)?,
                    kind,
                    name: row.get(1)?,
                    role: row.get::<_, String>(2)?.parse()?,
                    created_at_ms: row.get::<_, i64>(3)? as u64,
                    expires_at_ms: row.get::<_, Option<i64>>(4)?.map(|ms| ms as u64),
                    parent: row.get(5)?,
                });
            }
            Ok(found)
        })
    }
}

fn remove(db: &Connection, hash: &str) -> Result<bool, Failure> {
    Ok(db.execute("DELETE FROM credentials WHERE hash = ?", [hash])? > 0)
}
