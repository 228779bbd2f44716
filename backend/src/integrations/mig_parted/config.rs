//! Finding the configs in a file, and what the selected one asks of this node's GPUs.

use migdeck_shared::api::GpuRequest;
use migdeck_shared::preset::{Preset, PresetEntry};
use migdeck_shared::{Gpu, Problem, text};

use super::entry::Entry;
use super::select::{self, Scope};
use super::source::Source;
use super::tree::{Node, Value};
use crate::input::suggestion;

const CONFIGS_KEY: &str = "mig-configs";

/// The selected config of a file. The others are not judged: they may be meant for other machines.
#[derive(Debug)]
pub struct Config {
    source: Source,
    entries: Vec<Entry>,
}

impl Config {
    pub fn parse(file_name: &str, text: &str, selected: Option<&str>) -> Result<Self, Problem> {
        let mut source = Source::new(file_name);
        let roots = source.roots(text)?;
        let configs = source.all_configs(&roots)?;
        let entries = source.entries(source.choose(&configs, selected)?)?;
        Ok(Self { source, entries })
    }

    /// Every config of a file, and the warnings.
    pub fn parse_all(
        file_name: &str,
        text: &str,
        gpus: &[Gpu],
    ) -> Result<(Vec<Preset>, Vec<String>), Problem> {
        let mut source = Source::new(file_name);
        let roots = source.roots(text)?;
        let (configs, mut presets) = (source.all_configs(&roots)?, Vec::new());
        for (name, _) in &configs {
            let entries = source.entries(source.choose(&configs, Some(name))?)?;
            presets.push(Preset {
                name: (*name).to_owned(),
                entries: select::entries(&source, &entries, gpus)?,
                saved: None,
            });
        }
        Ok((presets, source.warnings))
    }

    /// `gpus` only serve an error's remedy.
    pub fn entries(&self, gpus: &[Gpu]) -> Result<Vec<PresetEntry>, Problem> {
        select::entries(&self.source, &self.entries, gpus)
    }

    pub fn warnings(&self) -> &[String] {
        &self.source.warnings
    }

    /// What to ask of each GPU that an entry selects, and the warnings.
    pub fn requests(
        &self,
        gpus: &[Gpu],
        scope: Scope,
    ) -> Result<(Vec<GpuRequest>, Vec<String>), Problem> {
        let mut source = self.source.clone();
        Ok((
            select::requests(&mut source, &self.entries, gpus, scope)?,
            source.warnings,
        ))
    }
}

impl Source {
    fn roots(&self, text: &str) -> Result<Vec<Node>, Problem> {
        let mut roots = Vec::new();
        self.documents(text, 0)?
            .iter()
            .try_for_each(|document| self.find_roots(document, &mut roots))?;
        let remedy = "A mig-parted file has `version: v1` and `mig-configs:` at its top.";
        if roots.is_empty() {
            Err(Problem::bad_request(
                format!("{} has no {CONFIGS_KEY}.", self.name),
                remedy,
            ))
        } else {
            Ok(roots)
        }
    }

    fn all_configs<'a>(&mut self, roots: &'a [Node]) -> Result<Vec<(&'a str, &'a Node)>, Problem> {
        Ok(roots
            .iter()
            .map(|root| self.configs(root))
            .collect::<Result<Vec<_>, _>>()?
            .concat())
    }

    fn entries(&mut self, (name, list): (&str, &Node)) -> Result<Vec<Entry>, Problem> {
        match &list.value {
            Value::List(entries) if !entries.is_empty() => entries
                .iter()
                .map(|entry| Entry::parse(self, entry))
                .collect(),
            _ => Err(self.error(
                list.line,
                format_args!("{name} must be a list of entries"),
                "Begin each entry with `- devices:`.",
            )),
        }
    }

    /// Finds the maps that have `mig-configs`, also inside a ConfigMap or Helm values, where they are text.
    fn find_roots(&self, node: &Node, roots: &mut Vec<Node>) -> Result<(), Problem> {
        match &node.value {
            Value::Map(entries)
                if entries
                    .iter()
                    .any(|(key, _)| key.text() == Some(CONFIGS_KEY)) =>
            {
                roots.push(node.clone())
            }
            Value::Map(entries) => entries
                .iter()
                .try_for_each(|(_, value)| self.find_roots(value, roots))?,
            Value::List(items) => items
                .iter()
                .try_for_each(|item| self.find_roots(item, roots))?,
            Value::Scalar(text)
                if text.contains(&format!("{CONFIGS_KEY}:"))
                    || text.contains(&format!("\"{CONFIGS_KEY}\"")) =>
            {
                let embedded = self.documents(text, node.line.saturating_sub(1))?;
                embedded
                    .iter()
                    .filter(|document| matches!(document.value, Value::Map(_)))
                    .try_for_each(|document| self.find_roots(document, roots))?;
            }
            Value::Scalar(_) | Value::Null => {}
        }
        Ok(())
    }

    fn configs<'a>(&mut self, root: &'a Node) -> Result<Vec<(&'a str, &'a Node)>, Problem> {
        let [version, configs] = self.fields(root, ["version", CONFIGS_KEY])?;
        if version
            .and_then(Node::text)
            .is_none_or(|version| !version.eq_ignore_ascii_case("v1"))
        {
            return Err(self.error(
                version.unwrap_or(root).line,
                "the version must be v1",
                "Write `version: v1` at the top.",
            ));
        }
        let configs = configs.unwrap_or(root);
        let named = self.pairs(configs, CONFIGS_KEY)?;
        if named.is_empty() {
            return Err(self.error(
                configs.line,
                format_args!("{CONFIGS_KEY} is empty"),
                "Give it at least one named config.",
            ));
        }
        Ok(named
            .into_iter()
            .map(|(name, _, list)| (name, list))
            .collect())
    }

    fn choose<'a>(
        &self,
        configs: &[(&'a str, &'a Node)],
        selected: Option<&str>,
    ) -> Result<(&'a str, &'a Node), Problem> {
        let names = || configs.iter().map(|(name, _)| *name);
        let matching: Vec<_> = configs
            .iter()
            .copied()
            .filter(|(name, _)| selected.is_none_or(|selected| selected == *name))
            .collect();
        let (what, remedy) = match (&matching[..], selected) {
            (&[only], _) => return Ok(only),
            ([], Some(selected)) => (
                format!("has no config {selected}"),
                format!(
                    "{}It has {}.",
                    suggestion(selected, names()),
                    text::list(names(), "and")
                ),
            ),
            (_, Some(selected)) => {
                let lines = text::list(matching.iter().map(|(_, list)| list.line), "and");
                (
                    format!("has {selected} in several documents, near lines {lines}"),
                    "Put the one that you mean in a file of its own.".to_owned(),
                )
            }
            (_, None) => (
                "has several configs".to_owned(),
                format!("Choose one with -c: {}.", text::list(names(), "or")),
            ),
        };
        Err(Problem::bad_request(
            format!("{} {what}.", self.name),
            remedy,
        ))
    }
}
