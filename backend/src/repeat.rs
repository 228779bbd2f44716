//! For work that is tried over and over.

use migdeck_shared::{Problem, text};

pub fn log_if_new(problem: Option<Problem>, last: &mut Option<Problem>) {
    if let Some(problem) = problem.as_ref().filter(|_| problem != *last) {
        tracing::warn!("{}", text::plain(&problem.to_string()));
    }
    *last = problem;
}
