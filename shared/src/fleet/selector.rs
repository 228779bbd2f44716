//! Label selectors, as kubectl takes them.

use super::Labels;
use crate::Problem;

#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<Term>);

#[derive(Clone, Debug)]
struct Term {
    key: String,
    /// Without them, any value will do.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl Selector {
    /// Nothing selects every node.
    pub fn parse(written: &str) -> Result<Self, Problem> {
        let mut is_in_set = false;
        let terms = written.split(|letter| {
            is_in_set = (is_in_set || letter == '(') && letter != ')';
            letter == ',' && !is_in_set
        });
        let wrong = |term: &str| {
            Problem::bad_request(
                format!("\"{term:.80}\" is not a label selector."),
                "Write it like rack=a, rack!=a, rack in (a,b), rack or !rack, with commas between.",
            )
        };
        terms
            .map(str::trim)
            .filter(|_| !written.trim().is_empty())
            .map(|term| Term::parse(term).ok_or_else(|| wrong(term)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(
            |Term {
                 key,
                 values,
                 is_negated,
             }| {
                labels.get(key).is_some_and(|value| {
                    values.as_ref().is_none_or(|values| values.contains(value))
                }) != *is_negated
            },
        )
    }
}

impl Term {
    fn parse(term: &str) -> Option<Self> {
        let forms = [
            ("!=", true),
            ("==", false),
            ("=", false),
            (" notin ", true),
            (" in ", false),
        ];
        let (key, values, is_negated) = match forms
            .into_iter()
            .find_map(|(sign, is_negated)| Some((term.split_once(sign)?, sign, is_negated)))
        {
            Some(((key, value), sign, is_negated)) if sign.contains('=') => {
                (key, Some(value), is_negated)
            }
            Some(((key, set), _, is_negated)) => (
                key,
                Some(set.trim().strip_prefix('(')?.strip_suffix(')')?),
                is_negated,
            ),
            None => (
                term.strip_prefix('!').unwrap_or(term),
                None,
                term.starts_with('!'),
            ),
        };
        let (key, values) = (
            key.trim().to_owned(),
            values.map(|values| {
                Vec::from_iter(values.split(',').map(|value| value.trim().to_owned()))
            }),
        );
        let is_plain = |word: &String| {
            word.chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter))
        };
        (!key.is_empty() && values.iter().flatten().chain([&key]).all(is_plain)).then_some(Self {
            key,
            values,
            is_negated,
        })
    }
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
        [
            "",
            "rack",
            "rack == a",
            "rack!=b",
            "zone!=b",
            "rack in (b, a),!zone",
            "zone notin (a)",
        ]
        .into_iter()
        .for_each(|it| assert_eq!(verdict(it), Some(true), "{it}"));
        ["!rack", "rack=b", "rack,zone", "rack notin (a,b)"]
            .into_iter()
            .for_each(|it| assert_eq!(verdict(it), Some(false), "{it}"));
        ["rack: a", "rack in a", "=a", ",", "rack=a zone=b"]
            .into_iter()
            .for_each(|it| assert_eq!(verdict(it), None, "{it}"));
    }
}
