//! Times as people type them. A time without an offset is in this machine's time zone.

use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::{Span, Timestamp, ZonedDateTime};
use migdeck_shared::Problem;
use migdeck_shared::capacity::Term;

/// Where "friday" or "2h" lies, seen from now.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Past,
    Future,
}

/// Reads a moment, or how long ago it was. Returns Unix milliseconds.
pub fn past(written: &str) -> Result<u64, Problem> {
    parse(written, &ZonedDateTime::now(), Direction::Past)
}

/// Reads a moment, or how long from now it is. Returns Unix milliseconds.
pub fn future(written: &str) -> Result<u64, Problem> {
    parse(written, &ZonedDateTime::now(), Direction::Future)
}

/// Reads when a lease ends. A length stays a length, because it counts from the grant.
pub fn term(written: &str) -> Result<Term, Problem> {
    let now = ZonedDateTime::now();
    let end_ms = parse(written, &now, Direction::Future)?;
    // jiff also reads 17:00:00 as a length, but here it is a time of day.
    let is_length = parse_length(written.trim()).is_some() && !written.contains(':');
    if is_length {
        let now_ms = unix_ms(now.timestamp());
        Ok(Term::ForMs(end_ms.saturating_sub(now_ms)))
    } else {
        Ok(Term::UntilMs(end_ms))
    }
}

fn parse(written: &str, now: &ZonedDateTime, direction: Direction) -> Result<u64, Problem> {
    let text = written.trim();
    if let Ok(timestamp) = text.parse() {
        return Ok(unix_ms(timestamp));
    }
    match parse_local(text, now, direction).or_else(|| parse_relative(text, now, direction)) {
        Some(time) => Ok(unix_ms(time.timestamp())),
        None => Err(Problem::bad_request(
            format!("\"{written}\" is not a time."),
            "Write it like 2026-03-09, \"2026-03-09 14:05\", 2026-03-09T13:05Z, friday, 90min, \
             12h, 30d or 6mo.",
        )),
    }
}

fn unix_ms(timestamp: Timestamp) -> u64 {
    timestamp.as_millisecond().max(0) as u64
}

/// A date with or without a time, the name of a day, or a time of today.
fn parse_local(text: &str, now: &ZonedDateTime, direction: Direction) -> Option<ZonedDateTime> {
    let local = if let Ok(date_time) = text.parse::<DateTime>() {
        date_time
    } else if text.contains(':') {
        now.date().to_datetime(text.parse::<Time>().ok()?)
    } else {
        parse_day_name(text, now.date(), direction)?.into()
    };
    local.to_zoned_datetime(now.time_zone().clone()).ok()
}

fn parse_day_name(text: &str, today: Date, direction: Direction) -> Option<Date> {
    match text.to_lowercase().as_str() {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        "tomorrow" => today.tomorrow().ok(),
        name => {
            let weekday = parse_weekday(name)?;
            match direction {
                Direction::Past if weekday == today.weekday() => Some(today),
                Direction::Past => today.nth_weekday(-1, weekday).ok(),
                Direction::Future => today.nth_weekday(1, weekday).ok(),
            }
        }
    }
}

fn parse_weekday(name: &str) -> Option<Weekday> {
    let mut week = Weekday::Monday.cycle_forward().take(7);
    week.find(|day| format!("{day:?}").eq_ignore_ascii_case(name))
}

fn parse_relative(text: &str, now: &ZonedDateTime, direction: Direction) -> Option<ZonedDateTime> {
    let length = parse_length(text)?.abs();
    match direction {
        Direction::Past => now.checked_sub(length).ok(),
        Direction::Future => now.checked_add(length).ok(),
    }
}

fn parse_length(text: &str) -> Option<Span> {
    // 1M could be a month or a minute. In ISO 8601, which starts with P, it is unambiguous.
    if text.ends_with('M') && !text.starts_with('P') {
        return None;
    }
    text.to_lowercase().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::Direction::{Future, Past};
    use super::*;

    #[test]
    fn times_are_read_in_the_local_zone_unless_they_have_an_offset() {
        let monday: ZonedDateTime = "2026-03-09T10:00+01:00[+01:00]".parse().unwrap();
        let read = |written, direction| {
            parse(written, &monday, direction)
                .map(crate::clock::utc)
                .ok()
        };
        for (written, direction, wanted) in [
            ("2026-03-06", Past, "2026-03-05T23:00"),
            ("Friday", Past, "2026-03-05T23:00"),
            ("friday", Future, "2026-03-12T23:00"),
            ("monday", Past, "2026-03-08T23:00"),
            ("2026-03-06 14:05", Past, "2026-03-06T13:05"),
            ("2026-03-06T14:05Z", Past, "2026-03-06T14:05"),
            ("2 days ago", Past, "2026-03-07T09:00"),
            ("90m", Past, "2026-03-09T07:30"),
            ("17:00", Future, "2026-03-09T16:00"),
            ("30d", Future, "2026-04-08T09:00"),
        ] {
            assert_eq!(
                read(written, direction),
                Some(format!("{wanted}:00.000Z")),
                "{written}"
            );
        }
        assert_eq!(
            ["03/06/2026", "30", "", "1M"].map(|written| read(written, Past)),
            [None, None, None, None]
        );
    }
}
