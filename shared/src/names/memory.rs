//! Memory sizes, such as `24 GB` or `5120 MiB`.

use super::{MAX_QUOTED_CHARS, Name};
use crate::Problem;
use crate::capacity::Size;

/// More than any machine has, but small enough to be exact as a JavaScript number.
const MAX_MIB: u64 = 1 << 50;
const BYTES_PER_MIB: u128 = 1 << 20;

/// A number without a unit means GB up to this size. No GPU has more, so a larger number was
/// probably meant as MB.
const MAX_DEVICE_GB_WITHOUT_UNIT: f64 = 400.0;
/// The same for a quota, which may cover all the GPUs of a node.
const MAX_QUOTA_GB_WITHOUT_UNIT: f64 = 4000.0;

/// Parses a memory size into MiB, rounding up. G and GB are decimal, and Gi and GiB are binary. A
/// number without a unit means GB, and is refused if no GPU is that large.
pub fn parse_memory(written: &str) -> Result<u64, Problem> {
    match parse(written, MAX_DEVICE_GB_WITHOUT_UNIT)? {
        0 => Err(not_a_size(written)),
        mib => Ok(mib),
    }
}

/// Like [`parse_memory`], but also accepts 0, and a number of GB that takes a whole node.
pub fn parse_quota(written: &str) -> Result<u64, Problem> {
    parse(written, MAX_QUOTA_GB_WITHOUT_UNIT)
}

/// Parses a field that takes a memory size or a profile name. A number is a memory size here, and
/// never a profile id.
pub fn parse_size(written: &str) -> Result<Size, Problem> {
    let is_meant_as_profile = written.to_ascii_lowercase().contains("g.");
    if is_meant_as_profile {
        Name::parse(written)?;
        return Ok(Size::Profile(written.trim().to_owned()));
    }
    parse_memory(written).map(Size::MemoryMib)
}

fn parse(written: &str, max_without_unit: f64) -> Result<u64, Problem> {
    let text = written.trim().to_ascii_lowercase();
    let Some(mib @ 0..MAX_MIB) = to_mib(&text) else {
        return Err(not_a_size(written));
    };
    if text.parse().is_ok_and(|gb: f64| gb > max_without_unit) {
        return Err(Problem::bad_request(
            format!("The memory size {text} needs a unit."),
            format!("Write {text}MB, {text}MiB or {text}GB."),
        ));
    }
    Ok(mib)
}

fn not_a_size(written: &str) -> Problem {
    Problem::bad_request(
        format!("\"{written:.MAX_QUOTED_CHARS$}\" is not a memory size."),
        "Write it like 24 GB, 20 GiB or 5120 MiB.",
    )
}

fn to_mib(text: &str) -> Option<u64> {
    let unit_start = text
        .find(|letter: char| !letter.is_ascii_digit() && letter != '.')
        .unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    let bytes_per_unit: u128 = match unit.trim() {
        "t" | "tb" => 1_000_000_000_000,
        "ti" | "tib" => 1 << 40,
        "" | "g" | "gb" => 1_000_000_000,
        "gi" | "gib" => 1 << 30,
        "m" | "mb" => 1_000_000,
        "mi" | "mib" => BYTES_PER_MIB,
        "k" | "kb" => 1000,
        "ki" | "kib" => 1 << 10,
        _ => return None,
    };
    // Integer arithmetic keeps the result exact: 9.75 is treated as 975 / 100.
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let numerator: u128 = format!("{whole}{decimals}").parse().ok()?;
    let denominator = 10_u128.checked_pow(decimals.len() as u32)?;
    let bytes = numerator.checked_mul(bytes_per_unit)?.div_ceil(denominator);
    u64::try_from(bytes.div_ceil(BYTES_PER_MIB)).ok()
}
