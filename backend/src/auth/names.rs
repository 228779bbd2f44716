//! The rules for the names of users and tokens. Below, `kind` is "user" or "token".

use migdeck_shared::{Code, Problem};

use super::secret::TOKEN_PREFIX;

const MAX_NAME_CHARS: usize = 64;
/// The audit log uses these names for migdeck itself, and for a sender who was not identified.
const RESERVED_NAMES: [&str; 2] = ["migdeck", "unknown"];

/// Names are ASCII, so that no name can look like another in the audit log.
pub fn check_name(kind: &str, name: &str) -> Result<(), Problem> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-@".contains(letter);
    let is_valid = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(is_allowed)
        && name.len() <= MAX_NAME_CHARS
        && !name.starts_with(TOKEN_PREFIX)
        && !RESERVED_NAMES.contains(&name.to_lowercase().as_str());
    if is_valid {
        return Ok(());
    }
    Err(Problem::bad_request(
        format!("\"{name:.80}\" is not a valid {kind} name."),
        format!(
            "Use up to {MAX_NAME_CHARS} ASCII letters, digits, dots, dashes, underscores and @, \
             beginning with a letter or a digit. The names migdeck and unknown are reserved."
        ),
    ))
}

pub fn name_taken(kind: &str, name: &str) -> Problem {
    Problem::new(
        Code::Conflict,
        format!("A {kind} named {name} already exists."),
        format!("Choose another name, or remove that {kind} first."),
    )
}

pub fn not_found(kind: &str, name: &str) -> Problem {
    Problem::new(
        Code::NotFound,
        format!("There is no {kind} named {name:.80}."),
        format!("See `migdeck {kind} list`."),
    )
}
