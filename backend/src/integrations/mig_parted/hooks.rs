//! Reads a hooks file, which lists the programs to run around a change.

use std::path::Path;

use migdeck_shared::Problem;

use super::source::Source;
use super::tree::{Node, Value};
use crate::user_files;

/// When a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Start,
    BeforeMode,
    BeforeConfig,
    Exit,
}

impl Stage {
    const ALL: [Self; 4] = [
        Self::Start,
        Self::BeforeMode,
        Self::BeforeConfig,
        Self::Exit,
    ];

    /// The stage's key in a hooks file.
    pub fn label(self) -> &'static str {
        match self {
            Self::Start => "apply-start",
            Self::BeforeMode => "pre-apply-mode",
            Self::BeforeConfig => "pre-apply-config",
            Self::Exit => "apply-exit",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Hook {
    pub stage: Stage,
    pub command: String,
    pub arguments: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub directory: Option<String>,
}

#[derive(Debug, Default)]
pub struct HooksFile {
    pub hooks: Vec<Hook>,
    /// mig-parted ignores a key that it doesn't know, so here that is only a warning.
    pub warnings: Vec<String>,
}

impl HooksFile {
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let mut source = Source::new(&user_files::name(path));
        let mut hooks = Vec::new();
        for document in source.documents(&user_files::read_text(path)?, 0)? {
            let [_version, stages] = source.lenient_values(&document, ["version", "hooks"])?;
            let Some(stages) = stages else { continue };
            let lists = source.lenient_values(stages, Stage::ALL.map(Stage::label))?;
            for (stage, list) in Stage::ALL.into_iter().zip(lists) {
                for node in list_items(&source, list, stage.label())? {
                    hooks.push(parse_hook(&mut source, stage, node)?);
                }
            }
        }
        Ok(Self {
            hooks,
            warnings: source.warnings,
        })
    }
}

fn parse_hook(source: &mut Source, stage: Stage, node: &Node) -> Result<Hook, Problem> {
    let [command, args, envs, workdir] =
        source.lenient_values(node, ["command", "args", "envs", "workdir"])?;
    let command = command.and_then(Node::text).unwrap_or_default();
    if command.is_empty() {
        return Err(source.error(
            node.line,
            "this hook has no command",
            "Add `command: /path/to/a/program`.",
        ));
    }
    let envs = match envs {
        Some(envs) => source.fields(envs, "envs")?,
        None => Vec::new(),
    };
    let mut arguments = Vec::new();
    for argument in list_items(source, args, "args")? {
        arguments.push(exact_text(source, argument)?);
    }
    let mut variables = Vec::new();
    for variable in envs {
        variables.push((
            variable.name.to_owned(),
            exact_text(source, variable.value)?,
        ));
    }
    let directory = match workdir {
        Some(workdir) => exact_text(source, workdir)?,
        None => String::new(),
    };
    Ok(Hook {
        stage,
        command: command.to_owned(),
        arguments,
        variables,
        directory: (!directory.is_empty()).then_some(directory),
    })
}

/// A scalar's text, which is not trimmed. A missing value is the empty text.
fn exact_text(source: &Source, node: &Node) -> Result<String, Problem> {
    match &node.value {
        Value::Scalar(text) => Ok(text.clone()),
        Value::Null => Ok(String::new()),
        _ => Err(source.error(node.line, "this must be text", "Put it in quotes.")),
    }
}

/// The items of the list under `key`. A missing list is an empty one.
fn list_items<'a>(
    source: &Source,
    node: Option<&'a Node>,
    key: &str,
) -> Result<&'a [Node], Problem> {
    let Some(node) = node else { return Ok(&[]) };
    match &node.value {
        Value::Null => Ok(&[]),
        Value::List(items) => Ok(items),
        _ => Err(source.error(
            node.line,
            format_args!("{key} must be a list"),
            "Begin each of its items with a dash, or put them in brackets.",
        )),
    }
}
