//! The terms under which an audit entry is indexed, and the terms that a query looks for.
//!
//! A term is a word of the entry's text, a field with its value, as in `=actor:ana`, or a word of a
//! command line, as in `$train`. No word begins with `=` or `$`, so these are never confused. In a
//! script without spaces, such as Japanese, each pair of letters counts as a word.

use std::collections::BTreeSet;

use migdeck_shared::api::{Actor, AuditQuery, Entry, GpuProgress, Method, Role};
use migdeck_shared::{Hold, Problem, names, text};

use super::search_words;

const MAX_QUERY_TERMS: usize = 64;
/// A command line can be very long. The program and its script come first.
const MAX_COMMAND_TERMS: usize = 64;
/// A shorter word must match exactly, because it is the beginning of too many others.
const MIN_PREFIX_BYTES: usize = 3;
/// How `Actor::label` marks a token.
const TOKEN_SUFFIX: &str = " (token)";
const TOKEN_TERM: &str = "=method:token";

/// An entry must have one of these terms to match a query.
pub struct Requirement {
    pub any_of: Vec<QueryTerm>,
    /// For a text search, the word that each of the terms contains. It has no wildcard characters.
    pub word: Option<String>,
}

pub struct QueryTerm {
    pub term: String,
    /// Whether a term that only begins like this one matches too.
    pub is_prefix: bool,
}

pub fn of_entry(entry: &Entry) -> BTreeSet<String> {
    let mut terms = field_terms(entry);
    for text in texts(entry) {
        terms.extend(words(&text));
    }
    let holds = entry.change.iter().flat_map(|change| &change.plan.holds);
    for held in holds {
        if let Hold::Process(process) = &held.hold
            && let Some(command) = &process.command
        {
            // The title has the script's name, however late it comes in the command line.
            let words = words(&format!("{} {command}", process.title()));
            let first_words = words.iter().take(MAX_COMMAND_TERMS);
            terms.extend(first_words.map(|word| command_term(word)));
        }
    }
    terms
}

fn field_terms(entry: &Entry) -> BTreeSet<String> {
    let mut terms = BTreeSet::new();
    terms.insert(actor_term(&entry.actor.name));
    if entry.actor.method == Some(Method::Token) {
        terms.insert(TOKEN_TERM.to_owned());
    }
    terms.insert(field_term("kind", entry.kind.label()));
    if let Some(outcome) = entry.outcome {
        terms.insert(field_term("outcome", outcome.label()));
    }
    if let Some(gpu) = &entry.gpu {
        terms.insert(field_term("gpu", &gpu.uuid));
        terms.insert(field_term("gpu", &gpu.index.to_string()));
    }
    if let Some(origin) = &entry.origin {
        terms.insert(field_term("node", &origin.node));
    }
    terms
}

/// What every role sees of an entry. Nothing here may come from a command line, or a viewer could
/// find it out letter by letter.
fn texts(entry: &Entry) -> Vec<String> {
    let mut texts = vec![
        entry.summary.clone(),
        entry.actor.name.clone(),
        entry.describe_actor(),
        entry.kind_name(),
    ];
    texts.extend(entry.reason.clone());
    texts.extend(entry.requested.clone());
    texts.extend(entry.changed_profiles());
    texts.extend(entry.outcome.map(|outcome| outcome.label().to_owned()));
    texts.extend(entry.is_pending().then(|| "pending".to_owned()));
    texts.extend(entry.problem.as_ref().map(Problem::to_string));
    texts.extend(entry.operation.as_ref().map(|id| id.0.clone()));
    texts.extend(entry.origin.as_ref().map(|origin| origin.node.clone()));
    if let Some(gpu) = &entry.gpu {
        texts.push(format!("{gpu} {} {}", gpu.name, gpu.uuid));
    }
    if let Some(change) = &entry.change {
        add_change(&mut texts, change);
    }
    texts
}

/// Adds the layouts, the steps, and who held the instances.
fn add_change(texts: &mut Vec<String>, change: &GpuProgress) {
    let plan = &change.plan;
    for shape in [&plan.before, &plan.after]
        .into_iter()
        .chain(&change.result)
    {
        texts.push(shape.to_string());
    }
    texts.extend(plan.steps.iter().map(|step| plan.describe(step)));
    texts.extend(change.steps.iter().map(|step| step.status.label().into()));
    texts.extend(change.stages.iter().map(|stage| stage.name.clone()));
    texts.extend(change.afterwards.iter().map(Problem::to_string));
    for held in &plan.holds {
        let place = held.place.as_ref();
        texts.extend(place.map(|place| text::place(plan.board.as_ref(), place)));
        let Hold::Process(process) = &held.hold else {
            texts.push(held.hold.title());
            continue;
        };
        texts.push(format!("PID {}", process.pid));
        texts.extend(process.program.clone());
        texts.extend(
            process
                .user
                .clone()
                .or(process.uid.map(|uid| format!("uid {uid}"))),
        );
        texts.extend(process.owner.as_ref().map(ToString::to_string));
    }
}

fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for word in search_words::split(text) {
        if word.is_unspaced {
            words.extend(word.letter_pairs());
        } else {
            words.push(word.text);
        }
    }
    words
}

pub fn of_query(query: &AuditQuery, role: Role) -> Result<Vec<Requirement>, Problem> {
    let actor = non_blank(&query.actor);
    let token_name = actor.and_then(|name| name.strip_suffix(TOKEN_SUFFIX));
    let fields = [
        token_name.or(actor).map(actor_term),
        token_name.map(|_| TOKEN_TERM.to_owned()),
        non_blank(&query.node).map(|node| field_term("node", node)),
        query.kind.map(|kind| field_term("kind", kind.label())),
        query
            .outcome
            .map(|outcome| field_term("outcome", outcome.label())),
    ];
    let mut requirements = Vec::new();
    for term in fields.into_iter().flatten() {
        let any_of = vec![QueryTerm {
            term,
            is_prefix: false,
        }];
        requirements.push(Requirement { any_of, word: None });
    }
    if let Some(gpus) = non_blank(&query.gpu).filter(|gpus| !names::is_all(gpus)) {
        requirements.push(gpu_requirement(gpus)?);
    }
    if let Some(text) = non_blank(&query.text) {
        let words = query_words(text)?;
        requirements.extend(words.into_iter().map(|word| word_requirement(word, role)));
    }
    Ok(requirements)
}

/// `gpus` has indices, UUIDs or the starts of UUIDs, separated by commas.
fn gpu_requirement(gpus: &str) -> Result<Requirement, Problem> {
    let any_of: Vec<QueryTerm> = gpus
        .split(',')
        .map(str::trim)
        .filter(|gpu| !gpu.is_empty())
        .map(|gpu| QueryTerm {
            term: field_term("gpu", gpu),
            is_prefix: gpu.parse::<u32>().is_err(),
        })
        .collect();
    if !(1..=MAX_QUERY_TERMS).contains(&any_of.len()) {
        return Err(Problem::bad_request(
            format!("The filter names {}.", text::count(any_of.len(), "GPU")),
            format!("Name 1 to {MAX_QUERY_TERMS} GPUs, each by its index or its UUID."),
        ));
    }
    Ok(Requirement { any_of, word: None })
}

fn query_words(text: &str) -> Result<BTreeSet<String>, Problem> {
    let words: BTreeSet<String> = words(text).into_iter().collect();
    if words.is_empty() {
        return Err(Problem::bad_request(
            "The search text has no letters or digits.",
            "Search for a word or a number. Punctuation is ignored.",
        ));
    }
    if words.len() > MAX_QUERY_TERMS {
        return Err(Problem::bad_request(
            "The search text is too long.",
            format!("Search for at most {MAX_QUERY_TERMS} words."),
        ));
    }
    Ok(words)
}

fn word_requirement(word: String, role: Role) -> Requirement {
    // A number must match exactly, or "PID 314" would find PID 3141.
    let is_number = word
        .chars()
        .all(|letter| letter.is_ascii_digit() || letter == '.');
    // One letter of a script without spaces has three bytes, so it finds the pairs that it starts.
    let is_prefix = !is_number && word.len() >= MIN_PREFIX_BYTES;
    let in_command = role.sees_command_lines().then(|| command_term(&word));
    let any_of = [word.clone()]
        .into_iter()
        .chain(in_command)
        .map(|term| QueryTerm { term, is_prefix })
        .collect();
    Requirement {
        any_of,
        word: Some(word),
    }
}

fn command_term(word: &str) -> String {
    format!("${word}")
}

fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

fn actor_term(name: &str) -> String {
    field_term("actor", &Actor::person(name))
}

/// No term may contain a space.
fn field_term(name: &str, value: &str) -> String {
    let is_separator = |letter: char| letter.is_whitespace() || letter.is_control();
    format!(
        "={name}:{}",
        value.to_lowercase().replace(is_separator, "_")
    )
}
