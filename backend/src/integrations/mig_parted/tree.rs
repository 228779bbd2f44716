//! Parses YAML or JSON into a tree in which every node has its line number.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 200_000;
const MAX_ALIASES: usize = 2_000;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: u64,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// Numbers and booleans are kept as text, because people write them with or without quotes.
    Scalar(String),
    List(Vec<Node>),
    /// In the file's order, duplicate keys included.
    Map(Vec<(Node, Node)>),
}

/// The first error in a text that is not valid YAML.
pub struct SyntaxError {
    pub line: u64,
    pub cause: String,
}

/// Parses every document in `text`.
pub fn parse(text: &str) -> Result<Vec<Node>, SyntaxError> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_aliases: MAX_ALIASES,
            enforce_alias_anchor_ratio: false
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        // The library's message ends with a line number, which is wrong for an embedded document.
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let cause = message.split(" at line ").next().unwrap_or_default();
        SyntaxError {
            line: error.location().map_or(1, |location| location.line()),
            cause: cause.to_owned(),
        }
    })
}

impl Node {
    /// A scalar's text, trimmed.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(text) => Some(text.trim()),
            _ => None,
        }
    }

    /// Adds `offset` to every line number, for a document that is embedded in another.
    pub fn shift_lines(&mut self, offset: u64) {
        self.line += offset;
        match &mut self.value {
            Value::List(items) => {
                for item in items {
                    item.shift_lines(offset);
                }
            }
            Value::Map(entries) => {
                for (key, value) in entries {
                    key.shift_lines(offset);
                    value.shift_lines(offset);
                }
            }
            Value::Null | Value::Scalar(_) => {}
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Value>::deserialize(deserializer)?;
        Ok(Self {
            line: spanned.defined.line(),
            value: spanned.value,
        })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

/// Implements visitor methods that turn their value into a [`Value::Scalar`].
macro_rules! visit_as_scalar {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(Value::Scalar(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_as_scalar!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = access.next_entry()? {
            entries.push(entry);
        }
        Ok(Value::Map(entries))
    }
}
