//! The results of the checks, and how they are printed.

use migdeck_shared::{Code, Problem, text};
use serde::Serialize;

use crate::output::say;
use crate::output::{GOOD, WARNING};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

/// One line of the report.
#[derive(Serialize)]
pub struct Finding {
    /// The name of the check. Several findings may share it.
    pub check: &'static str,
    pub level: Level,
    pub code: Option<Code>,
    message: String,
    remedy: Option<String>,
}

#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    /// Adds a finding for each problem.
    pub fn add(
        &mut self,
        check: &'static str,
        level: Level,
        problems: impl IntoIterator<Item = Problem>,
    ) {
        for problem in problems {
            self.0.push(Finding {
                check,
                level,
                code: Some(problem.code),
                message: problem.message,
                remedy: Some(problem.remedy),
            });
        }
    }

    /// Adds a finding for each problem. If there is none, adds one that says `ok_message`.
    pub fn add_or_ok(
        &mut self,
        check: &'static str,
        level: Level,
        problems: impl IntoIterator<Item = Problem>,
        ok_message: impl Into<String>,
    ) {
        let count_before = self.0.len();
        self.add(check, level, problems);
        if self.0.len() == count_before {
            self.0.push(Finding {
                check,
                level: Level::Ok,
                code: None,
                message: ok_message.into(),
                remedy: None,
            });
        }
    }

    pub fn error_count(&self) -> usize {
        self.0
            .iter()
            .filter(|finding| finding.level == Level::Error)
            .count()
    }

    pub fn print(&self) {
        for finding in &self.0 {
            print(finding);
        }
    }
}

fn print(finding: &Finding) {
    let (style, label) = match finding.level {
        Level::Ok => (GOOD, "✓ ok"),
        Level::Warning => (WARNING, "! warning"),
        Level::Error => (WARNING.bold(), "✕ error"),
    };
    say(format_args!(
        "{style}{label:9}{style:#}  {:14}  {}",
        finding.check,
        text::escape_unsafe(&finding.message)
    ));
    if let Some(remedy) = &finding.remedy {
        // It starts in the column of the message.
        say(format_args!("{:27}{}", "", text::escape_unsafe(remedy)));
    }
}
