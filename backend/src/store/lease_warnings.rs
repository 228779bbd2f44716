//! The `lease_warnings` table: which warnings about leases have been given.

use std::collections::HashSet;

use migdeck_shared::{LeaseId, Problem};

use super::{NewDelivery, Store, StoreError, deliveries};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeaseWarning {
    pub event_id: String,
    pub lease: LeaseId,
}

impl Store {
    pub fn lease_warnings(&self) -> Result<HashSet<LeaseWarning>, Problem> {
        self.read(|db| {
            db.prepare_cached("SELECT event_id, lease FROM lease_warnings")?
                .query_and_then([], |row| {
                    Ok::<_, StoreError>(LeaseWarning {
                        event_id: row.get(0)?,
                        lease: LeaseId(row.get(1)?),
                    })
                })?
                .collect()
        })
    }

    /// Replaces the warnings, and adds the deliveries for the new ones in the same transaction.
    pub fn set_lease_warnings(
        &self,
        warnings: &HashSet<LeaseWarning>,
        new_deliveries: &[NewDelivery],
    ) -> Result<(), Problem> {
        self.write(|db| {
            db.execute("DELETE FROM lease_warnings", [])?;
            for warning in warnings {
                db.prepare_cached("INSERT INTO lease_warnings VALUES (?, ?)")?
                    .execute([&warning.event_id, &warning.lease.0])?;
            }
            deliveries::add(db, new_deliveries)
        })
    }
}
