//! Finds places for new instances beside the existing ones, without destroying or moving any.

use crate::limits::{MAX_INSTANCES, check_length};
use crate::planner::Usage;
use crate::{Board, Code, Layout, Place, Problem, Profile, names, slices, text};

/// An instance to add to a board.
#[derive(Clone, Debug)]
pub struct NewInstance<'a> {
    pub profile: &'a Profile,
    /// In the driver's placement units. Without it, the best free start is chosen.
    pub start: Option<u8>,
    /// Set if the profile's name was only a near match.
    pub warning: Option<String>,
}

impl<'a> NewInstance<'a> {
    /// Reads `PROFILE`, `PROFILE@START`, or nvidia-smi's `PROFILE:START`.
    pub fn parse(board: &'a Board, written: &str) -> Result<Self, Problem> {
        let (name, start) = match written.rsplit_once(['@', ':']) {
            // The colon in Slurm's `gpu:1g.5gb` is not followed by a start.
            Some((name, start)) if !name.eq_ignore_ascii_case("gpu") => (name, Some(start)),
            _ => (written, None),
        };
        let resolved = names::resolve(board, name)?;
        let profile = resolved.profile;
        if resolved.compute != profile.compute_slices {
            return Err(Problem::bad_request(
                format!("{name} is a compute instance, not a GPU instance."),
                format!(
                    "Create a {}, then divide it with `migdeck gpu GPU split`.",
                    profile.name
                ),
            ));
        }
        Ok(Self {
            profile,
            start: start.map(|start| parse_start(profile, start)).transpose()?,
            warning: resolved.warning,
        })
    }

    fn possible_starts(&self) -> &[u8] {
        match &self.start {
            Some(start) => std::slice::from_ref(start),
            None => &self.profile.starts,
        }
    }

    fn label(&self) -> String {
        match self.start {
            Some(start) => Place::new(&self.profile.name, start).to_string(),
            None => self.profile.name.clone(),
        }
    }
}

fn parse_start(profile: &Profile, written: &str) -> Result<u8, Problem> {
    match written.trim().parse() {
        Ok(start) if profile.starts.contains(&start) => Ok(start),
        _ => Err(Problem::new(
            Code::IllegalLayout,
            format!("A {} can't start at \"{written:.20}\".", profile.name),
            format!("It can start at {}.", text::list(&profile.starts, "or")),
        )),
    }
}

/// A place for each new instance, in their order. Of all the arrangements that fit, this is the one
/// that leaves the most room for large profiles.
pub fn place(
    board: &Board,
    layout: &Layout,
    new: &[NewInstance<'_>],
) -> Result<Vec<Place>, Problem> {
    check_length("new instances", new.len(), MAX_INSTANCES)?;
    match best_arrangement(board, &Usage::of(board, layout.places()), new) {
        Some(arrangement) => Ok(arrangement.places),
        None => Err(no_room(board, layout, new)),
    }
}

/// How many more instances of a profile fit at the same time.
pub fn count_that_fits(board: &Board, layout: &Layout, profile: &Profile) -> usize {
    let mut usage = Usage::of(board, layout.places());
    let mut count = 0;
    // The instances have the same size, so taking the lowest free start each time fits the most.
    for &start in &profile.starts {
        if let Some(with_one_more) = add(board, &usage, profile, start) {
            usage = with_one_more;
            count += 1;
        }
    }
    count
}

struct Arrangement {
    places: Vec<Place>,
    room_left: Vec<u8>,
}

fn best_arrangement(board: &Board, usage: &Usage, new: &[NewInstance<'_>]) -> Option<Arrangement> {
    let Some((first, rest)) = new.split_first() else {
        return Some(Arrangement {
            places: Vec::new(),
            room_left: usage.room(board),
        });
    };
    let mut best: Option<Arrangement> = None;
    for &start in first.possible_starts() {
        if let Some(usage) = add(board, usage, first.profile, start)
            && let Some(mut found) = best_arrangement(board, &usage, rest)
            && best
                .as_ref()
                .is_none_or(|best| found.room_left > best.room_left)
        {
            found
                .places
                .insert(0, Place::new(&first.profile.name, start));
            best = Some(found);
        }
    }
    best
}

/// The usage with one more instance, if that fits.
fn add(board: &Board, usage: &Usage, profile: &Profile, start: u8) -> Option<Usage> {
    let profile_index = board.profiles.iter().position(|other| other == profile)?;
    usage.with(board, profile_index, std::iter::once(start))
}

fn no_room(board: &Board, layout: &Layout, new: &[NewInstance<'_>]) -> Problem {
    let wanted = text::list(new.iter().map(NewInstance::label), "and");
    let together = if new.len() > 1 { " together" } else { "" };
    let mut message = format!("There is no room for {wanted}{together}.");
    if !layout.is_empty() {
        let existing = layout.places().map(|place| text::place(Some(board), place));
        message += &format!(" The GPU already has {}.", text::list(existing, "and"));
    }
    let remedy = match slices::largest_that_fits(board, layout) {
        Some(largest) => format!(
            "The largest profile that fits now is {}. `migdeck profiles` shows the free starts.",
            largest.name
        ),
        None => "Destroy an idle instance first, or use another GPU.".to_owned(),
    };
    Problem::new(Code::DoesNotFit, message, remedy)
}
