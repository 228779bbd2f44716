//! Layout schedules: "this preset on weekdays from 08:00, that one at night".
//!
//! A schedule is a list of switches that repeat every week. Each preset lasts until the next switch.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::api::{Actor, GpuRequest};
use crate::{GpuId, QueuedChangeId};

const DAY_MS: u64 = 24 * 60 * 60 * 1000;
/// Every switch happens within this time, also across a daylight-saving change.
const CYCLE_MS: u64 = 8 * DAY_MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Weekday {
    Monday,
    Tuesday,
    Wednesday,
    Thursday,
    Friday,
    Saturday,
    Sunday,
}

impl Weekday {
    pub const ALL: [Self; 7] = [
        Self::Monday,
        Self::Tuesday,
        Self::Wednesday,
        Self::Thursday,
        Self::Friday,
        Self::Saturday,
        Self::Sunday,
    ];

    pub fn short_name(self) -> &'static str {
        ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"][self as usize]
    }

    fn of(date: Date) -> Self {
        Self::ALL[date.weekday().to_monday_zero_offset() as usize]
    }
}

/// "On these days, at this local time, change to this preset."
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ScheduleSwitch))]
#[serde(deny_unknown_fields)]
pub struct Switch {
    pub days: Vec<Weekday>,
    /// 0 to 23.
    pub hour: u8,
    #[serde(default)]
    pub minute: u8,
    pub preset: String,
}

impl Switch {
    /// "weekdays 08:00", "Tue,Thu 14:30".
    pub fn when(&self) -> String {
        let days = self.days.as_slice();
        let days = if days == Weekday::ALL.as_slice() {
            "daily".to_owned()
        } else if days == &Weekday::ALL[..5] {
            "weekdays".to_owned()
        } else if days == &Weekday::ALL[5..] {
            "weekends".to_owned()
        } else {
            let names: Vec<&str> = days.iter().map(|day| day.short_name()).collect();
            names.join(",")
        };
        format!("{days} {:02}:{:02}", self.hour, self.minute)
    }

    /// A time that daylight saving skips comes an hour later. One that it repeats counts once.
    fn time_on(&self, date: Date, zone: &TimeZone) -> Option<u64> {
        if !self.days.contains(&Weekday::of(date)) {
            return None;
        }
        let hour = i8::try_from(self.hour).ok()?;
        let minute = i8::try_from(self.minute).ok()?;
        let time = Time::new(hour, minute, 0, 0).ok()?;
        let timestamp = zone.to_timestamp(date.to_datetime(time)).ok()?;
        u64::try_from(timestamp.as_millisecond()).ok()
    }
}

/// A schedule as its author gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewSchedule {
    pub name: String,
    pub switches: Vec<Switch>,
    /// An IANA name. By default the daemon's time zone.
    #[serde(default)]
    pub time_zone: Option<String>,
    /// GPU indices. By default all the GPUs that its presets select.
    #[serde(default)]
    pub gpus: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Schedule {
    pub name: String,
    pub actor: Actor,
    pub switches: Vec<Switch>,
    /// An IANA name. The switches keep their local time there.
    pub time_zone: String,
    /// The GPUs that it changes, ordered by index.
    pub gpus: Vec<GpuId>,
    /// What each preset meant when the schedule was set. The switches apply these.
    pub layouts: Vec<ScheduledLayout>,
    /// The time of the latest switch that was acted on.
    #[serde(default)]
    pub last_switch_ms: u64,
    /// The change that this switch queued. It is in `Ledger::queued` for as long as a GPU waits.
    #[serde(default)]
    pub queued_change: Option<QueuedChangeId>,
}

/// A preset's goals for the GPUs of a schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ScheduledLayout {
    pub preset: String,
    /// Each GPU is named by its UUID. A GPU that the preset doesn't select is left as it is.
    pub gpus: Vec<GpuRequest>,
}

/// One time at which a schedule changes to a preset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduledChange {
    pub at_ms: u64,
    pub preset: String,
}

impl Schedule {
    /// The changes within a time, earliest first.
    pub fn changes_during(&self, time: &Range<u64>) -> Vec<ScheduledChange> {
        let Ok(zone) = TimeZone::get(&self.time_zone) else {
            return Vec::new();
        };
        // A switch that daylight saving delays may fall on the day after its own.
        let first = local_date(time.start.saturating_sub(DAY_MS), &zone);
        let Some(last) = local_date(time.end, &zone) else {
            return Vec::new();
        };
        let dates = std::iter::successors(first, |date| date.tomorrow().ok());
        let mut changes: Vec<ScheduledChange> = Vec::new();
        for date in dates.take_while(|date| *date <= last) {
            for switch in &self.switches {
                let at_ms = switch.time_on(date, &zone);
                if let Some(at_ms) = at_ms.filter(|at_ms| time.contains(at_ms)) {
                    // Of two switches that daylight saving makes coincide, the later one counts.
                    changes.retain(|other| other.at_ms != at_ms);
                    let preset = switch.preset.clone();
                    changes.push(ScheduledChange { at_ms, preset });
                }
            }
        }
        changes.sort_by_key(|change| change.at_ms);
        changes
    }

    /// The latest change at or before a time. Its preset is the current one.
    pub fn current(&self, now_ms: u64) -> Option<ScheduledChange> {
        let time = now_ms.saturating_sub(CYCLE_MS)..now_ms + 1;
        self.changes_during(&time).pop()
    }

    /// The first change after a time.
    pub fn next_change(&self, now_ms: u64) -> Option<ScheduledChange> {
        let time = now_ms + 1..now_ms + CYCLE_MS;
        self.changes_during(&time).into_iter().next()
    }
}

fn local_date(ms: u64, zone: &TimeZone) -> Option<Date> {
    let timestamp = Timestamp::from_millisecond(i64::try_from(ms).ok()?).ok()?;
    Some(zone.to_datetime(timestamp).date())
}
