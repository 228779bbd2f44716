//! Parses profile names, memory sizes and class lists as people and other tools write them.

mod class_list;
mod memory;

pub use class_list::parse_class_list;
pub use memory::{parse_memory, parse_quota};

use crate::{Board, Code, Problem, Profile, text};

/// Messages and warnings quote at most this much of what a user wrote.
const MAX_QUOTED_CHARS: usize = 100;

/// The parts of a profile name, which has the form `[<C>c.]<G>g.<N>gb[+attrs|-attrs]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub compute: Option<u8>,
    pub slices: u8,
    pub gigabytes: u32,
    /// A suffix such as `+me`, including its sign. Empty if there is none.
    pub attributes: String,
}

impl Name {
    pub fn parse(written: &str) -> Result<Self, Problem> {
        Self::parse_lowercase(&written.trim().to_ascii_lowercase()).ok_or_else(|| {
            Problem::new(
                Code::UnknownProfile,
                format!("\"{written:.MAX_QUOTED_CHARS$}\" is not a profile name."),
                "Write it like 1g.10gb or 1g.10gb+me, or like 1c.4g.40gb for a compute instance.",
            )
        })
    }

    fn parse_lowercase(text: &str) -> Option<Self> {
        let text = text.strip_prefix("mig ").unwrap_or(text).trim_start();
        let (compute, text) = match text.split_once("c.") {
            Some((count, rest)) if !count.contains('g') => {
                (Some(count.parse().ok().filter(|&count| count > 0)?), rest)
            }
            _ => (None, text),
        };
        let (slices, text) = text.split_once("g.")?;
        let (gigabytes, attributes) = text.split_once("gb")?;
        let well_formed = match attributes.strip_prefix(['+', '-']) {
            Some(names) => {
                !names.is_empty()
                    && names
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || c == '.' || c == ',')
            }
            None => attributes.is_empty(),
        };
        well_formed.then_some(Self {
            compute,
            slices: slices.parse().ok()?,
            gigabytes: gigabytes.parse().ok()?,
            attributes: attributes.into(),
        })
    }
}

/// The name of a compute instance, such as `1c.4g.40gb`. One that fills its instance has the name
/// of the instance's profile.
pub fn of_compute(profile: &str, slices: u8) -> String {
    if Name::parse(profile).is_ok_and(|name| name.slices == slices) {
        profile.to_owned()
    } else {
        format!("{slices}c.{profile}")
    }
}

/// The profile of a board that a written name refers to.
#[derive(Clone, Debug)]
pub struct Resolved<'a> {
    pub profile: &'a Profile,
    /// The slices of the compute instance that the name refers to. Without a prefix such as `1c.`,
    /// these are all of the profile's slices.
    pub compute: u8,
    /// Set if the name was only a near match.
    pub warning: Option<String>,
}

/// Finds the board's profile for a name. An exact name is preferred. Otherwise a name whose memory
/// size differs by 1 GB is accepted, because other tools compute names and round differently.
pub fn resolve<'a>(board: &'a Board, written: &str) -> Result<Resolved<'a>, Problem> {
    if let Some(profile) = board.profile(written) {
        return Ok(Resolved {
            profile,
            compute: profile.compute_slices,
            warning: None,
        });
    }
    let name = Name::parse(written)?;
    let resolved = |profile: &'a Profile, warning| Resolved {
        profile,
        compute: name.compute.unwrap_or(profile.compute_slices),
        warning,
    };
    if let Some(exact) = profiles_differing_by(board, &name, 0).first() {
        return Ok(resolved(exact, None));
    }
    if let [near] = profiles_differing_by(board, &name, 1)[..] {
        let warning = format!(
            "{written:.MAX_QUOTED_CHARS$} is read as {}, the driver's name for it.",
            near.name
        );
        return Ok(resolved(near, Some(warning)));
    }
    let suggestion = match nearest_profile(board, &name) {
        Some(nearest) => format!("The nearest is {}.", nearest.name),
        None => String::new(),
    };
    let all = text::list(board.profiles.iter().map(|profile| &profile.name), "and");
    Err(Problem::new(
        Code::UnknownProfile,
        format!("This GPU has no profile {written:.MAX_QUOTED_CHARS$}."),
        format!("{suggestion} It offers {all}.").trim_start(),
    ))
}

/// The board's profile that is most like `name`: first in slices, then attributes, then memory.
pub(crate) fn nearest_profile<'a>(board: &'a Board, name: &Name) -> Option<&'a Profile> {
    let nearest = parsed_profiles(board).min_by_key(|(_, other)| {
        (
            other.slices.abs_diff(name.slices),
            other.attributes != name.attributes,
            other.gigabytes.abs_diff(name.gigabytes),
        )
    });
    nearest.map(|(profile, _)| profile)
}

/// The profiles whose names equal `name`, except for this difference in their memory size.
fn profiles_differing_by<'a>(board: &'a Board, name: &Name, gigabytes: u32) -> Vec<&'a Profile> {
    parsed_profiles(board)
        .filter(|(_, other)| {
            other.slices == name.slices
                && other.attributes == name.attributes
                && other.gigabytes.abs_diff(name.gigabytes) == gigabytes
        })
        .map(|(profile, _)| profile)
        .collect()
}

fn parsed_profiles(board: &Board) -> impl Iterator<Item = (&Profile, Name)> {
    board
        .profiles
        .iter()
        .filter_map(|profile| Some((profile, Name::parse(&profile.name).ok()?)))
}
