//! The terms under which an audit entry is indexed, and the terms that a query looks for.
//!
//! A term is either a word of the entry's text, or a field with its value, as in `=actor:ana`.

use std::collections::BTreeSet;

use migdeck_shared::api::{Actor, AuditQuery, Entry, GpuProgress};
use migdeck_shared::{Hold, Problem};

const MAX_QUERY_WORDS: usize = 8;
const MAX_WORD_CHARS: usize = 32;
/// A shorter word must match exactly, because it is the beginning of too many others.
const MIN_PREFIX_BYTES: usize = 3;

/// A term that an entry must have to match a query.
pub struct QueryTerm {
    pub term: String,
    /// Whether a term that only begins like this one matches too.
    pub is_prefix: bool,
}

/// Command lines are left out. Anyone may search, and could find them out letter by letter.
pub fn of_entry(entry: &Entry) -> BTreeSet<String> {
    let mut terms = BTreeSet::new();
    terms.insert(actor_term(&entry.actor.name));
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
    let texts = [
        Some(&entry.summary),
        Some(&entry.actor.name),
        entry.actor.address.as_ref(),
        entry.reason.as_ref(),
        entry.problem.as_ref().map(|problem| &problem.message),
        entry.operation.as_ref().map(|id| &id.0),
    ];
    for text in texts.into_iter().flatten() {
        terms.extend(words(text));
    }
    if let Some(change) = &entry.change {
        add_change(&mut terms, change);
    }
    terms
}

/// Adds the profiles of the layouts, and who held the instances.
fn add_change(terms: &mut BTreeSet<String>, change: &GpuProgress) {
    let planned = [&change.plan.before, &change.plan.after];
    for shape in planned.into_iter().chain(&change.result) {
        for place in shape.layout.places() {
            terms.extend(words(&place.profile));
        }
    }
    for held in &change.plan.holds {
        let Hold::Process(process) = &held.hold else {
            terms.extend(words(&held.hold.title()));
            continue;
        };
        for text in process.program.iter().chain(&process.user) {
            terms.extend(words(text));
        }
        if let Some(owner) = &process.owner {
            terms.extend(words(&owner.to_string()));
        }
        terms.insert(process.pid.to_string());
    }
}

pub fn of_query(query: &AuditQuery) -> Result<Vec<QueryTerm>, Problem> {
    let fields = [
        non_blank(&query.actor).map(actor_term),
        non_blank(&query.node).map(|node| field_term("node", node)),
        non_blank(&query.gpu).map(|gpu| field_term("gpu", gpu)),
        query.kind.map(|kind| field_term("kind", kind.label())),
        query
            .outcome
            .map(|outcome| field_term("outcome", outcome.label())),
    ];
    let mut terms = Vec::new();
    for term in fields.into_iter().flatten() {
        terms.push(QueryTerm {
            term,
            is_prefix: false,
        });
    }
    if let Some(text) = non_blank(&query.text) {
        terms.extend(text_terms(text)?);
    }
    Ok(terms)
}

fn text_terms(text: &str) -> Result<Vec<QueryTerm>, Problem> {
    let words: BTreeSet<String> = words(text).into_iter().collect();
    if !(1..=MAX_QUERY_WORDS).contains(&words.len()) {
        return Err(Problem::bad_request(
            format!("The text to search for has {} words.", words.len()),
            format!(
                "Give 1 to {MAX_QUERY_WORDS} words of letters or digits. Other signs only \
                 separate words."
            ),
        ));
    }
    Ok(words.into_iter().map(word_term).collect())
}

fn word_term(word: String) -> QueryTerm {
    // A number must match exactly, or "PID 314" would find PID 3141.
    let is_number = word
        .chars()
        .all(|letter| letter.is_ascii_digit() || letter == '.');
    QueryTerm {
        is_prefix: !is_number && word.len() >= MIN_PREFIX_BYTES,
        term: word,
    }
}

fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

fn actor_term(name: &str) -> String {
    field_term("actor", &Actor::person(name))
}

/// No word begins with `=`, so a field is never mistaken for one. No term may contain a space.
fn field_term(name: &str, value: &str) -> String {
    let is_separator = |letter: char| letter.is_whitespace() || letter.is_control();
    format!(
        "={name}:{}",
        value.to_lowercase().replace(is_separator, "_")
    )
}

/// Splits a text into lower-case words. A dot before a digit stays inside its word, so `1g.10gb`
/// and `10.0.0.7` are one word each.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut letters = text.chars().flat_map(char::to_lowercase).peekable();
    while let Some(letter) = letters.next() {
        let is_inner_dot =
            letter == '.' && !word.is_empty() && letters.peek().is_some_and(char::is_ascii_digit);
        if letter.is_alphanumeric() || is_inner_dot {
            if word.chars().count() < MAX_WORD_CHARS {
                word.push(letter);
            }
        } else if !word.is_empty() {
            words.push(std::mem::take(&mut word));
        }
    }
    if !word.is_empty() {
        words.push(word);
    }
    words
}
