//! Reads the files that people write, and suggests corrections for their typing mistakes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use migdeck_shared::Problem;

pub const MAX_BYTES: u64 = 1024 * 1024;
/// A known name is suggested if it is at most this many edits away from what was written.
const MAX_EDIT_DISTANCE: usize = 3;

/// Reads a file, or standard input for `-`. It may be in UTF-8, or in UTF-16 as Windows tools
/// write it.
pub fn read_text(path: &Path) -> Result<String, Problem> {
    let bytes = read_at_most(path, MAX_BYTES + 1).map_err(|error| {
        Problem::bad_request(
            format!("{} can't be read: {error}.", name(path)),
            "Check the path and its permissions.",
        )
        .caused_by(error)
    })?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Problem::bad_request(
            format!("{} is larger than 1 MiB.", name(path)),
            "Check that it is the right file, or remove the parts that are not needed.",
        ));
    }
    Ok(migdeck_shared::text::decoded(&bytes))
}

fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if is_stdin(path) {
        io::stdin().take(limit).read_to_end(&mut bytes)?;
    } else {
        File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The file's name for use in a message.
pub fn name(path: &Path) -> String {
    if is_stdin(path) {
        "Standard input".into()
    } else {
        path.display().to_string()
    }
}

/// Returns "Did you mean NAME? " if a known name is close to `written`, and otherwise "".
pub fn suggestion<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> String {
    let written = written.to_lowercase();
    let nearest = known
        .map(|name| (strsim::levenshtein(&written, &name.to_lowercase()), name))
        .min();
    match nearest {
        Some((distance, name)) if distance <= MAX_EDIT_DISTANCE => format!("Did you mean {name}? "),
        _ => String::new(),
    }
}
