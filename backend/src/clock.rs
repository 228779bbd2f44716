//! The time of day, as the API and the store count it.

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub fn now_ms() -> u64 {
    std::time::SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// "2026-03-09T13:05:31.250Z".
pub fn utc(ms: u64) -> String {
    format!("{:.3}", timestamp(ms))
}

/// "2026-03-09 14:05:31 CET", in this machine's time zone.
pub fn local(ms: u64) -> String {
    timestamp(ms)
        .to_zoned_datetime(TimeZone::system())
        .strftime("%Y-%m-%d %H:%M:%S %Z")
        .to_string()
}

fn timestamp(ms: u64) -> Timestamp {
    ms.try_into()
        .ok()
        .and_then(|ms| Timestamp::from_millisecond(ms).ok())
        .unwrap_or(Timestamp::MAX)
}
