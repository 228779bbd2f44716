//! Times as people type them. One without an offset is in this machine's time zone.

use jiff::civil::{Date, DateTime, Weekday};
use jiff::{Span, Timestamp, ZonedDateTime};
use migdeck_shared::Problem;
use migdeck_shared::capacity::Term;

/// A moment, or how long ago.
pub fn past(written: &str) -> Result<u64, Problem> {
    parse(written, &ZonedDateTime::now(), -1)
}

/// A moment, or how long from now.
pub fn future(written: &str) -> Result<u64, Problem> {
    parse(written, &ZonedDateTime::now(), 1)
}

/// For a lease. A length counts from when it is granted.
pub fn term(written: &str) -> Result<Term, Problem> {
    let (now, is_length) = (
        ZonedDateTime::now(),
        written.trim().to_lowercase().parse::<Span>().is_ok() && !written.contains(':'),
    );
    parse(written, &now, 1).map(|end| {
        if is_length {
            Term::ForMs(end.saturating_sub(now.timestamp().as_millisecond() as u64))
        } else {
            Term::UntilMs(end)
        }
    })
}

fn parse(written: &str, now: &ZonedDateTime, direction: i32) -> Result<u64, Problem> {
    let (text, zone) = (written.trim(), now.time_zone().clone());
    let word = text.to_lowercase();
    let day = || -> Option<Date> {
        let weekday = Weekday::Monday
            .cycle_forward()
            .take(7)
            .find(|day| format!("{day:?}").to_lowercase() == word);
        match (word.as_str(), weekday) {
            ("today", _) => Some(now.date()),
            ("yesterday", _) => now.date().yesterday().ok(),
            ("tomorrow", _) => now.date().tomorrow().ok(),
            (_, Some(weekday)) if weekday == now.weekday() && direction < 0 => Some(now.date()),
            (_, weekday) => now.date().nth_weekday(direction, weekday?).ok(),
        }
    };
    let today_at = || {
        Some(
            now.date()
                .to_datetime(text.parse().ok().filter(|_| text.contains(':'))?),
        )
    };
    let civil = || {
        text.parse::<DateTime>()
            .ok()
            .or(day().map(Into::into))
            .or_else(today_at)?
            .to_zoned_datetime(zone.clone())
            .ok()
    };
    // 1M could be a month or a minute.
    let span = word
        .parse::<Span>()
        .ok()
        .filter(|_| !text.ends_with('M') || text.starts_with('P'));
    let relative = || {
        now.checked_add(span?.abs().checked_mul(direction.into()).ok()?)
            .ok()
    };
    let found = text
        .parse::<Timestamp>()
        .ok()
        .or_else(|| Some(civil().or_else(relative)?.timestamp()));
    found.map(|time| time.as_millisecond().max(0) as u64).ok_or_else(|| {
        Problem::bad_request(
            format!("\"{written}\" is not a time."),
            "Write it like 2026-03-09, \"2026-03-09 14:05\", 2026-03-09T13:05Z, friday, 90min, 12h, 30d or 6mo.",
        )
    })
}

#[cfg(test)]
mod tests {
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
            ("2026-03-06", -1, "2026-03-05T23:00"),
            ("Friday", -1, "2026-03-05T23:00"),
            ("friday", 1, "2026-03-12T23:00"),
            ("monday", -1, "2026-03-08T23:00"),
            ("2026-03-06 14:05", -1, "2026-03-06T13:05"),
            ("2026-03-06T14:05Z", -1, "2026-03-06T14:05"),
            ("2 days ago", -1, "2026-03-07T09:00"),
            ("90m", -1, "2026-03-09T07:30"),
            ("17:00", 1, "2026-03-09T16:00"),
            ("30d", 1, "2026-04-08T09:00"),
        ] {
            assert_eq!(
                read(written, direction),
                Some(format!("{wanted}:00.000Z")),
                "{written}"
            );
        }
        assert_eq!(
            ["03/06/2026", "30", "", "1M"].map(|written| read(written, -1)),
            [None, None, None, None]
        );
    }
}
