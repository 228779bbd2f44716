//! Writing to the terminal. Colour is dropped where it isn't wanted, and a closed pipe is not an error.

use std::fmt::Display;
use std::io::Write;

use anstyle::AnsiColor;
use migdeck_shared::Problem;
use migdeck_shared::text::plain;
use serde::Serialize;

use super::grid::WARNING;

pub fn say(text: impl Display) {
    let _ = writeln!(anstream::stdout(), "{text}");
}

/// For what a person wants to see, and a script that reads the result doesn't.
pub fn remark(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

pub fn warn(text: impl Display) {
    remark(format_args!("{WARNING}Warning:{WARNING:#} {}", plain(&text.to_string())));
}

pub fn json(value: &impl Serialize) {
    let _ = writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value).unwrap_or_default());
}

pub fn error(problem: &Problem) {
    let style = AnsiColor::Red.on_default().bold();
    remark(format_args!("{style}Error:{style:#} {}\n{}", plain(&problem.message), plain(&problem.remedy)));
}
