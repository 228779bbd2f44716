//! One entry of a config: which GPUs it is for, and what it wants of them.

use migdeck_shared::Problem;
use migdeck_shared::names::Name;

use super::source::Source;
use super::tree::{Node, Value};

#[derive(Debug)]
pub struct Entry {
    pub line: u64,
    /// `None` is all.
    pub devices: Option<Vec<u32>>,
    /// As written, with their lines. They are read later, so that an error can give this node's ids.
    pub filters: Vec<(String, u64)>,
    pub enabled: bool,
    /// Each profile name, its count and its line.
    pub counts: Vec<(String, u32, u64)>,
}

impl Entry {
    pub fn parse(source: &mut Source, node: &Node) -> Result<Self, Problem> {
        let [devices, filter, enabled, counts] = source.fields(
            node,
            ["devices", "device-filter", "mig-enabled", "mig-devices"],
        )?;
        let missing = |source: &Source, key: &str, example: &str| {
            source.error(
                node.line,
                format_args!("this entry has no {key}"),
                format!("Add `{key}: {example}`."),
            )
        };
        let devices = parse_devices(
            source,
            devices.ok_or_else(|| missing(source, "devices", "all"))?,
        )?;
        let enabled = enabled.ok_or_else(|| missing(source, "mig-enabled", "true"))?;
        let enabled = match enabled.text().map(str::to_lowercase).as_deref() {
            Some("true" | "yes" | "on") => true,
            Some("false" | "no" | "off") => false,
            _ => {
                return Err(source.error(
                    enabled.line,
                    "mig-enabled must be true or false",
                    "Write `mig-enabled: true`.",
                ));
            }
        };
        // A key with nothing after it may be a file that was cut short, and reading it as "no instances" would destroy them.
        let counts = match counts.filter(|counts| !matches!(counts.value, Value::Null)) {
            Some(counts) => parse_counts(source, counts)?,
            None if enabled => {
                return Err(source.error(
                    node.line,
                    "this entry has no mig-devices",
                    "List the profiles, or write `mig-devices: {}` for none.",
                ));
            }
            None => Vec::new(),
        };
        if let Some((name, _, line)) = counts.iter().find(|(_, count, _)| *count > 0 && !enabled) {
            return Err(source.error(
                *line,
                format_args!("{name} is asked for with mig-enabled: false"),
                "Enable MIG, or leave mig-devices out.",
            ));
        }
        let written = |filter: &Node| match &filter.value {
            Value::Null => Ok((String::new(), filter.line)),
            _ => filter
                .text()
                .map(|text| (text.to_owned(), filter.line))
                .ok_or_else(|| {
                    source.error(
                        filter.line,
                        "a device-filter must be text",
                        "Write it like \"0x20B010DE\".",
                    )
                }),
        };
        let mut filters: Vec<_> = filter
            .map_or(&[][..], one_or_many)
            .iter()
            .map(written)
            .collect::<Result<_, _>>()?;
        filters.retain(|(text, _)| !text.is_empty());
        Ok(Self {
            line: node.line,
            devices,
            filters,
            enabled,
            counts,
        })
    }
}

fn one_or_many(node: &Node) -> &[Node] {
    match &node.value {
        Value::List(items) => items,
        _ => std::slice::from_ref(node),
    }
}

fn parse_devices(source: &Source, node: &Node) -> Result<Option<Vec<u32>>, Problem> {
    let wrong = |line| {
        source.error(
            line,
            "devices must be all, or a list of GPU indices",
            "Write `devices: all` or `devices: [0, 1]`.",
        )
    };
    match &node.value {
        Value::Scalar(text) if text.trim().eq_ignore_ascii_case("all") => Ok(None),
        Value::List(items) => items
            .iter()
            .map(|item| {
                item.text()
                    .and_then(|text| text.parse().ok())
                    .ok_or_else(|| wrong(item.line))
            })
            .collect::<Result<_, _>>()
            .map(Some),
        _ => Err(wrong(node.line)),
    }
}

fn parse_counts(source: &mut Source, node: &Node) -> Result<Vec<(String, u32, u64)>, Problem> {
    let mut counts: Vec<(String, u32, u64)> = Vec::new();
    for (name, line, count) in source.pairs(node, "mig-devices")? {
        let parsed = Name::parse(name).map_err(|problem| {
            source.error(line, problem.message.trim_end_matches('.'), problem.remedy)
        })?;
        let count = count.text().and_then(|text| text.parse().ok());
        let count = count.ok_or_else(|| {
            source.error(
                line,
                format_args!("the count of {name} must be a whole number, 0 or more"),
                format!("Write `\"{name}\": 1`."),
            )
        })?;
        if let Some((other, _, other_line)) = counts
            .iter()
            .find(|(other, ..)| Name::parse(other).as_ref() == Ok(&parsed))
        {
            return Err(source.error(
                line,
                format_args!("{name} is the same profile as {other} on line {other_line}"),
                "Give it once, with the count that you want.",
            ));
        }
        counts.push((name.to_owned(), count, line));
    }
    if !counts.is_empty() && counts.iter().all(|(_, count, _)| *count == 0) {
        return Err(source.error(
            node.line,
            "all the counts of mig-devices are 0",
            "Raise one, or write `mig-devices: {}` for none.",
        ));
    }
    Ok(counts)
}
