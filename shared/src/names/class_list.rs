//! Class lists: the users for whom a teacher requests leases.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::Problem;
use crate::limits::{MAX_USERS, check_length};

/// What spreadsheets put between cells. It depends on the language and on the chosen format.
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// Headings that mark the column of user names in a table, without their spaces.
const USER_HEADINGS: [&str; 7] = [
    "user",
    "users",
    "username",
    "usernames",
    "login",
    "loginid",
    "loginname",
];
/// Headings that are accepted only above a single column.
const LIST_HEADINGS: [&str; 4] = ["name", "names", "student", "account"];
const GENERAL_REMEDY: &str =
    "Give one user name on each line, or a table with a column headed user.";

struct Row {
    line: usize,
    cells: Vec<String>,
}

impl Row {
    fn filled_cells(&self) -> impl Iterator<Item = &String> {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }

    /// The number of cells, without the empty ones at the end.
    fn width(&self) -> usize {
        let last = self.cells.iter().rposition(|cell| !cell.is_empty());
        last.map_or(0, |last| last + 1)
    }

    /// `#` alone in its cell is the heading of a column of row numbers.
    fn is_comment(&self) -> bool {
        match &self.cells[..] {
            [first, _, ..] if first == "#" => false,
            [first, ..] => first.starts_with('#'),
            [] => false,
        }
    }
}

struct User {
    line: usize,
    name: String,
}

/// Parses the user names of a class list, of which there may be at most [`MAX_USERS`].
///
/// The names are separated by commas, or are one on each line, or are in the column of a CSV table
/// that is headed `user`, `username` or `login`. A table without such a heading is refused.
pub fn parse_class_list(written: &str) -> Result<Vec<String>, Problem> {
    let text = written
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let users = find_users(&text)?;
    check_users(&users)?;
    Ok(users.into_iter().map(|user| user.name).collect())
}

/// The right delimiter is the one that makes the heading of the user names a cell of its own.
fn find_users(text: &str) -> Result<Vec<User>, Problem> {
    for delimiter in DELIMITERS {
        let rows = read_rows(text, delimiter)?;
        for (position, row) in rows.iter().enumerate() {
            if let Some(column) = row.cells.iter().position(|cell| is_user_heading(cell)) {
                check_title(&rows[..position], row)?;
                check_last_quote(text, &rows)?;
                return users_in_column(row, column, &rows[position + 1..]);
            }
        }
    }
    users_without_heading(&read_rows(&text.replace([';', '\t'], ","), b',')?)
}

/// The rows that are neither empty nor comments.
fn read_rows(text: &str, delimiter: u8) -> Result<Vec<Row>, Problem> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record.map_err(Problem::internal)?;
        let cells = record
            .iter()
            .map(|cell| cell.trim().trim_matches(['"', '\'']).trim().to_owned());
        let row = Row {
            line: record.position().map_or(1, |start| line_at(text, start)),
            cells: cells.collect(),
        };
        if row.width() > 0 && !row.is_comment() {
            rows.push(row);
        }
    }
    Ok(rows)
}

/// The reader's position of a record is before the blank lines that it skipped.
fn line_at(text: &str, position: &csv::Position) -> usize {
    let rest = text.bytes().skip(position.byte() as usize);
    position.line() as usize + rest.take_while(|&byte| byte == b'\n').count()
}

/// Lines above the heading are a title. Above a single column, one that looks like a user name may
/// be a user, who must not be skipped silently.
fn check_title(title: &[Row], heading: &Row) -> Result<(), Problem> {
    let is_single_column = heading.filled_cells().count() == 1;
    let mut title_cells = title.iter().flat_map(Row::filled_cells);
    match title_cells.find(|cell| is_user_name(cell)) {
        Some(cell) if is_single_column => Err(error_at(
            heading.line,
            format_args!("this heading comes after \"{cell:.64}\", which looks like a user name"),
            "Put the heading on the first line, or remove it.",
        )),
        _ => Ok(()),
    }
}

/// A quote that is never closed makes one cell of all the lines after it.
fn check_last_quote(text: &str, rows: &[Row]) -> Result<(), Problem> {
    if let Some(row) = rows.last()
        && row.cells.last().is_some_and(|cell| cell.contains('\n'))
        && !text.trim_end().ends_with('"')
    {
        let remedy = "Add the closing quotation mark.";
        return Err(error_at(row.line, "a quotation mark is not closed", remedy));
    }
    Ok(())
}

fn users_in_column(heading: &Row, column: usize, body: &[Row]) -> Result<Vec<User>, Problem> {
    let mut users = Vec::new();
    for row in body {
        check_columns(row, heading, column)?;
        users.push(User {
            line: row.line,
            name: row.cells[column].clone(),
        });
    }
    Ok(users)
}

/// A missing or an extra cell can shift another column into that of the user names.
fn check_columns(row: &Row, heading: &Row, column: usize) -> Result<(), Problem> {
    let expected = heading.width();
    let is_shifted = match column {
        0 => false,
        last if last + 1 == expected => row.width() > expected,
        _ => row.cells.len() > heading.cells.len(),
    };
    let remedy = if row.cells.len() < expected {
        "Give the row a cell for each column, even if the cell is empty."
    } else if is_shifted {
        "Put quotation marks around a cell that contains a comma, as in \"Lopez, Ana\"."
    } else {
        return Ok(());
    };
    let cells = crate::text::count(row.cells.len(), "cell");
    let line = heading.line;
    Err(error_at(
        row.line,
        format_args!("this row has {cells}, but the heading on line {line} has {expected}"),
        remedy,
    ))
}

/// The cells of a single row, or else of a single column.
fn users_without_heading(rows: &[Row]) -> Result<Vec<User>, Problem> {
    let is_table = |row: &&Row| rows.len() > 1 && row.filled_cells().count() > 1;
    if let Some(row) = rows.iter().find(is_table) {
        return Err(error_at(
            row.line,
            "this row has several columns, but no column is headed user, username or login",
            GENERAL_REMEDY,
        ));
    }
    let is_heading = |cell: &String| LIST_HEADINGS.contains(&cell.to_lowercase().as_str());
    let body = match rows {
        [first, body @ ..] if !body.is_empty() && first.filled_cells().any(is_heading) => body,
        _ => rows,
    };
    let mut users = Vec::new();
    for row in body {
        users.extend(row.filled_cells().map(|name| User {
            line: row.line,
            name: name.clone(),
        }));
    }
    Ok(users)
}

fn check_users(users: &[User]) -> Result<(), Problem> {
    if users.is_empty() {
        return Err(Problem::bad_request(
            "The list has no user names.",
            GENERAL_REMEDY,
        ));
    }
    check_length("users in a class list", users.len(), MAX_USERS)?;
    let mut seen = BTreeMap::new();
    for User { line, name } in users {
        if name.is_empty() {
            let remedy = "Fill it in, or remove the row.";
            return Err(error_at(*line, "the user name is missing", remedy));
        }
        if !is_user_name(name) {
            let cause = format!("\"{name:.64}\" is not a user name");
            return Err(error_at(*line, cause, GENERAL_REMEDY));
        }
        if let Some(first_line) = seen.insert(name, line) {
            let cause = format!("{name:.64} is named twice, first on line {first_line}");
            return Err(error_at(*line, cause, "Name each user once."));
        }
    }
    Ok(())
}

fn is_user_name(name: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || "._-@$\\".contains(letter);
    !is_user_heading(name) && name.chars().all(is_allowed)
}

fn is_user_heading(cell: &str) -> bool {
    let heading = cell.to_lowercase().replace([' ', '\u{a0}', '_', '-'], "");
    USER_HEADINGS.contains(&heading.as_str())
}

fn error_at(line: usize, cause: impl Display, remedy: &str) -> Problem {
    Problem::bad_request(format!("Line {line}: {cause}."), remedy)
}
