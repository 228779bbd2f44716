//! Setting and removing layout schedules.

use migdeck_shared::api::Actor;
use migdeck_shared::capacity::{NewSchedule, Schedule};
use migdeck_shared::{Code, Problem};

use super::LeaseManager;

impl LeaseManager {
    pub fn set_schedule(&self, actor: &Actor, new: &NewSchedule) -> Result<String, Problem> {
        let gpus = self.view()?.gpus.into_iter().map(|gpu| gpu.id);
        let schedule = Schedule {
            name: new.name.clone(),
            actor: actor.clone(),
            switches: new.switches.clone(),
            time_zone: new.time_zone.clone().unwrap_or_else(|| "UTC".into()),
            gpus: gpus
                .filter(|gpu| new.gpus.is_empty() || new.gpus.contains(&gpu.index))
                .collect(),
            layouts: Vec::new(),
            last_switch_ms: 0,
            queued_change: None,
        };
        self.change_setting(actor, None, |ledger| {
            ledger.schedules.retain(|other| other.name != new.name);
            ledger.schedules.push(schedule);
            Ok(format!("Set the schedule {}", new.name))
        })
    }

    pub fn remove_schedule(&self, actor: &Actor, name: &str) -> Result<String, Problem> {
        self.change_setting(actor, None, |ledger| {
            if ledger.schedules.iter().all(|other| other.name != name) {
                return Err(Problem::new(
                    Code::NotFound,
                    format!("There is no schedule named {name:.64}."),
                    "See `migdeck schedule`.",
                ));
            }
            ledger.schedules.retain(|other| other.name != name);
            Ok(format!("Removed the schedule {name}"))
        })
    }
}
