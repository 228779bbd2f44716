//! Reads the documents and maps of one YAML file, with errors and warnings that name their line.

use std::fmt::Display;

use migdeck_shared::{Problem, text};

use super::tree::{self, Node, Value};
use crate::user_files::suggestion;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// A file that is being read.
#[derive(Clone, Debug)]
pub struct Source {
    /// The file's name in messages.
    pub name: String,
    pub warnings: Vec<String>,
}

/// One key of a map, with its value.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a str,
    /// The line of the key.
    pub line: u64,
    pub value: &'a Node,
}

impl Source {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            warnings: Vec::new(),
        }
    }

    pub fn error(&self, line: u64, message: impl Display, remedy: impl Into<String>) -> Problem {
        Problem::bad_request(self.at_line(line, message), remedy)
    }

    pub fn warn(&mut self, line: u64, message: impl Display) {
        self.warnings.push(self.at_line(line, message));
    }

    fn at_line(&self, line: u64, message: impl Display) -> String {
        format!("{}, line {line}: {message}.", self.name)
    }

    /// Parses `text`, which starts after `line_offset` lines of the file.
    pub fn documents(&self, text: &str, line_offset: u64) -> Result<Vec<Node>, Problem> {
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        let mut documents = tree::parse(text).map_err(|error| {
            self.error(
                error.line + line_offset,
                format_args!("this is not valid YAML ({})", error.cause),
                "Check the indentation (spaces, no tabs), the quotes and the brackets there.",
            )
        })?;
        for document in &mut documents {
            document.shift_lines(line_offset);
        }
        Ok(documents)
    }

    /// The fields of a map, which errors call `subject`. Of a repeated key, the last one counts.
    pub fn fields<'a>(&mut self, node: &'a Node, subject: &str) -> Result<Vec<Field<'a>>, Problem> {
        let entries = match &node.value {
            Value::Map(entries) => entries,
            Value::Null => return Ok(Vec::new()),
            _ => {
                return Err(self.error(
                    node.line,
                    format_args!("{subject} must be a map"),
                    "Write each of its entries as `name: value`, with no dash before it.",
                ));
            }
        };
        let mut fields: Vec<Field<'a>> = Vec::new();
        for (key, value) in entries {
            let line = key.line;
            let Some(name) = key.text() else {
                return Err(self.error(line, "a key must be a name", "Write it as `name: value`."));
            };
            if let Some(position) = fields.iter().position(|field| field.name == name) {
                let earlier_line = fields.remove(position).line;
                self.warn(
                    line,
                    format_args!("{name} is also on line {earlier_line}, and this one wins"),
                );
            }
            fields.push(Field { name, line, value });
        }
        Ok(fields)
    }

    /// The value of each of `keys` in a map. Any other key is an error, because it is probably
    /// misspelt.
    pub fn strict_values<'a, const N: usize>(
        &mut self,
        node: &'a Node,
        keys: [&str; N],
    ) -> Result<[Option<&'a Node>; N], Problem> {
        let fields = self.fields(node, "an entry")?;
        if let Some(unknown) = fields.iter().find(|field| !keys.contains(&field.name)) {
            return Err(self.error(
                unknown.line,
                format_args!("{} is not a known key", unknown.name),
                format!("{}.", key_advice(unknown.name, &keys)),
            ));
        }
        Ok(keys.map(|key| value_of(&fields, key)))
    }

    /// The value of each of `keys` in a map. Any other key is only a warning.
    pub fn lenient_values<'a, const N: usize>(
        &mut self,
        node: &'a Node,
        keys: [&str; N],
    ) -> Result<[Option<&'a Node>; N], Problem> {
        let fields = self.fields(node, "this")?;
        for unknown in fields.iter().filter(|field| !keys.contains(&field.name)) {
            let advice = key_advice(unknown.name, &keys);
            self.warn(
                unknown.line,
                format_args!("{} is ignored. {advice}", unknown.name),
            );
        }
        Ok(keys.map(|key| value_of(&fields, key)))
    }
}

fn value_of<'a>(fields: &[Field<'a>], key: &str) -> Option<&'a Node> {
    let field = fields.iter().find(|field| field.name == key)?;
    Some(field.value)
}

fn key_advice(unknown: &str, keys: &[&str]) -> String {
    format!(
        "{}The keys here are {}",
        suggestion(unknown, keys.iter().copied()),
        text::list(keys, "and")
    )
}
