//! Converting between Rust values and the values of columns.

use rusqlite::{Connection, Params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::StoreError;

/// A time as SQLite stores it. Its integers are signed.
pub fn signed_ms(ms: u64) -> i64 {
    ms.try_into().unwrap_or(i64::MAX)
}

/// Runs a query whose first column is JSON, and parses every row.
pub fn json_rows<T: DeserializeOwned>(
    db: &Connection,
    sql: &str,
    params: impl Params,
) -> Result<Vec<T>, StoreError> {
    let mut statement = db.prepare_cached(sql)?;
    let mut rows = statement.query(params)?;
    let mut values = Vec::new();
    while let Some(row) = rows.next()? {
        values.push(serde_json::from_slice(row.get_ref(0)?.as_bytes()?)?);
    }
    Ok(values)
}

/// Like [`json_rows`], for a query that finds one row at most.
pub fn json_row<T: DeserializeOwned>(
    db: &Connection,
    sql: &str,
    params: impl Params,
) -> Result<Option<T>, StoreError> {
    Ok(json_rows(db, sql, params)?.pop())
}

/// The name that the API gives to a variant of an enum.
pub fn variant_name(value: impl Serialize) -> Result<String, StoreError> {
    Ok(serde_json::from_value(serde_json::to_value(value)?)?)
}

/// The reverse of [`variant_name`].
pub fn parse_variant<T: DeserializeOwned>(name: String) -> Result<T, StoreError> {
    Ok(serde_json::from_value(name.into())?)
}
