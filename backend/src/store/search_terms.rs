//! What an audit entry can be found by, and what a query looks for.

use std::collections::BTreeSet;

use migdeck_shared::api::{Actor, AuditQuery, Entry};
use migdeck_shared::{Hold, Problem};

const MAX_WORDS: usize = 8;
const MAX_WORD_CHARS: usize = 32;
/// A shorter word would be the beginning of too many, and "GPU 3" would find PID 31.
const MIN_PREFIX_CHARS: usize = 3;

pub struct Wanted {
    pub term: String,
    pub is_prefix: bool,
}

/// Command lines are left out: anyone may search, and would learn them letter by letter.
pub fn of(entry: &Entry) -> BTreeSet<String> {
    let mut terms = BTreeSet::from([actor(&entry.actor.name), field("kind", entry.kind.label())]);
    terms.extend(
        entry
            .outcome
            .map(|outcome| field("outcome", outcome.label())),
    );
    terms.extend(entry.gpu.iter().flat_map(|gpu| {
        [
            field("gpu", &gpu.uuid),
            field("gpu", &gpu.index.to_string()),
        ]
    }));

    terms.extend(
        entry
            .origin
            .iter()
            .map(|origin| field("node", &origin.node)),
    );
    let mut add = |text: &str| terms.extend(words(text));
    add(&entry.summary);
    add(&entry.actor.name);
    entry
        .reason
        .iter()
        .chain(&entry.actor.address)
        .for_each(|text| add(text));
    entry
        .problem
        .iter()
        .for_each(|problem| add(&problem.message));
    entry.operation.iter().for_each(|id| add(&id.0));
    if let Some(change) = &entry.change {
        let shapes = [&change.plan.before, &change.plan.after]
            .into_iter()
            .chain(&change.result);
        shapes
            .flat_map(|shape| shape.layout.places())
            .for_each(|place| add(&place.profile));
        for at in &change.plan.holds {
            match &at.hold {
                Hold::Process(process) => {
                    process
                        .program
                        .iter()
                        .chain(&process.user)
                        .for_each(|text| add(text));
                    process
                        .owner
                        .iter()
                        .for_each(|owner| add(&owner.to_string()));
                    add(&process.pid.to_string());
                }
                other => add(&other.title()),
            }
        }
    }
    terms
}

pub fn wanted(query: &AuditQuery) -> Result<Vec<Wanted>, Problem> {
    fn given(text: &Option<String>) -> Option<&str> {
        text.as_deref()
            .map(str::trim)
            .filter(|text| !text.is_empty())
    }
    let text = given(&query.text);
    let words: BTreeSet<String> = text.into_iter().flat_map(words).collect();
    if text.is_some() && !(1..=MAX_WORDS).contains(&words.len()) {
        let remedy = format!(
            "Give 1 to {MAX_WORDS} words of letters or digits. Other signs only separate words."
        );
        return Err(Problem::bad_request(
            format!("The text to search for has {} words.", words.len()),
            remedy,
        ));
    }
    let fields = [
        given(&query.actor).map(actor),
        given(&query.node).map(|node| field("node", node)),
        given(&query.gpu).map(|gpu| field("gpu", gpu)),
        query.kind.map(|kind| field("kind", kind.label())),
        query
            .outcome
            .map(|outcome| field("outcome", outcome.label())),
    ];
    let word = |term: String| {
        let is_number = term
            .chars()
            .all(|letter| letter.is_ascii_digit() || letter == '.');
        Wanted {
            is_prefix: !is_number && (term.len() >= MIN_PREFIX_CHARS),
            term,
        }
    };
    Ok(fields
        .into_iter()
        .flatten()
        .map(|term| Wanted {
            term,
            is_prefix: false,
        })
        .chain(words.into_iter().map(word))
        .collect())
}

fn actor(name: &str) -> String {
    field("actor", &Actor::person(name))
}

/// No word begins with `=`, and no term holds a space.
fn field(name: &str, value: &str) -> String {
    format!(
        "={name}:{}",
        value.to_lowercase().replace(
            |letter: char| letter.is_whitespace() || letter.is_control(),
            "_"
        )
    )
}

/// A dot before a digit stays inside its word, so that `1g.10gb` and `10.0.0.7` are one each.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut letters) = (
        vec![String::new()],
        text.chars().flat_map(char::to_lowercase).peekable(),
    );
    while let (Some(letter), Some(word)) = (letters.next(), words.last_mut()) {
        let joins =
            letter == '.' && !word.is_empty() && letters.peek().is_some_and(char::is_ascii_digit);
        if !(letter.is_alphanumeric() || joins) {
            words.push(String::new());
        } else if word.chars().count() < MAX_WORD_CHARS {
            word.push(letter);
        }
    }
    words.retain(|word| !word.is_empty());
    words
}
