//! The users of a class, as `--for` gives them.

use std::path::Path;

use migdeck_shared::{Problem, names};

use crate::input;

pub fn read(written: &str) -> Result<Vec<String>, Problem> {
    match written.strip_prefix('@').map(Path::new) {
        None => names::roster(written),
        Some(path) => names::roster(&input::read_text(path)?)
            .map_err(|problem| problem.about(input::name(path))),
    }
}
