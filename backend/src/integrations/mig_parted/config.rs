//! Finds the named configs in a file, and turns one into requests for this node's GPUs.

use migdeck_shared::api::GpuRequest;
use migdeck_shared::preset::{Preset, PresetEntry};
use migdeck_shared::{Gpu, Problem, text};

use super::entry::Entry;
use super::select::{self, Scope};
use super::source::{Field, Source};
use super::tree::{Node, Value};
use crate::user_files::suggestion;

const CONFIGS_KEY: &str = "mig-configs";

/// The selected config of a file. The others are not checked, because they may be meant for other
/// machines.
#[derive(Debug)]
pub struct Config {
    source: Source,
    entries: Vec<Entry>,
}

impl Config {
    /// Without `selected`, the file must have exactly one config.
    pub fn parse(file_name: &str, text: &str, selected: Option<&str>) -> Result<Self, Problem> {
        let mut source = Source::new(file_name);
        let roots = find_roots(&source, text)?;
        let configs = named_configs(&mut source, &roots)?;
        let config = choose(&source, &configs, selected)?;
        let entries = parse_entries(&mut source, config)?;
        Ok(Self { source, entries })
    }

    /// Returns every config of a file as a preset, and the warnings.
    pub fn parse_all(
        file_name: &str,
        text: &str,
        gpus: &[Gpu],
    ) -> Result<(Vec<Preset>, Vec<String>), Problem> {
        let mut source = Source::new(file_name);
        let roots = find_roots(&source, text)?;
        let configs = named_configs(&mut source, &roots)?;
        let mut presets = Vec::new();
        for config in &configs {
            // Choosing by name refuses a name that several documents have.
            let config = choose(&source, &configs, Some(config.name))?;
            let entries = parse_entries(&mut source, config)?;
            presets.push(Preset {
                name: config.name.to_owned(),
                entries: select::preset_entries(&source, &entries, gpus)?,
                saved: None,
            });
        }
        Ok((presets, source.warnings))
    }

    /// The config as the entries of a preset. `gpus` are only used in an error's remedy.
    pub fn entries(&self, gpus: &[Gpu]) -> Result<Vec<PresetEntry>, Problem> {
        select::preset_entries(&self.source, &self.entries, gpus)
    }

    pub fn warnings(&self) -> &[String] {
        &self.source.warnings
    }

    /// Returns a request for each GPU that an entry selects, and the warnings.
    pub fn requests(
        &self,
        gpus: &[Gpu],
        scope: Scope,
    ) -> Result<(Vec<GpuRequest>, Vec<String>), Problem> {
        let mut source = self.source.clone();
        let requests = select::requests(&mut source, &self.entries, gpus, scope)?;
        Ok((requests, source.warnings))
    }
}

/// Finds the roots in a file. A root is a map that has the key `mig-configs`.
fn find_roots(source: &Source, text: &str) -> Result<Vec<Node>, Problem> {
    let mut roots = Vec::new();
    for document in source.documents(text, 0)? {
        collect_roots(source, &document, &mut roots)?;
    }
    if roots.is_empty() {
        return Err(Problem::bad_request(
            format!("{} has no {CONFIGS_KEY}.", source.name),
            "A mig-parted file has `version: v1` and `mig-configs:` at its top.",
        ));
    }
    Ok(roots)
}

/// Searches at any depth. In a ConfigMap or in Helm values, the mig-parted file is one string, so
/// such strings are parsed and searched too.
fn collect_roots(source: &Source, node: &Node, roots: &mut Vec<Node>) -> Result<(), Problem> {
    match &node.value {
        Value::Map(entries) if has_configs_key(entries) => roots.push(node.clone()),
        Value::Map(entries) => {
            for (key, value) in entries {
                // kubectl keeps an older copy of the object in one of its annotations.
                if key.text() != Some("metadata") {
                    collect_roots(source, value, roots)?;
                }
            }
        }
        Value::List(items) => {
            for item in items {
                collect_roots(source, item, roots)?;
            }
        }
        Value::Scalar(text) if looks_like_embedded_file(text) => {
            for document in source.documents(text, node.line.saturating_sub(1))? {
                if matches!(document.value, Value::Map(_)) {
                    collect_roots(source, &document, roots)?;
                }
            }
        }
        Value::Scalar(_) | Value::Null => {}
    }
    Ok(())
}

fn has_configs_key(entries: &[(Node, Node)]) -> bool {
    entries
        .iter()
        .any(|(key, _)| key.text() == Some(CONFIGS_KEY))
}

/// Whether a string has the key as YAML or as JSON writes it.
fn looks_like_embedded_file(text: &str) -> bool {
    text.contains(&format!("{CONFIGS_KEY}:")) || text.contains(&format!("\"{CONFIGS_KEY}\""))
}

/// The configs of all roots. Each field has a config's name and its list of entries.
fn named_configs<'a>(source: &mut Source, roots: &'a [Node]) -> Result<Vec<Field<'a>>, Problem> {
    let mut all_configs = Vec::new();
    for root in roots {
        let [version, configs] = source.strict_values(root, ["version", CONFIGS_KEY])?;
        let version_text = version.and_then(Node::text).unwrap_or_default();
        if !version_text.eq_ignore_ascii_case("v1") {
            return Err(source.error(
                version.unwrap_or(root).line,
                "the version must be v1",
                "Write `version: v1` at the top.",
            ));
        }
        let configs = configs.unwrap_or(root);
        let fields = source.fields(configs, CONFIGS_KEY)?;
        if fields.is_empty() {
            return Err(source.error(
                configs.line,
                format_args!("{CONFIGS_KEY} is empty"),
                "Give it at least one named config.",
            ));
        }
        all_configs.extend(fields);
    }
    Ok(all_configs)
}

/// The one config that has the `selected` name, or without a name the only config.
fn choose<'a>(
    source: &Source,
    configs: &[Field<'a>],
    selected: Option<&str>,
) -> Result<Field<'a>, Problem> {
    let file = &source.name;
    let names = || configs.iter().map(|config| config.name);
    let Some(selected) = selected else {
        return match configs {
            [only] => Ok(*only),
            _ => Err(Problem::bad_request(
                format!("{file} has several configs."),
                format!("Choose one with -c: {}.", text::list(names(), "or")),
            )),
        };
    };
    let matching: Vec<&Field<'a>> = configs
        .iter()
        .filter(|config| config.name == selected)
        .collect();
    match matching[..] {
        [only] => Ok(*only),
        [] => Err(Problem::bad_request(
            format!("{file} has no config {selected}."),
            format!(
                "{}It has {}.",
                suggestion(selected, names()),
                text::list(names(), "and")
            ),
        )),
        _ => {
            let lines = text::list(matching.iter().map(|config| config.value.line), "and");
            Err(Problem::bad_request(
                format!("{file} has {selected} in several documents, near lines {lines}."),
                "Put the one that you mean in a file of its own.",
            ))
        }
    }
}

fn parse_entries(source: &mut Source, config: Field<'_>) -> Result<Vec<Entry>, Problem> {
    match &config.value.value {
        Value::List(entries) if !entries.is_empty() => entries
            .iter()
            .map(|entry| Entry::parse(source, entry))
            .collect(),
        _ => Err(source.error(
            config.value.line,
            format_args!("{} must be a list of entries", config.name),
            "Begin each entry with `- devices:`.",
        )),
    }
}
