//! Cuts a report's period into the hours, days, weeks or months of the viewer's time zone.

use std::ops::Range;

use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use migdeck_shared::Problem;
use migdeck_shared::api::UsageInterval;

use super::DAY_MS;

const MAX_HOURLY_MS: u64 = 3 * DAY_MS;
const MAX_DAILY_MS: u64 = 93 * DAY_MS;
const MAX_WEEKLY_MS: u64 = 400 * DAY_MS;

pub fn length_for(period: &Range<u64>) -> UsageInterval {
    let length_ms = period.end - period.start;
    if length_ms <= MAX_HOURLY_MS {
        UsageInterval::Hour
    } else if length_ms <= MAX_DAILY_MS {
        UsageInterval::Day
    } else if length_ms <= MAX_WEEKLY_MS {
        UsageInterval::Week
    } else {
        UsageInterval::Month
    }
}

/// Weeks start on Monday.
pub fn cut(period: &Range<u64>, zone: &TimeZone) -> Result<Vec<Range<u64>>, Problem> {
    let length = length_for(period);
    let mut intervals = Vec::new();
    let mut from_ms = period.start;
    while from_ms < period.end {
        let next_ms = next_start(from_ms, length, zone).map_err(Problem::internal)?;
        intervals.push(from_ms..next_ms.min(period.end));
        from_ms = next_ms;
    }
    Ok(intervals)
}

fn next_start(ms: u64, length: UsageInterval, zone: &TimeZone) -> Result<u64, jiff::Error> {
    let time: ZonedDateTime =
        Timestamp::from_millisecond(ms as i64)?.to_zoned_datetime(zone.clone());
    let next = match length {
        UsageInterval::Hour => {
            let past_the_hour = SignedDuration::new(
                60 * i64::from(time.minute()) + i64::from(time.second()),
                time.subsec_nanosecond(),
            );
            time.checked_add(SignedDuration::from_hours(1) - past_the_hour)?
        }
        UsageInterval::Day => time.tomorrow()?.start_of_day()?,
        UsageInterval::Week => time.nth_weekday(1, Weekday::Monday)?.start_of_day()?,
        UsageInterval::Month => time.last_of_month()?.tomorrow()?.start_of_day()?,
    };
    Ok(next.timestamp().as_millisecond() as u64)
}

#[cfg(test)]
mod tests {
    use super::super::HOUR_MS;
    use super::*;

    fn hours_of_each(from: &str, to: &str, zone: &str) -> Vec<f64> {
        let ms = |text: &str| text.parse::<Timestamp>().unwrap().as_millisecond() as u64;
        let intervals = cut(&(ms(from)..ms(to)), &crate::clock::time_zone(zone).unwrap()).unwrap();
        let length = |time: &Range<u64>| (time.end - time.start) as f64 / HOUR_MS as f64;
        intervals.iter().map(length).collect()
    }

    #[test]
    fn intervals_follow_the_clock_of_the_time_zone() {
        let days = hours_of_each(
            "2026-10-23T12:00+02",
            "2026-10-27T06:00+01",
            "Europe/Berlin",
        );
        assert_eq!(days, [12.0, 24.0, 25.0, 24.0, 6.0]);

        let hours = hours_of_each("2026-10-25T00:00Z", "2026-10-25T02:00Z", "Asia/Calcutta");
        assert_eq!(hours, [0.5, 1.0, 0.5]);

        let repeated_hour =
            hours_of_each("2026-10-24T23:30Z", "2026-10-25T03:00Z", "Europe/Berlin");
        assert_eq!(repeated_hour, [0.5, 1.0, 1.0, 1.0]);

        let weeks = hours_of_each("2026-01-01T00:00Z", "2026-06-01T00:00Z", "UTC");
        assert_eq!(weeks[..2], [4.0 * 24.0, 7.0 * 24.0]);

        let months = hours_of_each("2024-01-31T00:00Z", "2026-06-01T00:00Z", "UTC");
        assert_eq!(months[..2], [24.0, 29.0 * 24.0]);
    }
}
