//! A hooks file: the programs to run around a change.

use std::path::Path;

use migdeck_shared::{Problem, text};

use super::source::Source;
use super::tree::{Node, Value};
use crate::input::{self, suggestion};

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
    /// mig-parted passes over a key that it doesn't know, so here that is no error either.
    pub warnings: Vec<String>,
}

impl HooksFile {
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let (mut source, mut hooks) = (Source::new(&input::name(path)), Vec::new());
        for document in source.documents(&input::read_text(path)?, 0)? {
            let [_, Some(stages)] = known(&mut source, &document, ["version", "hooks"])? else {
                continue;
            };
            for (stage, list) in Stage::ALL.into_iter().zip(known(
                &mut source,
                stages,
                Stage::ALL.map(Stage::label),
            )?) {
                for node in items(&source, list, stage.label())? {
                    hooks.push(hook(&mut source, stage, node)?);
                }
            }
        }
        Ok(Self {
            hooks,
            warnings: source.warnings,
        })
    }
}

fn hook(source: &mut Source, stage: Stage, node: &Node) -> Result<Hook, Problem> {
    let [command, arguments, variables, directory] =
        known(source, node, ["command", "args", "envs", "workdir"])?;
    let command = command
        .and_then(Node::text)
        .filter(|command| !command.is_empty());
    let command = command.ok_or_else(|| {
        source.error(
            node.line,
            "this hook has no command",
            "Add `command: /path/to/a/program`.",
        )
    })?;
    let variables = variables
        .map(|variables| source.pairs(variables, "envs"))
        .transpose()?
        .unwrap_or_default();
    let word = |node: &Node| match &node.value {
        Value::Scalar(text) => Ok(text.clone()),
        Value::Null => Ok(String::new()),
        _ => Err(source.error(node.line, "this must be text", "Put it in quotes.")),
    };
    Ok(Hook {
        stage,
        command: command.to_owned(),
        arguments: items(source, arguments, "args")?
            .iter()
            .map(word)
            .collect::<Result<_, _>>()?,
        variables: variables
            .into_iter()
            .map(|(name, _, value)| Ok((name.to_owned(), word(value)?)))
            .collect::<Result<_, Problem>>()?,
        directory: directory
            .map(word)
            .transpose()?
            .filter(|directory| !directory.is_empty()),
    })
}

fn items<'a>(source: &Source, node: Option<&'a Node>, what: &str) -> Result<&'a [Node], Problem> {
    match node.map(|node| (node.line, &node.value)) {
        None | Some((_, Value::Null)) => Ok(&[]),
        Some((_, Value::List(items))) => Ok(items),
        Some((line, _)) => Err(source.error(
            line,
            format_args!("{what} must be a list"),
            "Begin each of its items with a dash, or put them in brackets.",
        )),
    }
}

fn known<'a, const N: usize>(
    source: &mut Source,
    node: &'a Node,
    keys: [&str; N],
) -> Result<[Option<&'a Node>; N], Problem> {
    let pairs = source.pairs(node, "this")?;
    for (name, line, _) in pairs.iter().filter(|(name, ..)| !keys.contains(name)) {
        source.warn(
            *line,
            format_args!(
                "{name} is passed over. {}The keys here are {}",
                suggestion(name, keys.into_iter()),
                text::list(keys, "and")
            ),
        );
    }
    Ok(keys.map(|key| {
        pairs
            .iter()
            .find(|(name, ..)| *name == key)
            .map(|(.., value)| *value)
    }))
}
