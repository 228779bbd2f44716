//! Profile names and memory sizes as people and other tools write them.

use crate::{Board, Code, Problem, Profile, text};

/// The parts of `[<C>c.]<G>g.<N>gb[+attrs|-attrs]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub compute: Option<u8>,
    pub slices: u8,
    pub gigabytes: u32,
    /// With its sign, or empty.
    pub attributes: String,
}

impl Name {
    pub fn parse(written: &str) -> Result<Self, Problem> {
        Self::split(&written.trim().to_ascii_lowercase()).ok_or_else(|| {
            Problem::new(
                Code::UnknownProfile,
                format!("\"{written}\" is not a profile name."),
                "Write it like 1g.10gb or 1g.10gb+me, or like 1c.4g.40gb for a compute instance.",
            )
        })
    }

    fn split(text: &str) -> Option<Self> {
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

/// `1c.4g.40gb`, or the profile's own name for a compute instance that fills its instance.
pub fn of_compute(profile: &str, slices: u8) -> String {
    if Name::parse(profile).is_ok_and(|name| name.slices == slices) {
        profile.to_owned()
    } else {
        format!("{slices}c.{profile}")
    }
}

/// A written name, matched to a board.
#[derive(Clone, Debug)]
pub struct Resolved<'a> {
    pub profile: &'a Profile,
    /// The slices of the compute instance that the name means: all of the profile's, unless it says otherwise.
    pub compute: u8,
    pub warning: Option<String>,
}

/// An exact name wins. Otherwise a size that is one off is taken, since other tools compute names and round differently.
pub fn resolve<'a>(board: &'a Board, written: &str) -> Result<Resolved<'a>, Problem> {
    if let Some(profile) = board.profile(written) {
        return Ok(Resolved {
            profile,
            compute: profile.compute_slices,
            warning: None,
        });
    }
    let name = Name::parse(written)?;
    let offered: Vec<(&Profile, Name)> = board
        .profiles
        .iter()
        .filter_map(|p| Some((p, Name::parse(&p.name).ok()?)))
        .collect();
    let off_by = |distance: u32| -> Vec<&'a Profile> {
        let same_kind = offered.iter().filter(|(_, other)| {
            other.slices == name.slices && other.attributes == name.attributes
        });
        same_kind
            .filter(|(_, other)| other.gigabytes.abs_diff(name.gigabytes) == distance)
            .map(|(profile, _)| *profile)
            .collect()
    };
    let (profile, warning) = match (&off_by(0)[..], &off_by(1)[..]) {
        (&[exact, ..], _) => (exact, None),
        (_, &[near]) => (
            near,
            Some(format!(
                "{written} is read as {}, the driver's name for it.",
                near.name
            )),
        ),
        _ => {
            let nearest = offered.iter().min_by_key(|(_, other)| {
                (
                    other.slices.abs_diff(name.slices),
                    other.attributes != name.attributes,
                    other.gigabytes.abs_diff(name.gigabytes),
                )
            });
            let suggestion = nearest
                .map(|(profile, _)| format!("The nearest is {}. ", profile.name))
                .unwrap_or_default();
            let all = text::list(board.profiles.iter().map(|profile| &profile.name), "and");
            return Err(Problem::new(
                Code::UnknownProfile,
                format!("This GPU has no profile {written}."),
                format!("{suggestion}It offers {all}."),
            ));
        }
    };
    Ok(Resolved {
        profile,
        compute: name.compute.unwrap_or(profile.compute_slices),
        warning,
    })
}

/// Beyond any machine, and still exact as a number in a browser.
const MAX_MIB: u64 = 1 << 50;

/// Reads a memory size into MiB, rounding up. G and GB are decimal, Gi and MiB binary, and a bare number is GB.
pub fn parse_memory(written: &str) -> Result<u64, Problem> {
    let text = written.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let bytes: Option<u128> = match unit.trim() {
        "" | "g" | "gb" => Some(1_000_000_000),
        "gi" | "gib" => Some(1 << 30),
        "m" | "mb" => Some(1_000_000),
        "mi" | "mib" => Some(1 << 20),
        _ => None,
    };
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let mib = |bytes: u128| {
        let scaled = format!("{whole}{decimals}")
            .parse::<u128>()
            .ok()?
            .checked_mul(bytes)?;
        u64::try_from(
            scaled
                .div_ceil(10_u128.checked_pow(decimals.len() as u32)?)
                .div_ceil(1 << 20),
        )
        .ok()
    };
    match bytes.and_then(mib) {
        Some(mib @ 1..MAX_MIB) => Ok(mib),
        _ => Err(Problem::bad_request(
            format!("\"{written}\" is not a memory size."),
            "Write it like 24 GB, 20 GiB or 5120 MiB.",
        )),
    }
}

/// The names in a list with commas between, or with one on each line. Of a table the column headed `user`, `username`
/// or `login` counts. Without one, any column could be meant, and it is refused.
pub fn roster(written: &str) -> Result<Vec<String>, Problem> {
    let cells = |line: &str| {
        Vec::from_iter(
            line.split([',', ';', '\t'])
                .map(|cell| cell.trim().trim_matches(['"', '\'']).trim().to_owned()),
        )
    };
    let lines = written
        .split(['\n', '\r'])
        .filter(|line| !line.trim_start().starts_with('#'))
        .map(cells);
    let rows: Vec<Vec<String>> = lines
        .filter(|row| row.iter().any(|cell| !cell.is_empty()))
        .collect();
    let is_heading = |cell: &String| {
        ["user", "users", "username", "login"].contains(&cell.to_ascii_lowercase().as_str())
    };
    let wrong = |what: String| {
        Problem::bad_request(
            what,
            "Give one name on each line, or a table with a column headed user.",
        )
    };
    let is_list = rows.iter().all(|row| row[1..].iter().all(String::is_empty));
    let heading = rows
        .iter()
        .enumerate()
        .find_map(|(n, row)| Some((n, row.iter().position(is_heading)?)));
    let names: Vec<String> = match (&rows[..], heading) {
        ([only], _) => only
            .iter()
            .filter(|cell| !cell.is_empty())
            .cloned()
            .collect(),
        (_, Some((n, column)))
            if (n == 0 || !is_list)
                && rows[n + 1..]
                    .iter()
                    .all(|row| row.len() <= rows[n].len() || column == 0) =>
        {
            rows[n + 1..]
                .iter()
                .map(|row| row.get(column).cloned().unwrap_or_default())
                .collect()
        }
        ([first, rest @ ..], _)
            if is_list
                && ["name", "names", "student", "account"]
                    .contains(&first[0].to_ascii_lowercase().as_str()) =>
        {
            rest.iter().map(|row| row[0].clone()).collect()
        }
        _ if is_list => rows.iter().map(|row| row[0].clone()).collect(),
        _ => {
            return Err(wrong(
                "It is a table, and it is not clear which column is headed user.".into(),
            ));
        }
    };
    let is_odd = |name: &&String| {
        name.is_empty()
            || is_heading(name)
            || !name
                .chars()
                .all(|letter| letter.is_alphanumeric() || "._-@$\\".contains(letter))
    };
    match (
        names.iter().find(is_odd),
        names
            .iter()
            .enumerate()
            .find(|(n, name)| names[..*n].contains(name)),
    ) {
        _ if names.is_empty() => Err(wrong("No user is named.".into())),
        (Some(odd), _) => Err(wrong(format!("\"{odd:.64}\" is not a user's name."))),
        (_, Some((_, twice))) => Err(Problem::bad_request(
            format!("{twice} is named twice."),
            "Name each user once.",
        )),
        _ => Ok(names),
    }
}

/// A memory size that may also be 0.
pub fn parse_quota(written: &str) -> Result<u64, Problem> {
    if written.trim() == "0" {
        Ok(0)
    } else {
        parse_memory(written)
    }
}
