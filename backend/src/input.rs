//! Reading the files that people write.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use migdeck_shared::Problem;

pub const MAX_BYTES: u64 = 1024 * 1024;

/// The text of a file, or of standard input for `-`, in UTF-8 or in the UTF-16 that Windows tools write.
pub fn read_text(path: &Path) -> Result<String, Problem> {
    let wrong = |what: String, remedy: &str| {
        Problem::bad_request(format!("{} {what}.", name(path)), remedy)
    };
    let source: io::Result<Box<dyn Read>> = if path == Path::new("-") {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|cause| {
        wrong(
            format!("can't be read: {cause}"),
            "Check the path and its permissions.",
        )
    })?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(wrong(
            "is larger than 1 MiB".into(),
            "Check that it is the right file, or cut it down to the part that is needed.",
        ));
    }
    Ok(migdeck_shared::text::decoded(&bytes))
}

/// What messages call the file.
pub fn name(path: &Path) -> String {
    if path == Path::new("-") {
        "Standard input".into()
    } else {
        path.display().to_string()
    }
}

/// "Did you mean …? ", if anything is close.
pub fn suggestion<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> String {
    let nearest = known
        .map(|name| {
            (
                strsim::levenshtein(&written.to_lowercase(), &name.to_lowercase()),
                name,
            )
        })
        .min();
    nearest
        .filter(|(distance, _)| *distance <= 3)
        .map(|(_, name)| format!("Did you mean {name}? "))
        .unwrap_or_default()
}
