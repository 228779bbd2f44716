//! Label selectors, in the syntax of kubectl.

use super::Labels;
use crate::Problem;
use crate::limits::{MAX_SELECTOR_TERMS, MAX_SELECTOR_VALUES, check_length};

/// Selects the nodes whose labels match all of its terms.
#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<Term>);

#[derive(Clone, Debug)]
struct Term {
    key: String,
    /// `None` accepts any value.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl Selector {
    /// Parses a selector such as `rack in (a,b),!spare`. An empty one selects every node.
    pub fn parse(written: &str) -> Result<Self, Problem> {
        if written.trim().is_empty() {
            return Ok(Self::default());
        }
        let count = split_terms(written).count();
        check_length("terms in a label selector", count, MAX_SELECTOR_TERMS)?;
        let mut terms = Vec::new();
        for term in split_terms(written) {
            let values = term.split(',').count();
            check_length("values in a label selector", values, MAX_SELECTOR_VALUES)?;
            terms.push(Term::parse(term).ok_or_else(|| malformed(term))?);
        }
        Ok(Self(terms))
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|term| term.matches(labels))
    }
}

/// Splits at the commas that are outside parentheses.
fn split_terms(written: &str) -> impl Iterator<Item = &str> {
    let mut is_in_parentheses = false;
    let is_separator = move |letter: char| {
        match letter {
            '(' => is_in_parentheses = true,
            ')' => is_in_parentheses = false,
            _ => {}
        }
        letter == ',' && !is_in_parentheses
    };
    written.split(is_separator).map(str::trim)
}

fn malformed(term: &str) -> Problem {
    Problem::bad_request(
        format!("\"{term:.80}\" is not a label selector."),
        "Write it like rack=a, rack!=a, rack in (a,b), rack or !rack, with commas between.",
    )
}

impl Term {
    fn parse(term: &str) -> Option<Self> {
        for (operator, is_negated) in [("!=", true), ("==", false), ("=", false)] {
            if let Some((key, value)) = term.split_once(operator) {
                return Self::new(key, Some(value), is_negated);
            }
        }
        for (operator, is_negated) in [(" notin ", true), (" in ", false)] {
            if let Some((key, set)) = term.split_once(operator) {
                let values = set.trim().strip_prefix('(')?.strip_suffix(')')?;
                return Self::new(key, Some(values), is_negated);
            }
        }
        match term.strip_prefix('!') {
            Some(key) => Self::new(key, None, true),
            None => Self::new(term, None, false),
        }
    }

    /// `values` are separated by commas. Returns `None` if the key or a value is not valid.
    fn new(key: &str, values: Option<&str>, is_negated: bool) -> Option<Self> {
        let key = key.trim().to_owned();
        let values: Option<Vec<String>> = values.map(|values| {
            values
                .split(',')
                .map(|value| value.trim().to_owned())
                .collect()
        });
        let is_valid = !key.is_empty()
            && has_only_label_characters(&key)
            && values
                .iter()
                .flatten()
                .all(|value| has_only_label_characters(value));
        is_valid.then_some(Self {
            key,
            values,
            is_negated,
        })
    }

    fn matches(&self, labels: &Labels) -> bool {
        let has_label = match (labels.get(&self.key), &self.values) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some(value), Some(accepted)) => accepted.contains(value),
        };
        has_label != self.is_negated
    }
}

fn has_only_label_characters(word: &str) -> bool {
    word.chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_selects_as_in_kubernetes() {
        let labels = Labels::from([("rack".into(), "a".into())]);
        let verdict = |written: &str| {
            Selector::parse(written)
                .ok()
                .map(|selector| selector.matches(&labels))
        };
        for written in [
            "",
            "rack",
            "rack == a",
            "rack!=b",
            "zone!=b",
            "rack in (b, a),!zone",
            "zone notin (a)",
        ] {
            assert_eq!(verdict(written), Some(true), "{written}");
        }
        for written in ["!rack", "rack=b", "rack,zone", "rack notin (a,b)"] {
            assert_eq!(verdict(written), Some(false), "{written}");
        }
        for written in ["rack: a", "rack in a", "=a", ",", "rack=a zone=b"] {
            assert_eq!(verdict(written), None, "{written}");
        }
    }
}
