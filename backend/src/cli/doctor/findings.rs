//! The results of the checks, and how they are printed.

use migdeck_shared::{Code, Problem, text};
use serde::Serialize;

use crate::cli::grid::{GOOD, WARNING};
use crate::cli::output::say;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub code: Option<Code>,
    message: String,
    remedy: Option<String>,
}

#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    /// One finding for each problem, or `fine` if there is none and something to say.
    pub fn check(
        &mut self,
        check: &'static str,
        level: Level,
        problems: impl IntoIterator<Item = Problem>,
        fine: Option<String>,
    ) {
        let before = self.0.len();
        for Problem {
            code,
            message,
            remedy,
            ..
        } in problems
        {
            self.0.push(Finding {
                check,
                level,
                code: Some(code),
                message,
                remedy: Some(remedy),
            });
        }
        if self.0.len() == before
            && let Some(message) = fine
        {
            self.0.push(Finding {
                check,
                level: Level::Ok,
                code: None,
                message,
                remedy: None,
            });
        }
    }
}

pub fn print(finding: &Finding) {
    let (style, word) = match finding.level {
        Level::Ok => (GOOD, "✓ ok"),
        Level::Warning => (WARNING, "! warning"),
        Level::Error => (WARNING.bold(), "✕ error"),
    };
    say(format_args!(
        "{style}{word:9}{style:#}  {:14}  {}",
        finding.check,
        text::plain(&finding.message)
    ));
    finding
        .remedy
        .iter()
        .for_each(|remedy| say(format_args!("{:27}{}", "", text::plain(remedy))));
}
