//! What makes a schedule valid: by itself, on the node's GPUs, and beside the rest of the ledger.

use std::collections::BTreeSet;

use super::{Ledger, NewSchedule, QueuedChange, Schedule, ScheduledLayout, Switch};
use crate::api::{Actor, GpuRequest};
use crate::limits::{MAX_GPUS, check_length};
use crate::preset::{self, Preset};
use crate::{Code, Gpu, GpuId, Mode, Place, Problem, names, planner, text};

const MAX_NAME_CHARS: usize = 64;
const MAX_SWITCHES: usize = 64;

impl NewSchedule {
    /// Checks what needs no GPUs, and puts the switches, their days and the GPUs in order.
    pub fn normalised(&self) -> Result<Self, Problem> {
        let name = self.name.trim();
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(text::is_unsafe) {
            return Err(Problem::bad_request(
                format!("\"{name:.MAX_NAME_CHARS$}\" is not a valid schedule name."),
                format!("Use 1 to {MAX_NAME_CHARS} characters, without line breaks."),
            ));
        }
        check_length("switches in a schedule", self.switches.len(), MAX_SWITCHES)?;
        check_length("GPUs in a schedule", self.gpus.len(), MAX_GPUS)?;
        let mut new = Self {
            name: name.to_owned(),
            ..self.clone()
        };
        for switch in &mut new.switches {
            switch.days.sort();
            switch.days.dedup();
        }
        new.switches
            .sort_by_key(|switch| (switch.hour, switch.minute, switch.days.clone()));
        check_switches(&new.switches)?;
        new.gpus.sort();
        new.gpus.dedup();
        Ok(new)
    }

    /// Gives each GPU its goal for each preset. The schedule must be normalised, and without a time
    /// zone it is in UTC.
    pub fn resolve(
        &self,
        actor: &Actor,
        presets: &[Preset],
        gpus: &[Gpu],
    ) -> Result<Schedule, Problem> {
        let presets = self.find_presets(presets)?;
        let gpus = self.find_gpus(&presets, gpus)?;
        let mut layouts = Vec::new();
        for preset in presets {
            layouts.push(layout_of(preset, &gpus)?);
        }
        Ok(Schedule {
            name: self.name.clone(),
            actor: actor.clone(),
            switches: self.switches.clone(),
            time_zone: self.time_zone.clone().unwrap_or_else(|| "UTC".into()),
            gpus: gpus.iter().map(|gpu| gpu.id.clone()).collect(),
            layouts,
            last_switch_ms: 0,
            queued_change: None,
        })
    }

    fn find_presets<'a>(&self, presets: &'a [Preset]) -> Result<Vec<&'a Preset>, Problem> {
        let names: BTreeSet<&String> = self.switches.iter().map(|switch| &switch.preset).collect();
        let find = |name: &String| {
            let found = presets.iter().find(|preset| preset.name == *name);
            found.ok_or_else(|| {
                let known = presets.iter().map(|preset| &preset.name);
                Problem::new(
                    Code::NotFound,
                    format!("There is no preset named {name:.100}."),
                    format!(
                        "Save it on the Layouts page or in the site file. The presets are: {:.500}.",
                        text::list(known, "and")
                    ),
                )
            })
        };
        names.into_iter().map(find).collect()
    }

    fn find_gpus<'a>(&self, presets: &[&Preset], gpus: &'a [Gpu]) -> Result<Vec<&'a Gpu>, Problem> {
        let is_selected = |gpu: &Gpu| {
            let mut entries = presets.iter().flat_map(|preset| &preset.entries);
            entries.any(|entry| entry.selects(gpu))
        };
        let mut found = Vec::new();
        for index in &self.gpus {
            let gpu = names::find_gpu(gpus, &index.to_string())?;
            if !is_selected(gpu) {
                return Err(Problem::bad_request(
                    format!("None of the schedule's presets is for {}.", gpu.id),
                    "Leave that GPU out, or choose other presets.",
                ));
            }
            found.push(gpu);
        }
        if self.gpus.is_empty() {
            found.extend(gpus.iter().filter(|gpu| is_selected(gpu) && !gpu.on_demand));
        }
        if found.is_empty() {
            return Err(Problem::bad_request(
                "The schedule's presets are for none of this node's GPUs, or only for on-demand ones.",
                "Choose other presets, or turn on-demand off.",
            ));
        }
        Ok(found)
    }
}

fn check_switches(switches: &[Switch]) -> Result<(), Problem> {
    let is_valid =
        |switch: &Switch| !switch.days.is_empty() && switch.hour < 24 && switch.minute < 60;
    if switches.is_empty() || !switches.iter().all(is_valid) {
        return Err(Problem::bad_request(
            "A schedule needs at least one switch, and each switch needs days and a time of day.",
            "Give switches such as \"weekdays 08:00 = day\" and \"daily 20:00 = night\".",
        ));
    }
    let mut times = BTreeSet::new();
    for Switch {
        days, hour, minute, ..
    } in switches
    {
        for day in days {
            if !times.insert((day, hour, minute)) {
                let day = day.short_name();
                return Err(Problem::bad_request(
                    format!("Two switches are at {day} {hour:02}:{minute:02}."),
                    "Give each switch its own days or its own time.",
                ));
            }
        }
    }
    Ok(())
}

fn layout_of(preset: &Preset, gpus: &[&Gpu]) -> Result<ScheduledLayout, Problem> {
    let mut requests = Vec::new();
    for gpu in gpus {
        let Some(entry) = preset::entry_for(&preset.entries, gpu) else {
            continue;
        };
        if let Some(problem) = &gpu.problem {
            return Err(problem.clone().about(&gpu.id));
        }
        let blank = gpu.blank();
        entry.plan(&blank).map_err(|problem| {
            problem.about(format!(
                "The preset {} does not fit {}",
                preset.name, gpu.id
            ))
        })?;
        // As when a preset is applied, positions that this model lacks give way to counts.
        let target = match planner::plan(&blank, &entry.target()) {
            Ok(_) => entry.target(),
            Err(_) => entry.counted().target(),
        };
        requests.push(GpuRequest::new(&gpu.id, target));
    }
    Ok(ScheduledLayout {
        preset: preset.name.clone(),
        gpus: requests,
    })
}

impl Schedule {
    /// Whether one of its switches before `until_ms` would destroy the instance at `place`, or with
    /// `None` change the GPU's mode.
    pub fn would_destroy(
        &self,
        gpu: &Gpu,
        place: Option<&Place>,
        now_ms: u64,
        until_ms: u64,
    ) -> bool {
        let destroys = |change: &QueuedChange| match change.plan_when_idle(gpu) {
            Some(plan) => plan.destroys(place),
            None => false,
        };
        self.has_gpu(&gpu.id.uuid)
            && self
                .pending_changes(&(now_ms..until_ms))
                .iter()
                .any(destroys)
    }

    fn changes_mode_of(&self, gpu: &Gpu) -> bool {
        let mode = gpu.mode().unwrap_or(Mode::Off);
        let mut requests = self.layouts.iter().flat_map(|layout| &layout.gpus);
        requests.any(|request| {
            request.gpu.selects(gpu.id.index, &gpu.id.uuid) && request.mode != Some(mode)
        })
    }
}

impl Ledger {
    /// Adds a schedule whose name is free, unless it conflicts with something in the ledger.
    pub fn add_schedule(
        &mut self,
        schedule: Schedule,
        gpus: &[Gpu],
        now_ms: u64,
    ) -> Result<(), Problem> {
        for gpu in gpus.iter().filter(|gpu| schedule.has_gpu(&gpu.id.uuid)) {
            if schedule.changes_mode_of(gpu) {
                schedule.actor.role.may_change_mode()?;
            }
            self.require_unscheduled(&gpu.id)?;
            self.require_not_on_demand(gpu)?;
            self.require_bookings_kept(&schedule, gpu, now_ms)?;
            for share in self.shares.iter().filter(|share| share.gpu == gpu.id.uuid) {
                if schedule.would_destroy(gpu, share.place.as_ref(), now_ms, u64::MAX) {
                    return Err(Problem::new(
                        Code::Conflict,
                        format!("The schedule would destroy what is shared on {}.", gpu.id),
                        "End the sharing first, or keep that instance in all the presets.",
                    ));
                }
            }
        }
        self.schedules.push(schedule);
        self.schedules.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }

    pub fn require_unscheduled(&self, gpu: &GpuId) -> Result<(), Problem> {
        match self.schedules.iter().find(|other| other.has_gpu(&gpu.uuid)) {
            Some(Schedule { name, .. }) => Err(Problem::new(
                Code::Conflict,
                format!("{gpu} already follows the schedule {name}."),
                "Remove that schedule, or set it again without this GPU.",
            )),
            None => Ok(()),
        }
    }

    /// A schedule applies only what its author was shown, so its presets stay as they are.
    pub fn require_preset_unscheduled(&self, preset: &str) -> Result<(), Problem> {
        match self
            .schedules
            .iter()
            .find(|schedule| schedule.layout(preset).is_some())
        {
            Some(Schedule { name, .. }) => Err(Problem::new(
                Code::Conflict,
                format!(
                    "The schedule {name} uses the preset {preset}, so it can't be changed or removed."
                ),
                "Save the new layout under another name and set the schedule again, or remove the \
                 schedule first.",
            )),
            None => Ok(()),
        }
    }

    pub fn require_not_on_demand(&self, gpu: &Gpu) -> Result<(), Problem> {
        if gpu.on_demand || self.on_demand.contains(&gpu.id.uuid) {
            return Err(Problem::new(
                Code::Conflict,
                format!("{} is on-demand, so requests decide its layout.", gpu.id),
                "Leave it out of the schedule, or turn on-demand off.",
            ));
        }
        Ok(())
    }

    fn require_bookings_kept(
        &self,
        schedule: &Schedule,
        gpu: &Gpu,
        now_ms: u64,
    ) -> Result<(), Problem> {
        for (booking, time) in self.booked_times() {
            for grant in time
                .grants
                .iter()
                .filter(|grant| grant.gpu.uuid == gpu.id.uuid)
            {
                if schedule.would_destroy(gpu, grant.place.as_ref(), now_ms, time.until_ms) {
                    return Err(Problem::new(
                        Code::Conflict,
                        format!(
                            "The schedule would destroy {grant}, which {} has booked as {}.",
                            booking.actor.name, booking.id
                        ),
                        "Keep that instance in all the presets, leave the GPU out, or cancel the booking.",
                    ));
                }
            }
        }
        Ok(())
    }
}
