//! A YAML file that is being read: errors and warnings with their lines, and its maps.

use std::fmt::Display;

use migdeck_shared::{Problem, text};

use super::tree::{self, Node, Value};
use crate::input::suggestion;

#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub warnings: Vec<String>,
}

impl Source {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            warnings: Vec::new(),
        }
    }

    pub fn error(&self, line: u64, what: impl Display, remedy: impl Into<String>) -> Problem {
        Problem::bad_request(format!("{}, line {line}: {what}.", self.name), remedy)
    }

    pub fn warn(&mut self, line: u64, what: impl Display) {
        self.warnings
            .push(format!("{}, line {line}: {what}.", self.name));
    }

    pub fn documents(&self, text: &str, lines_before: u64) -> Result<Vec<Node>, Problem> {
        let remedy = "Check the indentation (spaces, no tabs), the quotes and the brackets there.";
        let mut documents =
            tree::parse(text.trim_start_matches('\u{feff}')).map_err(|(line, cause)| {
                self.error(
                    line + lines_before,
                    format_args!("this is not valid YAML ({cause})"),
                    remedy,
                )
            })?;
        documents
            .iter_mut()
            .for_each(|document| document.shift(lines_before));
        Ok(documents)
    }

    /// A map's keys, with their lines and values. Of a key that is there twice, the last wins.
    pub fn pairs<'a>(
        &mut self,
        node: &'a Node,
        what: &str,
    ) -> Result<Vec<(&'a str, u64, &'a Node)>, Problem> {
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
            let name = key.text().ok_or_else(|| {
                self.error(
                    key.line,
                    "a key must be a name",
                    "Write it as `name: value`.",
                )
            })?;
            if let Some(earlier) = pairs.iter().position(|(other, ..)| *other == name) {
                self.warn(
                    key.line,
                    format_args!(
                        "{name} is also on line {}, and this one wins",
                        pairs.remove(earlier).1
                    ),
                );
            }
            pairs.push((name, key.line, value));
        }
        Ok(pairs)
    }

    /// The values of the known keys of a map. Any other key is an error, since it is most likely a misspelt one.
    pub fn fields<'a, const N: usize>(
        &mut self,
        node: &'a Node,
        known: [&str; N],
    ) -> Result<[Option<&'a Node>; N], Problem> {
        let pairs = self.pairs(node, "an entry")?;
        if let Some((name, line, _)) = pairs.iter().find(|(name, ..)| !known.contains(name)) {
            let remedy = format!(
                "{}The keys here are {}.",
                suggestion(name, known.into_iter()),
                text::list(known, "and")
            );
            return Err(self.error(*line, format_args!("{name} is not a known key"), remedy));
        }
        Ok(known.map(|key| {
            pairs
                .iter()
                .find(|(name, ..)| *name == key)
                .map(|(.., value)| *value)
        }))
    }
}
