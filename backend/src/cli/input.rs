//! Reading the files that people write.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use migdeck_shared::Problem;

pub const MOST_BYTES: u64 = 1024 * 1024;

/// The text of a file, or of standard input for `-`, in UTF-8 or in the UTF-16 that Windows tools write.
pub fn read_text(path: &Path) -> Result<String, Problem> {
    let wrong = |what: String, remedy: &str| Problem::bad_request(format!("{} {what}.", name(path)), remedy);
    let source: io::Result<Box<dyn Read>> = if path == Path::new("-") {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|cause| wrong(format!("can't be read: {cause}"), "Check the path and its permissions."))?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(wrong(
            "is larger than 1 MiB".into(),
            "Check that it is the right file, or cut it down to the part that is needed.",
        ));
    }
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    // Stray bytes of another encoding do no harm in a comment, and anywhere else they fail as an unknown word.
    Ok(match &bytes[..] {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    })
}

/// What messages call the file.
pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "Standard input".into() } else { path.display().to_string() }
}
