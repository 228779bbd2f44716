//! Profile names and ids, as nvidia-smi, Kubernetes and mig-parted write them.

use super::MAX_QUOTED_CHARS;
use crate::{Board, Code, Problem, Profile, text};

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
    /// Also accepts nvidia-smi's `MIG 1g.5gb` and Kubernetes's `nvidia.com/mig-1g.5gb.me`. A profile
    /// id is refused, because it has a meaning only on one board: see [`resolve`].
    pub fn parse(written: &str) -> Result<Self, Problem> {
        Self::parse_lowercase(&written.trim().to_ascii_lowercase()).ok_or_else(|| {
            let remedy = match profile_id(written) {
                Some(_) => {
                    "Use a name such as 1g.10gb here, because profile ids differ between GPU \
                     models. `migdeck profiles` lists both."
                }
                None => {
                    "Write it like 1g.10gb or 1g.10gb+me, or like 1c.4g.40gb for a compute \
                     instance."
                }
            };
            Problem::new(
                Code::UnknownProfile,
                format!("\"{written:.MAX_QUOTED_CHARS$}\" is not a profile name."),
                remedy,
            )
        })
    }

    fn parse_lowercase(text: &str) -> Option<Self> {
        let text = without_decoration(text);
        let (compute, text) = match text.split_once("c.") {
            Some((count, rest)) if !count.contains('g') => {
                (Some(count.parse().ok().filter(|&count| count > 0)?), rest)
            }
            _ => (None, text),
        };
        let (slices, text) = text.split_once("g.")?;
        let (gigabytes, attributes) = text.split_once("gb")?;
        // A Kubernetes resource name can't contain a plus sign, so it has a dot instead.
        let attributes = match attributes.strip_prefix('.') {
            Some(names) => format!("+{names}"),
            None => attributes.to_owned(),
        };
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
            attributes,
        })
    }
}

/// Removes what other tools put around a name, such as `MIG `, `nvidia.com/mig-`, a product name
/// before those, Slurm's `gpu:`, or the device plugin's `.shared`.
fn without_decoration(lowercase: &str) -> &str {
    let name = ["mig ", "mig-", "gpu:"]
        .iter()
        .find_map(|marker| lowercase.rsplit_once(marker))
        .map_or(lowercase, |(_, name)| name);
    name.strip_suffix(".shared").unwrap_or(name).trim_start()
}

/// The id, if the text is a profile id as `nvidia-smi mig -lgip` prints it.
pub fn profile_id(written: &str) -> Option<u32> {
    written.trim().parse().ok()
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

/// Finds the board's profile for a name or an id. An exact name is preferred. Otherwise a name whose
/// memory size differs by 1 GB is accepted, because other tools round the size differently.
pub fn resolve<'a>(board: &'a Board, written: &str) -> Result<Resolved<'a>, Problem> {
    let found = match profile_id(written) {
        Some(id) => Some(profile_with_id(board, id)?),
        None => board.profile(written),
    };
    if let Some(profile) = found {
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

fn profile_with_id(board: &Board, id: u32) -> Result<&Profile, Problem> {
    let found = board.profiles.iter().find(|profile| profile.id == id);
    found.ok_or_else(|| {
        let all = board
            .profiles
            .iter()
            .map(|profile| format!("{} ({})", profile.id, profile.name));
        Problem::new(
            Code::UnknownProfile,
            format!("This GPU has no profile with the id {id}."),
            format!("It offers {}.", text::list(all, "and")),
        )
    })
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
