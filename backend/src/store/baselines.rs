//! For each GPU, what migdeck last saw of it, and what to restore after a reboot.

use migdeck_shared::api::{Channel, Entry, GpuProgress, Outcome, Period, StepStatus};
use migdeck_shared::{Code, GpuUuid, Problem, Shape};
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::{Store, StoreError, UndoInfo, audit, fact, pins, set_fact};
use crate::clock::now_ms;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    /// The boot and the load of the driver in which `seen` was seen.
    pub driver_life: String,
    pub seen: Shape,
    /// Last applied or adopted.
    pub wanted: Shape,
    /// An outside change has been neither adopted nor replaced.
    pub unadopted: bool,
    /// A mode is armed, and the rest of `wanted` is to follow its reset.
    pub awaits_reset: bool,
    /// The driver has said that the armed mode takes a reboot.
    #[serde(default)]
    pub needs_reboot: bool,
    /// The GPU was emptied, and has not been restored yet.
    pub restore_due: bool,
    /// The restore that is due has had to wait for a cordon.
    #[serde(default)]
    pub restore_was_cordoned: bool,
    /// How often the restore that is due has failed.
    #[serde(default)]
    pub failed_restores: u8,
    /// Another manager of MIG was found in this life of the driver. Pods aren't running yet when the next begins.
    pub has_other_manager: bool,
    pub restores: bool,
}

impl Baseline {
    pub fn adopting(shape: &Shape, driver_life: String, restores: bool) -> Self {
        Self {
            driver_life,
            seen: shape.clone(),
            wanted: shape.clone(),
            unadopted: false,
            awaits_reset: false,
            needs_reboot: false,
            restore_due: false,
            restore_was_cordoned: false,
            failed_restores: 0,
            has_other_manager: false,
            restores,
        }
    }
}

impl Store {
    pub fn baseline(&self, gpu: &GpuUuid) -> Result<Option<Baseline>, Problem> {
        self.read(|db| get(db, gpu))
    }

    /// Whether any GPU was last seen before this life of the driver, and so may have a restore coming.
    pub fn has_baseline_from_before(&self, driver_life: &str) -> Result<bool, Problem> {
        let sql = "SELECT count(*) > 0 FROM baselines WHERE baseline ->> 'driver_life' != ?";
        self.read(|db| Ok(db.query_row(sql, [driver_life], |row| row.get(0))?))
    }

    /// The entry that explains the new baseline is written with it, or neither is.
    pub fn put_baseline(
        &self,
        gpu: &GpuUuid,
        baseline: &Baseline,
        entry: Option<&Entry>,
    ) -> Result<(), Problem> {
        self.write(|db| {
            entry.map(|entry| audit::append(db, entry)).transpose()?;
            if first_seen(db, gpu)?.is_none() {
                let first = Period {
                    from_ms: now_ms(),
                    shape: baseline.seen.clone(),
                    cause: None,
                };
                set_fact(db, &first_seen_fact(gpu), &serde_json::to_string(&first)?)?;
            }
            put(db, gpu, baseline)
        })
    }
}

/// What an operation did is never mistaken for an outside change, because this is written with its outcome.
pub(super) fn after_change(
    db: &Connection,
    change: &GpuProgress,
    channel: Channel,
    found: &UndoInfo,
) -> Result<(), StoreError> {
    let gpu = &change.plan.gpu.uuid;
    let (Some(old), Some(result)) = (get(db, gpu)?, &change.result) else {
        return Ok(());
    };
    let adopting = |shape: &Shape| Baseline {
        seen: result.clone(),
        has_other_manager: old.has_other_manager,
        ..Baseline::adopting(shape, found.driver_life.clone(), old.restores)
    };
    let new = match (
        change.outcome,
        change.problem.as_ref().map(|problem| problem.code),
    ) {
        (None | Some(Outcome::Refused), _) => return Ok(()),
        // A self-test changes nothing about what is wanted.
        (Some(Outcome::Applied | Outcome::RolledBack), _) if found.is_trial => Baseline {
            seen: result.clone(),
            ..old.clone()
        },
        (Some(Outcome::Applied), _) => adopting(result),
        (_, Some(code @ (Code::NeedsReset | Code::NeedsReboot))) if !found.is_trial => Baseline {
            awaits_reset: true,
            needs_reboot: code == Code::NeedsReboot,
            ..adopting(&change.plan.after)
        },
        // Recovery found another tool's work. Leaving `seen` as it is gets that recorded as an outside change.
        (Some(Outcome::Partial), Some(Code::Stale))
            if change
                .steps
                .iter()
                .all(|step| step.status == StepStatus::NotTried) =>
        {
            return Ok(());
        }
        // A restore that failed stays due. Someone's own change takes its place, unless a crash undid that.
        (outcome, code) => {
            let was_undone_after_crash =
                outcome == Some(Outcome::RolledBack) && code == Some(Code::Interrupted);
            let restore_due =
                old.restore_due && (channel == Channel::Boot || was_undone_after_crash);
            Baseline {
                seen: result.clone(),
                restore_due,
                ..old.clone()
            }
        }
    };
    put(db, gpu, &new)
}

/// The GPU as migdeck first found it, where its time line begins.
pub(super) fn first_seen(db: &Connection, gpu: &GpuUuid) -> Result<Option<Period>, StoreError> {
    Ok(fact(db, &first_seen_fact(gpu))?
        .map(|json| serde_json::from_str(&json))
        .transpose()?)
}

fn first_seen_fact(gpu: &GpuUuid) -> String {
    format!("first seen {gpu}")
}

pub(super) fn get(db: &Connection, gpu: &GpuUuid) -> Result<Option<Baseline>, StoreError> {
    let json: Option<String> = db
        .prepare_cached("SELECT baseline FROM baselines WHERE gpu = ?")?
        .query_row([gpu.as_str()], |row| row.get(0))
        .optional()?;
    Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
}

/// A pin lasts while its instance is there or may yet be restored, and so never passes to a later one.
fn put(db: &Connection, gpu: &GpuUuid, baseline: &Baseline) -> Result<(), StoreError> {
    for pin in pins::of(db, gpu)?.iter().filter(|pin| {
        [&baseline.seen, &baseline.wanted]
            .iter()
            .all(|shape| shape.layout.get(&pin.place).is_none())
    }) {
        pins::remove(db, gpu, &pin.place)?;
    }
    Ok(db
        .execute(
            "INSERT OR REPLACE INTO baselines VALUES (?, ?)",
            [gpu.as_str(), &serde_json::to_string(baseline)?],
        )
        .map(drop)?)
}
