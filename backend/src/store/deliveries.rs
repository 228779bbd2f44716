//! The `deliveries` table: notifications that wait to be sent, and the latest that have ended.

use std::collections::BTreeSet;

use migdeck_shared::Problem;
use migdeck_shared::api::{Delivery, DeliveryState, Entry};
use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize};

use super::columns::{json_row, parse_variant, signed_ms, variant_name};
use super::{Store, StoreError, audit, facts};

const MAX_PENDING_PER_TARGET: i64 = 1000;
const MAX_ENDED: i64 = 200;
const MAX_LISTED: i64 = 50;
const CURSOR_FACT: &str = "notification cursor";

/// How far the audit log has been turned into notifications.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AuditCursor {
    /// The id of the last entry that was read.
    pub entry: i64,
    /// When notifications were turned on.
    pub since_ms: u64,
}

pub struct NewDelivery {
    pub target_key: String,
    pub target_name: String,
    pub event: &'static str,
    pub message: String,
    pub body: String,
    pub created_at_ms: u64,
}

/// A delivery that is still to be made, and what to send.
pub struct PendingDelivery {
    pub delivery: Delivery,
    pub body: String,
}

impl Store {
    /// The latest deliveries, newest first.
    pub fn deliveries(&self) -> Result<Vec<Delivery>, Problem> {
        self.read(|db| {
            db.prepare_cached("SELECT * FROM deliveries ORDER BY id DESC LIMIT ?")?
                .query_and_then([MAX_LISTED], delivery_from_row)?
                .collect()
        })
    }

    pub fn pending_delivery_count(&self) -> Result<u32, Problem> {
        let sql = "SELECT count(*) FROM deliveries WHERE state = 'pending'";
        self.read(|db| Ok(db.prepare_cached(sql)?.query_row([], |row| row.get(0))?))
    }

    /// The target's pending delivery that is due first. It may not be due yet.
    pub fn next_delivery(&self, target_key: &str) -> Result<Option<PendingDelivery>, Problem> {
        let sql = "SELECT * FROM deliveries WHERE state = 'pending' AND target = ?
                   ORDER BY next_attempt_at_ms, id LIMIT 1";
        self.read(|db| {
            let mut statement = db.prepare_cached(sql)?;
            let mut rows = statement.query([target_key])?;
            let Some(row) = rows.next()? else {
                return Ok(None);
            };
            Ok(Some(PendingDelivery {
                delivery: delivery_from_row(row)?,
                body: row.get("body")?,
            }))
        })
    }

    /// Adds deliveries together with the audit entry of whoever asked for them.
    pub fn add_deliveries(&self, deliveries: &[NewDelivery], entry: &Entry) -> Result<(), Problem> {
        self.write(|db| {
            audit::append(db, entry)?;
            add(db, deliveries)
        })
    }

    /// Stores the result of an attempt.
    pub fn update_delivery(&self, delivery: &Delivery) -> Result<(), Problem> {
        let sql = "UPDATE deliveries SET state = ?, attempts = ?, next_attempt_at_ms = ?, error = ?
                   WHERE id = ?";
        self.write(|db| {
            db.prepare_cached(sql)?.execute(params![
                variant_name(delivery.state)?,
                delivery.attempts,
                signed_ms(delivery.next_attempt_at_ms.unwrap_or_default()),
                delivery.error,
                delivery.id
            ])?;
            remove_oldest_ended(db)
        })
    }

    /// For the start of a daemon: makes the pending deliveries of these targets due at once, and
    /// gives up those of any other.
    pub fn resume_deliveries(&self, target_keys: &[&str]) -> Result<(), Problem> {
        if self.pending_delivery_count()? == 0 {
            return Ok(());
        }
        self.write(|db| {
            db.execute(
                "UPDATE deliveries SET state = 'failed', error = ?
                 WHERE state = 'pending' AND target NOT IN (SELECT value FROM json_each(?))",
                [
                    "Its target is no longer configured.",
                    &serde_json::to_string(target_keys)?,
                ],
            )?;
            db.execute(
                "UPDATE deliveries SET next_attempt_at_ms = created_at_ms WHERE state = 'pending'",
                [],
            )?;
            remove_oldest_ended(db)
        })
    }

    /// `None` if the last daemon had nowhere to send notifications.
    pub fn audit_cursor(&self) -> Result<Option<AuditCursor>, Problem> {
        self.read(|db| json_row(db, "SELECT value FROM facts WHERE name = ?", [CURSOR_FACT]))
    }

    /// Moves the cursor and adds the deliveries for the entries that it has passed. It is one
    /// transaction, so that no entry is skipped or read twice.
    pub fn advance_audit_cursor(
        &self,
        cursor: AuditCursor,
        deliveries: &[NewDelivery],
    ) -> Result<(), Problem> {
        self.write(|db| {
            facts::set(db, CURSOR_FACT, &serde_json::to_string(&cursor)?)?;
            add(db, deliveries)
        })
    }

    pub fn remove_audit_cursor(&self) -> Result<(), Problem> {
        self.write(|db| facts::remove(db, CURSOR_FACT))
    }
}

pub(super) fn add(db: &Connection, deliveries: &[NewDelivery]) -> Result<(), StoreError> {
    let sql =
        "INSERT INTO deliveries VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, 'pending', 0, ?6, NULL)";
    for delivery in deliveries {
        db.prepare_cached(sql)?.execute(params![
            delivery.target_key,
            delivery.target_name,
            delivery.event,
            delivery.message,
            delivery.body,
            signed_ms(delivery.created_at_ms)
        ])?;
    }
    let target_keys: BTreeSet<&str> = deliveries.iter().map(|new| &*new.target_key).collect();
    for target_key in target_keys {
        give_up_oldest_pending(db, target_key)?;
    }
    remove_oldest_ended(db)
}

fn give_up_oldest_pending(db: &Connection, target_key: &str) -> Result<(), StoreError> {
    let sql = "UPDATE deliveries SET state = 'failed', error = ? WHERE id IN (
                 SELECT id FROM deliveries WHERE state = 'pending' AND target = ?
                 ORDER BY id DESC LIMIT -1 OFFSET ?)";
    let error = format!("{MAX_PENDING_PER_TARGET} newer notifications were waiting.");
    db.prepare_cached(sql)?
        .execute(params![error, target_key, MAX_PENDING_PER_TARGET])?;
    Ok(())
}

fn remove_oldest_ended(db: &Connection) -> Result<(), StoreError> {
    let sql = "DELETE FROM deliveries WHERE id IN (
                 SELECT id FROM deliveries WHERE state IN ('delivered', 'failed')
                 ORDER BY id DESC LIMIT -1 OFFSET ?)";
    db.prepare_cached(sql)?.execute([MAX_ENDED])?;
    Ok(())
}

fn delivery_from_row(row: &Row<'_>) -> Result<Delivery, StoreError> {
    let state = parse_variant(row.get("state")?)?;
    let created_at_ms: i64 = row.get("created_at_ms")?;
    let next_attempt_at_ms: i64 = row.get("next_attempt_at_ms")?;
    Ok(Delivery {
        id: row.get("id")?,
        event: row.get("event")?,
        message: row.get("message")?,
        target: row.get("target_name")?,
        created_at_ms: created_at_ms as u64,
        state,
        attempts: row.get("attempts")?,
        next_attempt_at_ms: (state == DeliveryState::Pending).then_some(next_attempt_at_ms as u64),
        error: row.get("error")?,
    })
}
