//! Class lists: the users for whom a teacher requests leases.

use std::collections::BTreeSet;

use crate::Problem;
use crate::limits::{MAX_USERS, check_length};

/// Headings that mark the column of user names in a table.
const USER_HEADINGS: [&str; 4] = ["user", "users", "username", "login"];
/// Headings that are accepted only above a single column.
const LIST_HEADINGS: [&str; 4] = ["name", "names", "student", "account"];

/// The cells of one line. There is always at least one.
type Row<'a> = Vec<&'a str>;

/// Parses the user names of a class list, of which there may be at most [`MAX_USERS`].
///
/// The names are separated by commas, or are one on each line, or are in a table's column with the
/// heading `user`, `username` or `login`. A table without such a heading is refused.
pub fn parse_class_list(written: &str) -> Result<Vec<String>, Problem> {
    let rows: Vec<Row<'_>> = written
        .split(['\n', '\r'])
        .filter(|line| !line.trim_start().starts_with('#'))
        .map(split_cells)
        .filter(|row| row.iter().any(|cell| !cell.is_empty()))
        .collect();
    let names = select_names(&rows).ok_or_else(|| {
        malformed("It is a table, and it is not clear which column is headed user.")
    })?;
    check_names(&names)?;
    Ok(names.into_iter().map(str::to_owned).collect())
}

fn split_cells(line: &str) -> Row<'_> {
    line.split([',', ';', '\t'])
        .map(|cell| cell.trim().trim_matches(['"', '\'']).trim())
        .collect()
}

/// The cells that hold the names, or `None` for a table in which they can't be identified.
fn select_names<'a>(rows: &[Row<'a>]) -> Option<Vec<&'a str>> {
    if let [only_row] = rows {
        return Some(
            only_row
                .iter()
                .copied()
                .filter(|cell| !cell.is_empty())
                .collect(),
        );
    }
    let is_single_column = rows
        .iter()
        .all(|row| row[1..].iter().all(|cell| cell.is_empty()));
    if let Some((heading_row, column)) = find_user_heading(rows) {
        let body = &rows[heading_row + 1..];
        // A row that is longer than the heading has a separator inside a cell, which shifts every
        // column but the first.
        let is_aligned = column == 0 || body.iter().all(|row| row.len() <= rows[heading_row].len());
        // Only a table may have a title above its heading.
        if is_aligned && (heading_row == 0 || !is_single_column) {
            return Some(cells_of_column(body, column));
        }
    }
    if !is_single_column {
        return None;
    }
    match rows {
        [first, body @ ..] if is_one_of(first[0], &LIST_HEADINGS) => Some(cells_of_column(body, 0)),
        _ => Some(cells_of_column(rows, 0)),
    }
}

/// The row and the column of the first heading that marks user names.
fn find_user_heading(rows: &[Row<'_>]) -> Option<(usize, usize)> {
    rows.iter().enumerate().find_map(|(index, row)| {
        let column = row
            .iter()
            .position(|cell| is_one_of(cell, &USER_HEADINGS))?;
        Some((index, column))
    })
}

fn cells_of_column<'a>(rows: &[Row<'a>], column: usize) -> Vec<&'a str> {
    rows.iter()
        .map(|row| row.get(column).copied().unwrap_or_default())
        .collect()
}

fn check_names(names: &[&str]) -> Result<(), Problem> {
    if names.is_empty() {
        return Err(malformed("No user is named."));
    }
    check_length("users in a class list", names.len(), MAX_USERS)?;
    if let Some(invalid) = names.iter().find(|name| !is_user_name(name)) {
        return Err(malformed(format!(
            "\"{invalid:.64}\" is not a user's name."
        )));
    }
    let mut seen = BTreeSet::new();
    for name in names {
        if !seen.insert(name) {
            return Err(Problem::bad_request(
                format!("{name:.64} is named twice."),
                "Name each user once.",
            ));
        }
    }
    Ok(())
}

fn is_user_name(name: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || "._-@$\\".contains(letter);
    !name.is_empty() && !is_one_of(name, &USER_HEADINGS) && name.chars().all(is_allowed)
}

fn is_one_of(cell: &str, headings: &[&str]) -> bool {
    headings
        .iter()
        .any(|heading| cell.eq_ignore_ascii_case(heading))
}

fn malformed(message: impl Into<String>) -> Problem {
    Problem::bad_request(
        message,
        "Give one name on each line, or a table with a column headed user.",
    )
}
