//! Reads the times in flags, with this machine's clock and time zone.

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use migdeck_shared::Problem;
use migdeck_shared::capacity::Term;
use migdeck_shared::names::time::{self, Direction};

use crate::clock;

/// Reads a moment, or how long ago it was. Returns Unix milliseconds.
pub fn past(written: &str) -> Result<u64, Problem> {
    Ok(time::parse(written, &ZonedDateTime::now(), Direction::Past)?.start_ms())
}

/// Reads `--since` and `--until`.
pub fn past_period(
    since: Option<&str>,
    until: Option<&str>,
) -> Result<(Option<u64>, Option<u64>), Problem> {
    let from_ms = since.map(past).transpose()?;
    let to_ms = until.map(past).transpose()?;
    if let Some(from) = from_ms
        && let Some(to) = to_ms
        && from >= to
    {
        return Err(Problem::bad_request(
            format!(
                "--since ({}) is not before --until ({}).",
                clock::local(from),
                clock::local(to)
            ),
            "A date alone means the start of that day. To include the day, give --until the next one.",
        ));
    }
    Ok((from_ms, to_ms))
}

/// Reads a moment, or how long from now it is. Returns Unix milliseconds.
pub fn future(written: &str) -> Result<u64, Problem> {
    Ok(time::parse(written, &ZonedDateTime::now(), Direction::Future)?.start_ms())
}

/// Reads a moment, or the end of a day, in the future. Returns Unix milliseconds.
pub fn future_end(written: &str) -> Result<u64, Problem> {
    Ok(time::parse(written, &ZonedDateTime::now(), Direction::Future)?.end_ms())
}

/// Reads when a booking ends, as if it were `start_ms` now. So "16:00" is on the booking's own day.
pub fn term_from(written: &str, start_ms: u64) -> Result<Term, Problem> {
    let start = clock::timestamp(start_ms).to_zoned_datetime(TimeZone::system());
    match time::parse(written, &start, Direction::Future)?.start_ms() {
        end_ms if end_ms > start_ms => Ok(Term::UntilMs(end_ms)),
        end_ms => Err(Problem::bad_request(
            format!(
                "--until ({}) is not after --from ({}).",
                clock::local(end_ms),
                clock::local(start_ms)
            ),
            "Give a later end, or a length such as 2h.",
        )),
    }
}

/// Reads when a lease ends.
pub fn term(written: &str) -> Result<Term, Problem> {
    time::parse_term(written, &ZonedDateTime::now())
}
