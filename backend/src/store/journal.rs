//! The journal: each operation's intent, on the disk before its first changing call, and then its outcome.

use migdeck_shared::api::{Actor, Entry, EntryKind, Operation, OperationId, PlanId};
use migdeck_shared::{ComputeInstance, Gpu, GpuPlan, GpuUuid, Place, Problem};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::{Store, StoreError, audit, baselines};

#[derive(Clone, Debug, PartialEq)]
pub struct JournalRecord {
    pub operation: Operation,
    pub found: UndoInfo,
}

/// What an undo needs to know beyond the plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UndoInfo {
    /// Changes with every reboot and every load of the driver.
    pub driver_life: String,
    compute: Vec<OriginalCompute>,
    /// The operation is a self-test. Its steps are always undone, even if they were all done.
    #[serde(default)]
    pub is_trial: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct OriginalCompute {
    gpu: GpuUuid,
    place: Place,
    compute: ComputeInstance,
    id: u32,
    profile_id: u32,
}

impl UndoInfo {
    pub fn for_trial() -> Self {
        Self {
            is_trial: true,
            ..Self::default()
        }
    }

    /// Takes down the GPUs as they are before the first step.
    pub fn note(&mut self, driver_life: String, gpus: &[Gpu]) {
        self.driver_life = driver_life;
        for gpu in gpus {
            for instance in &gpu.instances {
                self.compute
                    .extend(instance.compute.iter().map(|live| OriginalCompute {
                        gpu: gpu.id.uuid.clone(),
                        place: instance.place.clone(),
                        compute: live.geometry,
                        id: live.id,
                        profile_id: live.profile_id,
                    }));
            }
        }
    }

    /// The id and the profile id that a compute instance had.
    pub fn ids(
        &self,
        gpu: &GpuUuid,
        place: &Place,
        compute: ComputeInstance,
    ) -> Option<(u32, u32)> {
        let found = self
            .compute
            .iter()
            .find(|found| found.gpu == *gpu && found.place == *place && found.compute == compute)?;
        Some((found.id, found.profile_id))
    }
}

impl Store {
    pub fn write_journal(&self, intent: &JournalRecord) -> Result<(), Problem> {
        self.write(|db| put(db, intent))
    }

    /// Writes the operation as it stands, with an audit entry and a new baseline for each GPU that has just got its outcome.
    pub fn commit_outcomes(
        &self,
        intent: &mut JournalRecord,
        kind: EntryKind,
        now_ms: u64,
    ) -> Result<(), Problem> {
        *intent = self.write(|db| {
            let mut intent = intent.clone();
            let Operation {
                id,
                actor,
                reason,
                gpus,
                ..
            } = &mut intent.operation;
            for gpu in gpus
                .iter_mut()
                .filter(|gpu| gpu.outcome.is_some() && gpu.entry.is_none())
            {
                let kind = if kind == EntryKind::Operation && gpu.plan.changes_mode() {
                    EntryKind::ModeChange
                } else {
                    kind
                };
                let entry = Entry {
                    reason: reason.clone(),
                    gpu: Some(gpu.plan.gpu.clone()),
                    outcome: gpu.outcome,
                    problem: gpu.problem.clone(),
                    operation: Some(id.clone()),
                    change: Some(gpu.clone()),
                    ..Entry::new(
                        now_ms,
                        kind,
                        Actor::clone(actor),
                        GpuPlan::summarise([&gpu.plan]),
                    )
                };
                gpu.entry = Some(audit::append(db, &entry)?);
                baselines::after_change(db, gpu, actor.channel, &intent.found)?;
            }
            put(db, &intent).map(|()| intent)
        })?;
        Ok(())
    }

    pub fn operation(&self, id: &OperationId) -> Result<Option<Operation>, Problem> {
        self.read(|db| operation_where(db, "id", &id.0))
    }

    pub fn operation_of_plan(&self, plan: &PlanId) -> Result<Option<Operation>, Problem> {
        self.read(|db| operation_where(db, "plan", &plan.0))
    }

    /// Operations that are running in some process, or that a crash cut short. Oldest first.
    pub fn unfinished(&self) -> Result<Vec<JournalRecord>, Problem> {
        self.read(|db| {
            let mut statement = db.prepare_cached(
                "SELECT operation, found FROM journal INDEXED BY journal_unfinished WHERE NOT finished",
            )?;
            let rows = statement.query_map([], |row| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?)))?;
            let mut intents = Vec::new();
            for row in rows {
                let (operation, found) = row?;
                intents.push(JournalRecord {
                    operation: serde_json::from_str(&operation)?,
                    found: serde_json::from_str(&found)?,
                });
            }
            intents.sort_by_key(|intent| intent.operation.started_at_ms);
            Ok(intents)
        })
    }
}

fn put(
    db: &Connection,
    JournalRecord { operation, found }: &JournalRecord,
) -> Result<(), StoreError> {
    let finished = operation.outcome.is_some();
    let found = (!finished)
        .then(|| serde_json::to_string(found))
        .transpose()?;
    db.execute(
        "INSERT INTO journal VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (id) DO UPDATE SET finished = ?3, operation = ?4, found = ?5",
        params![operation.id.0, operation.plan.0, finished, serde_json::to_string(operation)?, found],
    )?;
    Ok(())
}

fn operation_where(
    db: &Connection,
    column: &str,
    value: &str,
) -> Result<Option<Operation>, StoreError> {
    let json: Option<String> = db
        .query_row(
            &format!("SELECT operation FROM journal WHERE {column} = ?"),
            [value],
            |row| row.get(0),
        )
        .optional()?;
    Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
}
