//! Listing, saving, importing and removing presets. Applying one is an ordinary plan.

use std::sync::Arc;

use migdeck_shared::api::{Actor, Entry, EntryKind, PresetChange, PresetChanged};
use migdeck_shared::limits::MAX_PRESET_ENTRIES;
use migdeck_shared::names::Name;
use migdeck_shared::preset::{self, MAX_PRESETS, Preset, PresetEntry, Saved};
use migdeck_shared::{Code, Goal, Gpu, Mode, Problem, text};

use super::{Attempt, AuditService};
use crate::clock::Clock;
use crate::integrations::mig_parted::Config;
use crate::node::sampler::LiveState;
use crate::store::Store;

const MAX_NAME_CHARS: usize = 100;
const MAX_LISTED_NAMES: usize = 20;
const MAX_SUMMARY_CHARS: usize = 1000;

pub struct PresetService {
    pub store: Arc<Store>,
    pub audit: Arc<AuditService>,
    pub live: Arc<dyn LiveState>,
    pub clock: Clock,
}

impl PresetService {
    /// The saved presets, followed by the generated ones whose names are still free.
    pub fn list(&self) -> Result<Vec<Preset>, Problem> {
        Ok(preset::with_generated(self.store.presets()?, &self.gpus()))
    }

    pub fn get(&self, name: &str) -> Result<Preset, Problem> {
        let found = self.list()?.into_iter().find(|preset| preset.name == name);
        found.ok_or_else(|| not_found("preset", name))
    }

    pub fn change(&self, actor: &Actor, change: &PresetChange) -> Result<PresetChanged, Problem> {
        if let Err(problem) = actor.role.may_change_presets() {
            return Err(self
                .audit
                .refuse(Attempt::new(actor, "A change to the presets"), problem));
        }
        match change {
            PresetChange::Save {
                name,
                entries,
                replace,
            } => {
                let preset = Preset {
                    name: name.trim().into(),
                    entries: entries.clone(),
                    saved: None,
                };
                validate(&preset)?;
                let what = format!("Saved the preset {}", describe(&preset));
                let summary = self.save(actor, &what, vec![preset], *replace)?;
                Ok(PresetChanged {
                    summary,
                    warnings: Vec::new(),
                })
            }
            PresetChange::Import {
                file,
                text,
                replace,
            } => {
                let file = format!("{file:.MAX_NAME_CHARS$}");
                let (presets, warnings) = Config::parse_all(&file, text, &self.gpus())?;
                presets.iter().try_for_each(validate)?;
                let what = format!(
                    "Imported {} from {file}",
                    text::count(presets.len(), "preset")
                );
                let summary = self.save(actor, &what, presets, *replace)?;
                Ok(PresetChanged { summary, warnings })
            }
            PresetChange::Remove { name } => self.remove(actor, std::slice::from_ref(name)),
            PresetChange::RemoveMany { names } => self.remove(actor, names),
        }
    }

    /// Saves all of `new` or none. Returns the audit entry's summary, which starts with `what`.
    fn save(
        &self,
        actor: &Actor,
        what: &str,
        mut new: Vec<Preset>,
        may_replace: bool,
    ) -> Result<String, Problem> {
        let existing = self.list()?;
        let ledger = self.store.ledger()?;
        for preset in &new {
            let is_same = |old: &Preset| old.name == preset.name && old.entries == preset.entries;
            if !existing.iter().any(is_same) {
                ledger.require_preset_unscheduled(&preset.name)?;
            }
        }
        for preset in &mut new {
            preset.saved = Some(Saved {
                by: actor.name.clone(),
                at_ms: self.clock.now_ms(),
            });
        }
        let entry = self.store.change_presets(|presets| {
            let replaced = merge(presets, &new);
            if !replaced.is_empty() && !may_replace {
                return Err(names_taken(&replaced));
            }
            if presets.len() > MAX_PRESETS {
                return Err(Problem::bad_request(
                    format!("migdeck keeps at most {MAX_PRESETS} presets."),
                    "Remove some presets first.",
                ));
            }
            let summary = match replaced.as_slice() {
                [] => what.to_owned(),
                [only] => format!("{what}, replacing {}", describe(only)),
                _ => format!("{what}, replacing {}", list_names(&replaced)),
            };
            Ok(self.entry(actor, &summary))
        })?;
        Ok(entry.summary)
    }

    /// Removes all of `names` or none.
    fn remove(&self, actor: &Actor, names: &[String]) -> Result<PresetChanged, Problem> {
        if names.is_empty() {
            return Err(Problem::bad_request(
                "The list of presets to remove is empty.",
                "Give the name of at least one saved preset.",
            ));
        }
        let ledger = self.store.ledger()?;
        for name in names {
            ledger.require_preset_unscheduled(name)?;
        }
        let entry = self.store.change_presets(|presets| {
            for name in names {
                if presets.iter().all(|preset| preset.name != *name) {
                    return Err(not_found("saved preset", name));
                }
            }
            let removed: Vec<Preset> = presets
                .extract_if(.., |preset| names.contains(&preset.name))
                .collect();
            let summary = match removed.as_slice() {
                [only] => format!("Removed the preset {}", describe(only)),
                _ => format!(
                    "Removed {} presets: {}",
                    removed.len(),
                    list_names(&removed)
                ),
            };
            Ok(self.entry(actor, &summary))
        })?;
        Ok(PresetChanged {
            summary: entry.summary,
            warnings: Vec::new(),
        })
    }

    fn entry(&self, actor: &Actor, summary: &str) -> Entry {
        let summary = format!("{summary:.MAX_SUMMARY_CHARS$}");
        Entry::new(
            self.clock.now_ms(),
            EntryKind::Setting,
            actor.clone(),
            summary,
        )
    }

    fn gpus(&self) -> Vec<Gpu> {
        self.live.snapshot().gpus().cloned().collect()
    }
}

/// Adds `new` to `presets`. Returns those that had the same name and other entries.
fn merge(presets: &mut Vec<Preset>, new: &[Preset]) -> Vec<Preset> {
    let same_name = presets.extract_if(.., |old| new.iter().any(|new| new.name == old.name));
    let is_unchanged = |old: &Preset| {
        new.iter()
            .any(|new| new.name == old.name && new.entries == old.entries)
    };
    let replaced = same_name.filter(|old| !is_unchanged(old)).collect();
    presets.extend_from_slice(new);
    replaced
}

fn names_taken(existing: &[Preset]) -> Problem {
    let names = list_names(existing);
    if existing.len() == 1 {
        return Problem::new(
            Code::Conflict,
            format!("A different preset named {names} already exists."),
            "Choose another name, or replace it.",
        );
    }
    Problem::new(
        Code::Conflict,
        format!("Different presets with these names already exist: {names}."),
        "Choose other names, or replace them.",
    )
}

/// "a, b and c". A long list ends with "and 80 more".
fn list_names(presets: &[Preset]) -> String {
    let listed = presets.iter().take(MAX_LISTED_NAMES);
    let mut names: Vec<String> = listed.map(|preset| preset.name.clone()).collect();
    if presets.len() > MAX_LISTED_NAMES {
        names.push(format!("{} more", presets.len() - MAX_LISTED_NAMES));
    }
    text::list(names, "and")
}

fn describe(preset: &Preset) -> String {
    let describe_entry = |entry: &PresetEntry| match &entry.gpus {
        Some(indices) => format!("{}: {entry}", text::gpus(indices.iter().copied())),
        None => entry.to_string(),
    };
    let entries: Vec<String> = preset.entries.iter().map(describe_entry).collect();
    format!("{} ({})", preset.name, entries.join("; "))
}

/// A preset need not fit any GPU here, but it must be possible to export it.
pub(super) fn validate(Preset { name, entries, .. }: &Preset) -> Result<(), Problem> {
    if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(text::is_unsafe) {
        return Err(Problem::bad_request(
            format!("\"{name:.MAX_NAME_CHARS$}\" is not a valid preset name."),
            format!("Use 1 to {MAX_NAME_CHARS} characters, without line breaks."),
        ));
    }
    let is_within_limits = !entries.is_empty() && preset::check_limits(entries).is_ok();
    if !is_within_limits || !entries.iter().all(is_well_formed) {
        return Err(Problem::bad_request(
            format!("The preset {name} is not valid."),
            format!(
                "Give it 1 to {MAX_PRESET_ENTRIES} entries. Each needs either counts or a layout, and \
                 an entry with MIG off can't have instances."
            ),
        ));
    }
    for profile in entries.iter().flat_map(|entry| entry.counts().into_keys()) {
        Name::parse(&profile)?;
    }
    Ok(())
}

fn is_well_formed(entry: &PresetEntry) -> bool {
    let has_instances = entry.counts().values().any(|&count| count > 0);
    !matches!(entry.goal, Goal::Request { .. }) && (entry.mode == Mode::On || !has_instances)
}

fn not_found(what: &str, name: &str) -> Problem {
    Problem::new(
        Code::NotFound,
        format!("There is no {what} named {name:.MAX_NAME_CHARS$}."),
        "The Layouts page and /api/v1/presets list the presets.",
    )
}
