//! The period and the grouping that the address asks for.
//!
//! `days`, `month`, or `from` and `to` name the period, and `by` the grouping.

use jiff::ToSpan;
use jiff::civil::Date;
use migdeck_shared::api::UsageGrouping;

use crate::navigation::Navigator;
use crate::state::Explanation;
use crate::{api, browser};

pub const PERIOD_PARAMS: [&str; 4] = ["days", "month", "from", "to"];
const DEFAULT_DAYS: u16 = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Period {
    /// This many calendar days, of which today is the last.
    Days(u16),
    /// The month that starts on this date.
    Month(Date),
    Custom,
}

#[derive(Clone, PartialEq)]
pub struct Query {
    pub period: Period,
    pub from_ms: u64,
    /// `None` stands for now.
    pub to_ms: Option<u64>,
    pub by: UsageGrouping,
    /// The values in the address that can't be read, and are left out.
    pub warnings: Vec<Explanation>,
    /// Why there can be no report.
    pub obstacle: Option<Explanation>,
}

impl Query {
    pub fn of_address(navigator: Navigator, now_ms: u64) -> Self {
        let mut reader = ParamReader {
            navigator,
            warnings: navigator
                .invalid_time(&["from", "to"])
                .into_iter()
                .collect(),
        };
        let by = reader.read("by", "user, group, gpu or profile", |text| {
            text.parse().ok()
        });
        let days = reader.read("days", "a number of days", |text| {
            text.parse().ok().filter(|&days: &u16| days > 0)
        });
        let month = reader.read("month", "a month such as 2026-03", |text| {
            format!("{text}-01").parse::<Date>().ok()
        });

        let (from_ms, to_ms) = (navigator.time_param("from"), navigator.time_param("to"));
        let (period, from_ms, to_ms) = if from_ms.is_some() || to_ms.is_some() {
            let default_ms = start_of_days(DEFAULT_DAYS, to_ms.unwrap_or(now_ms).saturating_sub(1));
            (Period::Custom, from_ms.unwrap_or(default_ms), to_ms)
        } else if let Some(month) = month {
            let end = month.saturating_add(1.month());
            (Period::Month(month), start_of(month), Some(start_of(end)))
        } else {
            let days = days.unwrap_or(DEFAULT_DAYS);
            (Period::Days(days), start_of_days(days, now_ms), None)
        };
        Self {
            period,
            from_ms,
            to_ms,
            by: by.unwrap_or_default(),
            warnings: reader.warnings,
            obstacle: obstacle(from_ms, to_ms, now_ms),
        }
    }

    /// The parameters of the report and of its export.
    pub fn params(&self) -> Vec<api::Param> {
        let mut params = api::period_params(self.from_ms, self.to_ms);
        params.push(("by", self.by.name().into()));
        params.extend(browser::known_time_zone().map(|zone| ("time_zone", zone.into())));
        params
    }
}

/// Replaces the period in the address.
pub fn set_period(navigator: Navigator, chosen: &[(&str, &str)]) {
    let cleared = PERIOD_PARAMS.map(|name| (name, ""));
    navigator.set_params(&[&cleared, chosen].concat());
}

struct ParamReader {
    navigator: Navigator,
    warnings: Vec<Explanation>,
}

impl ParamReader {
    fn read<T>(&mut self, name: &str, expected: &str, parse: fn(&str) -> Option<T>) -> Option<T> {
        let text = self.navigator.param(name)?;
        let value = parse(&text);
        if value.is_none() {
            self.warnings.push(Explanation::new(
                format!("\"{text:.40}\" in the address is not {expected}, and is left out."),
                "Choose one above.",
            ));
        }
        value
    }
}

fn start_of(date: Date) -> u64 {
    browser::from_local(date.into())
}

/// The start of `days` calendar days, of which the last one has `last_ms`.
fn start_of_days(days: u16, last_ms: u64) -> u64 {
    let last = browser::to_local(last_ms).date();
    start_of(last.saturating_sub((i32::from(days) - 1).days()))
}

fn obstacle(from_ms: u64, to_ms: Option<u64>, now_ms: u64) -> Option<Explanation> {
    if to_ms.is_some_and(|to_ms| to_ms <= from_ms) {
        let cause = "The period does not end after its start.";
        Some(Explanation::new(
            cause,
            "Choose an earlier start or a later end.",
        ))
    } else if from_ms > now_ms {
        Some(Explanation::new(
            "The period has not begun yet.",
            "Choose an earlier start.",
        ))
    } else {
        None
    }
}
