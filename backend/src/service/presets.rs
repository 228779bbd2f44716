//! Listing, saving, importing and removing presets. Applying one is an ordinary plan.

use migdeck_shared::api::{Entry, EntryKind, PresetChange, PresetChanged};
use migdeck_shared::names::Name;
use migdeck_shared::preset::{self, Preset, PresetEntry, Saved};
use migdeck_shared::{Code, Goal, Gpu, Mode, Problem, text};

use super::LocalService;
use crate::clock::now_ms;
use crate::integrations::mig_parted::Config;

const MAX_PRESETS: usize = 500;
const MAX_ENTRIES: usize = 64;
const MAX_NAME_CHARS: usize = 100;
const MAX_SUMMARY_CHARS: usize = 1000;

impl LocalService {
    /// The saved ones, then the generated ones whose names those have left free.
    pub fn presets(&self) -> Result<Vec<Preset>, Problem> {
        let (saved, mut generated) = (
            self.engine.store.presets()?,
            preset::generated(&self.gpus()),
        );
        generated.retain(|preset| saved.iter().all(|saved| saved.name != preset.name));
        Ok([saved, generated].concat())
    }

    pub fn preset(&self, name: &str) -> Result<Preset, Problem> {
        self.presets()?
            .into_iter()
            .find(|preset| preset.name == name)
            .ok_or_else(|| not_found("preset", name))
    }

    pub fn change_presets(&self, change: &PresetChange) -> Result<PresetChanged, Problem> {
        self.actor
            .role
            .may_change_presets()
            .map_err(|problem| self.refuse("A change to the presets", None, None, problem))?;
        let (new, warnings) = match change {
            PresetChange::Save { name, entries, .. } => (
                vec![Preset {
                    name: name.trim().into(),
                    entries: entries.clone(),
                    saved: None,
                }],
                Vec::new(),
            ),
            PresetChange::Import { file, text, .. } => {
                Config::parse_all(&format!("{file:.MAX_NAME_CHARS$}"), text, &self.gpus())?
            }
            PresetChange::Remove { .. } => Default::default(),
        };
        new.iter().try_for_each(check)?;
        let entry = self.engine.store.change_presets(|presets| {
            let summary = match change {
                PresetChange::Save { replace, .. } => {
                    format!("Saved the preset {}", describe(&new[0]))
                        + &self.add(presets, &new, *replace)?
                }
                PresetChange::Import { file, replace, .. } => {
                    format!(
                        "Imported {} from {file:.MAX_NAME_CHARS$}",
                        text::count(new.len(), "preset")
                    ) + &self.add(presets, &new, *replace)?
                }
                PresetChange::Remove { name } => {
                    let position = presets
                        .iter()
                        .position(|preset| preset.name == *name)
                        .ok_or_else(|| not_found("saved preset", name))?;
                    format!("Removed the preset {}", describe(&presets.remove(position)))
                }
            };
            Ok(Entry::new(
                now_ms(),
                EntryKind::Setting,
                self.actor.clone(),
                format!("{summary:.MAX_SUMMARY_CHARS$}"),
            ))
        })?;
        Ok(PresetChanged {
            summary: entry.summary,
            warnings,
        })
    }

    /// Gives the words for what was replaced.
    fn add(
        &self,
        presets: &mut Vec<Preset>,
        new: &[Preset],
        may_replace: bool,
    ) -> Result<String, Problem> {
        let mut replaced: Vec<Preset> = presets
            .extract_if(.., |old| new.iter().any(|new| new.name == old.name))
            .collect();
        replaced.retain(|old| {
            new.iter()
                .all(|new| (&new.name, &new.entries) != (&old.name, &old.entries))
        });
        if !(replaced.is_empty() || may_replace) {
            let names = text::list(replaced.iter().map(|old| &old.name), "and");
            return Err(Problem::new(
                Code::Conflict,
                format!("Something else is saved as {names:.300} already."),
                "Choose another name, or have it replaced.",
            ));
        }
        presets.extend(new.iter().map(|new| Preset {
            saved: Some(Saved {
                by: self.actor.name.clone(),
                at_ms: now_ms(),
            }),
            ..new.clone()
        }));
        if presets.len() > MAX_PRESETS {
            return Err(Problem::bad_request(
                format!("migdeck keeps at most {MAX_PRESETS} presets."),
                "Remove some first.",
            ));
        }
        Ok(replaced
            .iter()
            .map(|old| format!(", in place of {}", describe(old)))
            .collect())
    }

    fn gpus(&self) -> Vec<Gpu> {
        self.engine.sampler().snapshot().gpus().cloned().collect()
    }
}

fn describe(preset: &Preset) -> String {
    let entry = |entry: &PresetEntry| {
        entry
            .gpus
            .as_ref()
            .map(|indices| format!("{}: ", text::gpus(indices.iter().copied())))
            .unwrap_or_default()
            + &entry.to_string()
    };
    format!(
        "{} ({})",
        preset.name,
        preset
            .entries
            .iter()
            .map(entry)
            .collect::<Vec<_>>()
            .join("; ")
    )
}

/// It need not fit any GPU here, but it must be fit to export.
fn check(Preset { name, entries, .. }: &Preset) -> Result<(), Problem> {
    if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(text::is_unsafe) {
        return Err(Problem::bad_request(
            format!("\"{name:.MAX_NAME_CHARS$}\" can't be a preset's name."),
            format!("Give it 1 to {MAX_NAME_CHARS} characters on one line."),
        ));
    }
    let is_sound = |entry: &PresetEntry| {
        let size = if let Goal::Layout { instances } = &entry.goal {
            instances.len()
        } else {
            entry.counts().len()
        };
        let sizes = [
            size,
            entry.filters.len(),
            entry.gpus.as_ref().map_or(0, Vec::len),
        ];
        let has_instances = entry.counts().values().any(|&count| count > 0);
        !matches!(entry.goal, Goal::Request { .. })
            && sizes.iter().all(|&size| size <= MAX_ENTRIES)
            && (entry.mode == Mode::On || !has_instances)
    };
    if !(1..=MAX_ENTRIES).contains(&entries.len()) || !entries.iter().all(is_sound) {
        let remedy = format!(
            "Give it 1 to {MAX_ENTRIES} entries, each with counts or a layout of no more than that, and no instances where MIG is off."
        );
        return Err(Problem::bad_request(
            format!("The preset {name} is not well formed."),
            remedy,
        ));
    }
    entries
        .iter()
        .flat_map(|entry| entry.counts().into_keys())
        .try_for_each(|name| Name::parse(&name).map(drop))
}

fn not_found(what: &str, name: &str) -> Problem {
    Problem::new(
        Code::NotFound,
        format!("There is no {what} named {name:.MAX_NAME_CHARS$}."),
        "The Layouts page and /api/v1/presets list them.",
    )
}
