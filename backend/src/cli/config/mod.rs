//! nvidia-mig-parted's configuration files: finding the selected config in one, and what it asks of this node's GPUs.

mod entry;
mod select;
mod tree;

use std::fmt::Display;

use migdeck_shared::api::GpuRequest;
use migdeck_shared::{Gpu, Problem, text};

use entry::Entry;
use tree::{Node, Value};

use super::suggestion;

const CONFIGS_KEY: &str = "mig-configs";

/// The selected config of a file. The others are not judged: they may be meant for other machines.
#[derive(Debug)]
pub struct Config {
    source: Source,
    entries: Vec<Entry>,
}

/// The file's name, for messages, and the warnings so far.
#[derive(Debug)]
struct Source {
    name: String,
    warnings: Vec<String>,
}

impl Config {
    pub fn parse(file_name: &str, text: &str, selected: Option<&str>) -> Result<Self, Problem> {
        let mut source = Source { name: file_name.to_owned(), warnings: Vec::new() };
        let mut roots = Vec::new();
        source.documents(text, 0)?.iter().try_for_each(|document| source.find_roots(document, &mut roots))?;
        if roots.is_empty() {
            let remedy = "A mig-parted file has `version: v1` and `mig-configs:` at its top.";
            return Err(Problem::bad_request(format!("{file_name} has no {CONFIGS_KEY}."), remedy));
        }
        let mut configs = Vec::new();
        for root in &roots {
            configs.extend(source.configs(root)?);
        }
        let (name, list) = source.choose(&configs, selected)?;
        let entries = match &list.value {
            Value::List(entries) if !entries.is_empty() => {
                entries.iter().map(|entry| Entry::parse(&mut source, entry)).collect::<Result<_, _>>()?
            }
            _ => {
                return Err(source.error(
                    list.line,
                    format_args!("{name} must be a list of entries"),
                    "Begin each entry with `- devices:`.",
                ));
            }
        };
        Ok(Self { source, entries })
    }

    /// What to ask of each GPU that an entry selects, and the warnings.
    pub fn requests(mut self, gpus: &[Gpu]) -> Result<(Vec<GpuRequest>, Vec<String>), Problem> {
        let requests = select::requests(&mut self.source, &self.entries, gpus)?;
        Ok((requests, self.source.warnings))
    }
}

impl Source {
    fn error(&self, line: u64, what: impl Display, remedy: impl Into<String>) -> Problem {
        Problem::bad_request(format!("{}, line {line}: {what}.", self.name), remedy)
    }

    fn warn(&mut self, line: u64, what: impl Display) {
        self.warnings.push(format!("{}, line {line}: {what}.", self.name));
    }

    fn documents(&self, text: &str, lines_before: u64) -> Result<Vec<Node>, Problem> {
        let remedy = "Check the indentation (spaces, no tabs), the quotes and the brackets there.";
        let mut documents = tree::parse(text).map_err(|(line, cause)| {
            self.error(line + lines_before, format_args!("this is not valid YAML ({cause})"), remedy)
        })?;
        documents.iter_mut().for_each(|document| document.shift(lines_before));
        Ok(documents)
    }

    /// Finds the maps that have `mig-configs`, also inside a ConfigMap or Helm values, where they are text.
    fn find_roots(&self, node: &Node, roots: &mut Vec<Node>) -> Result<(), Problem> {
        match &node.value {
            Value::Map(entries) if entries.iter().any(|(key, _)| key.text() == Some(CONFIGS_KEY)) => {
                roots.push(node.clone())
            }
            Value::Map(entries) => entries.iter().try_for_each(|(_, value)| self.find_roots(value, roots))?,
            Value::List(items) => items.iter().try_for_each(|item| self.find_roots(item, roots))?,
            Value::Scalar(text)
                if text.contains(&format!("{CONFIGS_KEY}:")) || text.contains(&format!("\"{CONFIGS_KEY}\"")) =>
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
        if version.and_then(Node::text).is_none_or(|version| !version.eq_ignore_ascii_case("v1")) {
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
        Ok(named.into_iter().map(|(name, _, list)| (name, list)).collect())
    }

    fn choose<'a>(
        &self,
        configs: &[(&'a str, &'a Node)],
        selected: Option<&str>,
    ) -> Result<(&'a str, &'a Node), Problem> {
        let names = || configs.iter().map(|(name, _)| *name);
        let matching: Vec<_> =
            configs.iter().copied().filter(|(name, _)| selected.is_none_or(|selected| selected == *name)).collect();
        let (what, remedy) = match (&matching[..], selected) {
            (&[only], _) => return Ok(only),
            ([], Some(selected)) => (
                format!("has no config {selected}"),
                format!("{}It has {}.", suggestion(selected, names()), text::list(names(), "and")),
            ),
            (_, Some(selected)) => {
                let lines = text::list(matching.iter().map(|(_, list)| list.line), "and");
                (
                    format!("has {selected} in several documents, near lines {lines}"),
                    "Put the one that you mean in a file of its own.".to_owned(),
                )
            }
            (_, None) => {
                ("has several configs".to_owned(), format!("Choose one with -c: {}.", text::list(names(), "or")))
            }
        };
        Err(Problem::bad_request(format!("{} {what}.", self.name), remedy))
    }

    /// A map's keys, with their lines and values. Of a key that is there twice, the last wins.
    fn pairs<'a>(&mut self, node: &'a Node, what: &str) -> Result<Vec<(&'a str, u64, &'a Node)>, Problem> {
        let entries = match &node.value {
            Value::Map(entries) => &entries[..],
            Value::Null => &[],
            _ => {
                return Err(self.error(
                    node.line,
                    format_args!("{what} must be a map"),
                    "Write each of its entries as `name: value`, with no dash before it.",
                ));
            }
        };
        let mut pairs: Vec<(&str, u64, &Node)> = Vec::new();
        for (key, value) in entries {
            let name =
                key.text().ok_or_else(|| self.error(key.line, "a key must be a name", "Write it as `name: value`."))?;
            if let Some(earlier) = pairs.iter().position(|(other, ..)| *other == name) {
                self.warn(
                    key.line,
                    format_args!("{name} is also on line {}, and this one wins", pairs.remove(earlier).1),
                );
            }
            pairs.push((name, key.line, value));
        }
        Ok(pairs)
    }

    /// The values of the known keys of a map. Any other key is an error, since it is most likely a misspelt one.
    fn fields<'a, const N: usize>(
        &mut self,
        node: &'a Node,
        known: [&str; N],
    ) -> Result<[Option<&'a Node>; N], Problem> {
        let pairs = self.pairs(node, "an entry")?;
        if let Some((name, line, _)) = pairs.iter().find(|(name, ..)| !known.contains(name)) {
            let remedy =
                format!("{}The keys here are {}.", suggestion(name, known.into_iter()), text::list(known, "and"));
            return Err(self.error(*line, format_args!("{name} is not a known key"), remedy));
        }
        Ok(known.map(|key| pairs.iter().find(|(name, ..)| *name == key).map(|(.., value)| *value)))
    }
}

#[cfg(test)]
mod tests;
