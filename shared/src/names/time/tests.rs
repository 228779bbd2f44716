use jiff::tz::TimeZone;

use super::Direction::{Future, Past};
use super::*;

/// Monday, 9 March 2026, 10:00 in Central Europe.
fn monday() -> ZonedDateTime {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let now: Timestamp = "2026-03-09T09:00Z".parse().unwrap();
    now.to_zoned_datetime(zone)
}

fn utc_ms(time: &str) -> u64 {
    unix_ms(format!("{time}Z").parse().unwrap())
}

#[track_caller]
fn assert_reads(direction: Direction, cases: &[(&str, &str)]) {
    for (written, utc) in cases {
        let read = parse(written, &monday(), direction).map(ParsedTime::start_ms);
        assert_eq!(read, Ok(utc_ms(utc)), "{written}");
    }
}

#[test]
fn a_complete_time_means_the_same_in_both_directions() {
    for direction in [Past, Future] {
        let cases = [
            ("2026-03-06", "2026-03-05T23:00"),
            ("2026-03-06 14:05", "2026-03-06T13:05"),
            ("2026-03-06T14:05", "2026-03-06T13:05"),
            ("2026-03-06 9:05", "2026-03-06T08:05"),
            ("6 March 2026, 2:05 PM", "2026-03-06T13:05"),
            ("Mar 6, 2026", "2026-03-05T23:00"),
            ("5pm", "2026-03-09T16:00"),
            ("12:00:00", "2026-03-09T11:00"),
            ("17:00 UTC", "2026-03-09T17:00"),
            ("tomorrow 9:00", "2026-03-10T08:00"),
            ("tomorrow 12am", "2026-03-09T23:00"),
            ("9:30am tomorrow", "2026-03-10T08:30"),
            ("Yesterday at noon", "2026-03-08T11:00"),
            ("last monday", "2026-03-01T23:00"),
            ("next fri 5 pm", "2026-03-13T16:00"),
            ("in 2 hours", "2026-03-09T11:00"),
            ("now", "2026-03-09T09:00"),
        ];
        assert_reads(direction, &cases);
    }
}

#[test]
fn every_form_that_migdeck_prints_is_read_back() {
    let cases = [
        ("2026-03-09 14:05:31 CET", "2026-03-09T13:05:31"),
        ("2026-03-09 14:05:31 UTC", "2026-03-09T14:05:31"),
        ("2026-03-09 14:05:31 +04", "2026-03-09T10:05:31"),
        ("2026-03-09 14:05:31 -0330", "2026-03-09T17:35:31"),
        ("2026-10-25 02:30:00 CEST", "2026-10-25T00:30"),
        ("2026-10-25 02:30:00 CET", "2026-10-25T01:30"),
        ("2026-03-09T13:05:31.250Z", "2026-03-09T13:05:31.250"),
        ("2026-03-09T13:05Z", "2026-03-09T13:05"),
        ("2 h 14 min", "2026-03-09T11:14"),
        ("3 days", "2026-03-12T09:00"),
    ];
    assert_reads(Future, &cases);
}

#[test]
fn a_weekday_a_length_and_a_time_of_day_follow_the_direction() {
    let past = [
        ("Friday", "2026-03-05T23:00"),
        ("monday", "2026-03-08T23:00"),
        ("2 days ago", "2026-03-07T09:00"),
        ("90m", "2026-03-09T07:30"),
        ("9:00", "2026-03-09T08:00"),
    ];
    assert_reads(Past, &past);
    let future = [
        ("friday", "2026-03-12T23:00"),
        ("monday", "2026-03-15T23:00"),
        ("30d", "2026-04-08T08:00"),
        ("9:00", "2026-03-10T08:00"),
    ];
    assert_reads(Future, &future);
}

#[test]
fn a_day_ends_at_the_next_midnight_even_if_the_clocks_change() {
    let day = ParsedTime::Day {
        start_ms: utc_ms("2026-03-28T23:00"),
        end_ms: utc_ms("2026-03-29T22:00"),
    };
    assert_eq!(parse("2026-03-29", &monday(), Past), Ok(day));
}

#[test]
fn an_ambiguous_or_malformed_time_is_refused_with_its_cause() {
    for (written, cause) in [
        ("03/06/2026", "is not a time"),
        ("30", "is not a time"),
        ("", "is not a time"),
        ("2026-02-30", "is not a time"),
        ("26-03-09", "is not a time"),
        ("13pm", "is not a time"),
        ("2026-03-09 14:05 PST", "is not a time"),
        ("9999 years", "is not a time"),
        ("1M", "minutes or months"),
        ("36:00:00", "not a time of day"),
        ("2h ago", "in the past"),
    ] {
        let problem = parse(written, &monday(), Future).unwrap_err();
        assert!(problem.message.contains(cause), "{written}: {problem}");
    }
}

#[test]
fn a_lease_keeps_its_length_and_never_ends_in_the_past() {
    let term = |written| parse_term(written, &monday());
    assert_eq!(term("2h"), Ok(Term::ForMs(7_200_000)));
    assert_eq!(
        term("12:00:00"),
        Ok(Term::UntilMs(utc_ms("2026-03-09T11:00")))
    );
    for written in ["2h ago", "-2h", "yesterday", "today 9:00", "2020-01-01"] {
        let problem = term(written).unwrap_err();
        assert!(problem.message.contains("in the past"), "{problem}");
    }
}
