//! Reads the times in flags, with this machine's clock and time zone.

use jiff::ZonedDateTime;
use migdeck_shared::Problem;
use migdeck_shared::capacity::Term;
use migdeck_shared::names::time::{self, Direction};

/// Reads a moment, or how long ago it was. Returns Unix milliseconds.
pub fn past(written: &str) -> Result<u64, Problem> {
    Ok(time::parse(written, &ZonedDateTime::now(), Direction::Past)?.start_ms())
}

/// Reads a moment, or how long from now it is. Returns Unix milliseconds.
pub fn future(written: &str) -> Result<u64, Problem> {
    Ok(time::parse(written, &ZonedDateTime::now(), Direction::Future)?.start_ms())
}

/// Reads when a lease ends.
pub fn term(written: &str) -> Result<Term, Problem> {
    time::parse_term(written, &ZonedDateTime::now())
}
