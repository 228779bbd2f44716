//! Writing to the terminal. Colour is dropped where it isn't wanted, and a closed pipe is not an
//! error. Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use migdeck_shared::text::escape_unsafe;
use migdeck_shared::{Problem, shortened};
use serde::Serialize;

pub const DIM: Style = Style::new().dimmed();
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
const ERROR: Style = AnsiColor::Red.on_default().bold();

/// Prints a line to standard output.
pub fn say(text: impl Display) {
    let _ = writeln!(anstream::stdout(), "{text}");
}

/// Prints data that may be redirected to a file. Unlike [`say`], it reports a failed write, so that
/// a truncated file is not mistaken for a complete one.
pub fn print(bytes: &[u8]) -> Result<(), Problem> {
    let mut out = std::io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Problem::bad_request(
            format!("The output could not be written: {cause}."),
            "Free some disk space, and try again.",
        )
        .caused_by(cause)),
        _ => Ok(()),
    }
}

pub fn json(value: &impl Serialize) {
    let _ = writeln!(std::io::stdout(), "{}", crate::json::pretty(value));
}

/// Prints a table with aligned columns, or `if_empty` if there are no rows.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    if_empty: &str,
) {
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_header(header)
        .add_rows(
            rows.into_iter()
                .map(|row| row.map(|cell| escape_unsafe(&cell))),
        );
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if table.is_empty() {
        say(if_empty);
    } else {
        say(table.trim_fmt());
    }
}

/// Prints a line to standard error, where a person sees it and a script that reads the result
/// does not.
pub fn remark(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

pub fn warn(text: impl Display) {
    let text = escape_unsafe(&shortened(text.to_string()));
    remark(format_args!("{WARNING}Warning:{WARNING:#} {text}"));
}

pub fn warn_each(texts: impl IntoIterator<Item = impl Display>) {
    for text in texts {
        warn(text);
    }
}

pub fn error(problem: &Problem) {
    let message = escape_unsafe(&problem.message);
    let remedy = escape_unsafe(&problem.remedy);
    remark(format_args!("{ERROR}Error:{ERROR:#} {message}\n{remedy}"));
}
