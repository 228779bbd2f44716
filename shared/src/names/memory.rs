//! Memory sizes, such as `24 GB` or `5120 MiB`.

use super::MAX_QUOTED_CHARS;
use crate::Problem;

/// More than any machine has, but small enough to be exact as a JavaScript number.
const MAX_MIB: u64 = 1 << 50;
const BYTES_PER_MIB: u128 = 1 << 20;

/// Parses a memory size into MiB, rounding up. G and GB are decimal, Gi and MiB are binary, and a
/// number without a unit means GB.
pub fn parse_memory(written: &str) -> Result<u64, Problem> {
    match to_mib(&written.trim().to_ascii_lowercase()) {
        Some(mib @ 1..MAX_MIB) => Ok(mib),
        _ => Err(Problem::bad_request(
            format!("\"{written:.MAX_QUOTED_CHARS$}\" is not a memory size."),
            "Write it like 24 GB, 20 GiB or 5120 MiB.",
        )),
    }
}

/// Like [`parse_memory`], but also accepts 0.
pub fn parse_quota(written: &str) -> Result<u64, Problem> {
    if written.trim() == "0" {
        Ok(0)
    } else {
        parse_memory(written)
    }
}

fn to_mib(text: &str) -> Option<u64> {
    let unit_start = text
        .find(|letter: char| !letter.is_ascii_digit() && letter != '.')
        .unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    let bytes_per_unit: u128 = match unit.trim() {
        "" | "g" | "gb" => 1_000_000_000,
        "gi" | "gib" => 1 << 30,
        "m" | "mb" => 1_000_000,
        "mi" | "mib" => BYTES_PER_MIB,
        _ => return None,
    };
    // Integer arithmetic keeps the result exact: 9.75 is treated as 975 / 100.
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let numerator: u128 = format!("{whole}{decimals}").parse().ok()?;
    let denominator = 10_u128.checked_pow(decimals.len() as u32)?;
    let bytes = numerator.checked_mul(bytes_per_unit)?.div_ceil(denominator);
    u64::try_from(bytes.div_ceil(BYTES_PER_MIB)).ok()
}
