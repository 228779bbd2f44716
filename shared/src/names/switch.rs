//! A schedule's switch as people type it, such as `mon-fri 8am = day`.

use super::time::time_of_day;
use crate::Problem;
use crate::capacity::{Switch, Weekday};

const DAY_NAMES: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
const MIN_DAY_CHARS: usize = 3;
const FILLER_WORDS: [&str; 5] = ["at", "from", "on", "every", "and"];

/// Parses `DAYS TIME = PRESET`. Without days, the switch is daily.
pub fn parse_switch(written: &str) -> Result<Switch, Problem> {
    let invalid = |cause: &str| {
        Problem::bad_request(
            format!("The switch \"{written:.100}\" {cause}."),
            "Write it like \"weekdays 08:00 = day\", \"mon-thu,sat 6pm = night\" or \
             \"daily 20:00 = night\".",
        )
    };
    let (when, preset) = written.split_once('=').unwrap_or((written, ""));
    if preset.trim().is_empty() {
        return Err(invalid("names no preset"));
    }
    let when = when
        .to_lowercase()
        .replace('–', "-")
        .replace(" to ", "-")
        .replace(" - ", "-")
        .replace(',', " ");
    let mut days = Vec::new();
    let mut other_words = Vec::new();
    for word in when.split_whitespace() {
        match parse_days(word) {
            Some(named) => days.extend(named),
            None if FILLER_WORDS.contains(&word) => {}
            None => other_words.push(word),
        }
    }
    let time = time_of_day(&other_words.join(" ")).filter(|time| time.second() == 0);
    let Some(time) = time else {
        return Err(invalid("does not start with days and one time of day"));
    };
    if days.is_empty() {
        days.extend(Weekday::ALL);
    }
    days.sort();
    days.dedup();
    Ok(Switch {
        days,
        hour: time.hour().unsigned_abs(),
        minute: time.minute().unsigned_abs(),
        preset: preset.trim().to_owned(),
    })
}

/// One day, a range such as `fri-mon`, or a word for several days.
fn parse_days(word: &str) -> Option<Vec<Weekday>> {
    let range = match word {
        "daily" | "day" | "everyday" => "mon-sun",
        "weekdays" | "weekday" => "mon-fri",
        "weekends" | "weekend" => "sat-sun",
        _ => word,
    };
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let first = day_number(first)?;
    let count = (day_number(last)? + 7 - first) % 7 + 1;
    let days = Weekday::ALL.into_iter().cycle();
    Some(days.skip(first).take(count).collect())
}

/// Monday is 0. It reads "tue", "tues", "tuesday" and "tuesdays".
fn day_number(word: &str) -> Option<usize> {
    let start = word.strip_suffix('s').unwrap_or(word);
    DAY_NAMES
        .iter()
        .position(|name| start.len() >= MIN_DAY_CHARS && name.starts_with(start))
}
