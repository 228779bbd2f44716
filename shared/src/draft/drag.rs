//! Where something in hand may be dropped, and why not elsewhere.

use super::{Edit, Part, Replay};
use crate::{Gpu, GpuUuid, Hold, Layout, Mode, Place, Problem, Wanted, names, planner, text};

/// A profile from the palette, or an instance that is being moved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DraggedInstance {
    pub profile: String,
    /// The UUID of the GPU that it comes from, and its place there.
    pub from: Option<(GpuUuid, Place)>,
    pub split: Option<Vec<u8>>,
}

/// A drop that works.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DropTarget {
    pub place: Place,
    /// The idle or drafted instances that would make way.
    pub replaces: Vec<Place>,
    pub enables_mig: bool,
    pub edit: Edit,
}

/// Why a drop doesn't work, and what would.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DropRefusal {
    pub cause: String,
    pub advice: String,
}

impl From<Problem> for DropRefusal {
    fn from(problem: Problem) -> Self {
        Self {
            cause: problem.message,
            advice: problem.remedy,
        }
    }
}

impl DraggedInstance {
    pub fn from_palette(profile: &str) -> Self {
        Self {
            profile: profile.to_owned(),
            from: None,
            split: None,
        }
    }

    /// Every drop on `gpu` that works, by start.
    pub fn drop_targets(&self, gpu: &Gpu, gpus: &[Gpu], replay: &Replay) -> Vec<DropTarget> {
        let starts = gpu
            .board
            .as_ref()
            .and_then(|board| board.profile(&self.profile))
            .map_or(&[][..], |profile| &profile.starts);
        starts
            .iter()
            .filter_map(|&start| self.land(gpu, start, gpus, replay).ok())
            .collect()
    }

    /// What a drop on a memory slice would do. Any slice of a placement stands for that placement.
    pub fn over(
        &self,
        gpu: &Gpu,
        slice: u8,
        gpus: &[Gpu],
        replay: &Replay,
    ) -> Result<DropTarget, DropRefusal> {
        let Some(board) = &gpu.board else {
            let asked = Edit::on(
                gpu,
                String::new(),
                Part {
                    mode: Some(Mode::On),
                    add: vec![self.at(0)],
                    ..Part::default()
                },
            );
            return Err(replay
                .admits(&asked, gpus)
                .err()
                .unwrap_or_else(|| planner::no_mig(gpu))
                .into());
        };
        let Some(profile) = board.profile(&self.profile) else {
            let advice = match names::resolve(board, &self.profile) {
                Ok(near) => format!("The nearest is {}.", near.profile.name),
                Err(problem) => problem
                    .remedy
                    .split_inclusive(". ")
                    .next()
                    .unwrap_or_default()
                    .trim()
                    .to_owned(),
            };
            return Err(DropRefusal {
                cause: format!("The {} has no {}.", gpu.id.model(), self.profile),
                advice,
            });
        };
        let unit = slice.saturating_mul(board.units_per_slice);
        let cause = match profile
            .starts
            .iter()
            .rev()
            .find(|&&start| (start..start + profile.size).contains(&unit))
        {
            Some(&start) => match self.land(gpu, start, gpus, replay) {
                Ok(landing) => return Ok(landing),
                Err(problem) if gpu.problem.is_some() || !gpu.holds.is_empty() => {
                    return Err(problem.into());
                }
                Err(problem) => problem.message,
            },
            None => format!("No {} can cover slice {slice}.", self.profile),
        };
        let legal: Vec<u8> = self
            .drop_targets(gpu, gpus, replay)
            .iter()
            .map(|landing| board.slice_of(landing.place.start))
            .collect();
        let advice = match legal.is_empty() {
            true => format!("{} fits nowhere on {} now.", self.profile, gpu.id),
            false => format!(
                "{} can start at slice {}.",
                self.profile,
                text::list(legal, "or")
            ),
        };
        Err(DropRefusal { cause, advice })
    }

    fn at(&self, start: u8) -> Wanted {
        Wanted::new(Place::new(&self.profile, start), self.split.clone())
    }

    fn land(
        &self,
        gpu: &Gpu,
        start: u8,
        gpus: &[Gpu],
        replay: &Replay,
    ) -> Result<DropTarget, Problem> {
        let place = Place::new(&self.profile, start);
        let mut replaces = overlapped(gpu, &replay.layout_of(gpu), &place);
        replaces.retain(|other| self.from != Some((gpu.id.uuid.clone(), other.clone())));
        // Dropping a profile on a busy instance of the same profile would plan no step, and so seem
        // to have worked.
        let is_held = |other: &&Place| {
            gpu.instance(other)
                .is_some_and(|live| live.state().is_held())
        };
        if let Some(other) = replaces.iter().find(is_held) {
            return Err(planner::held(
                gpu,
                vec![crate::Blocker {
                    place: other.clone(),
                    compute: None,
                }],
            ));
        }
        if let Some(hold) = Hold::foremost(&gpu.holds) {
            return Err(planner::held_whole(hold));
        }

        let drafted_mode = replay
            .plan_of(&gpu.id.uuid)
            .map_or(gpu.mig, |plan| plan.after.mig)
            .map(|mig| mig.current);
        let enables_mig = drafted_mode == Some(Mode::Off);
        let verb = if self.from.is_some() { "Move" } else { "Place" };
        let action = format!(
            "{verb} {} {} {}",
            self.profile,
            if self.from.is_some() { "to" } else { "at" },
            text::slices(gpu.board.as_ref(), &place)
        );
        let part = Part {
            mode: enables_mig.then_some(Mode::On),
            remove: replaces.clone(),
            add: vec![self.at(start)],
            ..Part::default()
        };
        let mut edit = Edit::on(gpu, action, part);
        if let Some((uuid, source)) = &self.from {
            edit.parts.insert(
                0,
                Part {
                    gpu: uuid.clone(),
                    remove: vec![source.clone()],
                    ..Part::default()
                },
            );
        }
        replay.admits(&edit, gpus)?;
        Ok(DropTarget {
            place,
            replaces,
            enables_mig,
            edit,
        })
    }
}

/// The instances of `layout` that share a slice with `place`.
pub(super) fn overlapped(gpu: &Gpu, layout: &Layout, place: &Place) -> Vec<Place> {
    let mask = |place: &Place| {
        gpu.board
            .as_ref()
            .and_then(|board| board.profile(&place.profile))
            .map_or(0, |profile| profile.mask(place.start))
    };
    layout
        .places()
        .filter(|other| mask(other) & mask(place) != 0)
        .cloned()
        .collect()
}
