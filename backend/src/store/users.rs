//! The `users` table: the people who sign in with a password.

use migdeck_shared::api::User;
use rusqlite::{Row, params};

use super::columns::{parse_variant, signed_ms, variant_name};
use super::{AccessTables, StoreError};

impl AccessTables<'_> {
    /// All users, ordered by name.
    pub fn users(&self) -> Result<Vec<User>, StoreError> {
        self.db
            .prepare_cached("SELECT name, role, created_at_ms FROM users ORDER BY name")?
            .query_and_then([], user_from_row)?
            .collect()
    }

    /// The user with a name, in upper or lower case, and the hash of their password.
    pub fn user(&self, name: &str) -> Result<Option<(User, String)>, StoreError> {
        let mut statement = self.db.prepare_cached(
            "SELECT name, role, created_at_ms, password FROM users WHERE name = ?",
        )?;
        let mut rows = statement.query([name])?;
        let Some(row) = rows.next()? else {
            return Ok(None);
        };
        Ok(Some((user_from_row(row)?, row.get(3)?)))
    }

    /// Adds a user, or replaces the one with that name.
    pub fn put_user(&self, user: &User, password_hash: &str) -> Result<(), StoreError> {
        self.db.execute(
            "INSERT OR REPLACE INTO users VALUES (?, ?, ?, ?)",
            params![
                user.name,
                variant_name(user.role)?,
                password_hash,
                signed_ms(user.created_at_ms)
            ],
        )?;
        Ok(())
    }

    pub fn remove_user(&self, name: &str) -> Result<(), StoreError> {
        self.db
            .execute("DELETE FROM users WHERE name = ?", [name])?;
        Ok(())
    }
}

fn user_from_row(row: &Row<'_>) -> Result<User, StoreError> {
    Ok(User {
        name: row.get(0)?,
        role: parse_variant(row.get(1)?)?,
        created_at_ms: row.get::<_, i64>(2)? as u64,
    })
}
