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

/// For what may be going into a file. One that is cut short must fail, or it would pass for whole.
pub fn print(bytes: &[u8]) -> Result<(), Problem> {
    let mut out = std::io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => Err(Problem::bad_request(
            format!("The output could not be written: {cause}."),
            "Make room, and try again.",
        )),
        _ => Ok(()),
    }
}

/// For what a person wants to see, and a script that reads the result doesn't.
pub fn remark(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

pub fn warn(text: impl Display) {
    remark(format_args!(
        "{WARNING}Warning:{WARNING:#} {}",
        plain(&text.to_string())
    ));
}

pub fn json(value: &impl Serialize) {
    let _ = writeln!(std::io::stdout(), "{}", crate::json::pretty(value));
}

pub fn error(problem: &Problem) {
    let style = AnsiColor::Red.on_default().bold();
    remark(format_args!(
        "{style}Error:{style:#} {}\n{}",
        plain(&problem.message),
        plain(&problem.remedy)
    ));
}

/// Says `if_empty` where there is no row.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    if_empty: &str,
) {
    let mut table = comfy_table::Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() {
        say(if_empty)
    } else {
        say(table.trim_fmt())
    }
}
