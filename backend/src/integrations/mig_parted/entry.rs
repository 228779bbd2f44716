//! One entry of a config: which GPUs it is for, and what it wants on them.

use migdeck_shared::names::{self, Name};
use migdeck_shared::{Mode, Problem};

use super::source::{Field, Source};
use super::tree::{Node, Value};

#[derive(Debug)]
pub struct Entry {
    pub line: u64,
    /// GPU indices. `None` means all GPUs.
    pub devices: Option<Vec<u32>>,
    pub filters: Vec<UnparsedFilter>,
    pub mig_enabled: bool,
    pub counts: Vec<ProfileCount>,
}

/// A device-filter as it was written. It is parsed later, when an error can list the PCI ids of
/// this node's GPUs.
#[derive(Debug)]
pub struct UnparsedFilter {
    pub text: String,
    pub line: u64,
}

/// One line of `mig-devices`.
#[derive(Debug)]
pub struct ProfileCount {
    pub profile: String,
    pub count: u32,
    pub line: u64,
}

impl Entry {
    pub fn parse(source: &mut Source, node: &Node) -> Result<Self, Problem> {
        let keys = ["devices", "device-filter", "mig-enabled", "mig-devices"];
        let [devices, filters, mig_enabled, counts] = source.strict_values(node, keys)?;

        let devices = devices.ok_or_else(|| missing_key(source, node, "devices", "all"))?;
        let devices = parse_devices(source, devices)?;
        let mig_enabled =
            mig_enabled.ok_or_else(|| missing_key(source, node, "mig-enabled", "true"))?;
        let mig_enabled = parse_mig_enabled(source, mig_enabled)?;

        // A key without a value may mean that the file was cut short. Reading that as "no
        // instances" would destroy them all.
        let counts = match counts {
            Some(counts) if !matches!(counts.value, Value::Null) => parse_counts(source, counts)?,
            _ if mig_enabled => {
                return Err(source.error(
                    node.line,
                    "this entry has no mig-devices",
                    "List the profiles, or write `mig-devices: {}` for none.",
                ));
            }
            _ => Vec::new(),
        };
        if !mig_enabled && let Some(wanted) = counts.iter().find(|wanted| wanted.count > 0) {
            return Err(source.error(
                wanted.line,
                format_args!("{} is asked for with mig-enabled: false", wanted.profile),
                "Enable MIG, or leave mig-devices out.",
            ));
        }
        let filters = match filters {
            Some(filters) => parse_filters(source, filters)?,
            None => Vec::new(),
        };
        Ok(Self {
            line: node.line,
            devices,
            filters,
            mig_enabled,
            counts,
        })
    }
}

fn missing_key(source: &Source, entry: &Node, key: &str, example: &str) -> Problem {
    source.error(
        entry.line,
        format_args!("this entry has no {key}"),
        format!("Add `{key}: {example}`."),
    )
}

fn parse_devices(source: &Source, node: &Node) -> Result<Option<Vec<u32>>, Problem> {
    let invalid = |line| {
        source.error(
            line,
            "devices must be all, or a list of GPU indices",
            "Write `devices: all` or `devices: [0, 1]`.",
        )
    };
    match &node.value {
        Value::Scalar(text) if text.trim().eq_ignore_ascii_case("all") => Ok(None),
        Value::List(items) => {
            let mut indices = Vec::new();
            for item in items {
                indices.push(whole_number(item).ok_or_else(|| invalid(item.line))?);
            }
            Ok(Some(indices))
        }
        _ => Err(invalid(node.line)),
    }
}

fn parse_mig_enabled(source: &Source, node: &Node) -> Result<bool, Problem> {
    match node.text().map(names::parse_mode) {
        Some(Ok(mode)) => Ok(mode == Mode::On),
        _ => Err(source.error(
            node.line,
            "mig-enabled must be true or false",
            "Write `mig-enabled: true`.",
        )),
    }
}

/// `device-filter` is one filter or a list of them. Empty ones are skipped.
fn parse_filters(source: &Source, node: &Node) -> Result<Vec<UnparsedFilter>, Problem> {
    let items = match &node.value {
        Value::List(items) => items,
        _ => std::slice::from_ref(node),
    };
    let mut filters = Vec::new();
    for item in items
        .iter()
        .filter(|item| !matches!(item.value, Value::Null))
    {
        let Some(text) = item.text() else {
            return Err(source.error(
                item.line,
                "a device-filter must be text",
                "Write it like \"0x20B010DE\".",
            ));
        };
        if !text.is_empty() {
            filters.push(UnparsedFilter {
                text: text.to_owned(),
                line: item.line,
            });
        }
    }
    Ok(filters)
}

fn parse_counts(source: &mut Source, node: &Node) -> Result<Vec<ProfileCount>, Problem> {
    let mut counts: Vec<ProfileCount> = Vec::new();
    for Field { name, line, value } in source.fields(node, "mig-devices")? {
        let parsed_name = Name::parse(name).map_err(|problem| {
            source.error(line, problem.message.trim_end_matches('.'), problem.remedy)
        })?;
        let Some(count) = whole_number(value) else {
            return Err(source.error(
                line,
                format_args!("the count of {name} must be a whole number, 0 or more"),
                format!("Write `\"{name}\": 1`."),
            ));
        };
        let duplicate = counts
            .iter()
            .find(|other| Name::parse(&other.profile).as_ref() == Ok(&parsed_name));
        if let Some(other) = duplicate {
            return Err(source.error(
                line,
                format_args!(
                    "{name} is the same profile as {} on line {}",
                    other.profile, other.line
                ),
                "Give it once, with the count that you want.",
            ));
        }
        counts.push(ProfileCount {
            profile: name.to_owned(),
            count,
            line,
        });
    }
    if !counts.is_empty() && counts.iter().all(|wanted| wanted.count == 0) {
        return Err(source.error(
            node.line,
            "all the counts of mig-devices are 0",
            "Set one to 1 or more, or write `mig-devices: {}` for none.",
        ));
    }
    Ok(counts)
}

fn whole_number(node: &Node) -> Option<u32> {
    node.text()?.parse().ok()
}
