//! Text formatting that the page, the CLI and error messages share. Most functions are documented
//! by an example of their output.

use std::fmt::Display;

use crate::{Board, Instance, Memory, Place, Telemetry};

/// "a, b and c" or "a, b or c".
pub fn list(items: impl IntoIterator<Item = impl Display>, conjunction: &str) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => {
            format!("{} {conjunction} {last}", rest.join(", "))
        }
        _ => items.concat(),
    }
}

/// "a · b · c", of the parts that are present.
pub fn join_with_dots(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

/// "2 × 1g.10gb + 3g.40gb", or `None` if there are no names.
pub fn tally(names: &[&str]) -> Option<String> {
    let mut names = names.to_vec();
    names.sort_unstable();
    let groups: Vec<String> = names
        .chunk_by(|a, b| a == b)
        .map(|group| match group.len() {
            1 => group[0].to_owned(),
            count => format!("{count} × {}", group[0]),
        })
        .collect();
    (!groups.is_empty()).then(|| groups.join(" + "))
}

/// "1 slice", "2 slices".
pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 {
        ""
    } else if noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{number} {noun}{ending}")
}

/// The text with its first letter in upper case.
pub fn capitalised(text: &str) -> String {
    let mut text = text.to_owned();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

/// "GPU 0", "GPUs 0 and 2".
pub fn gpus(indices: impl IntoIterator<Item = u32>) -> String {
    let indices: Vec<u32> = indices.into_iter().collect();
    format!(
        "GPU{} {}",
        if indices.len() == 1 { "" } else { "s" },
        list(&indices, "and")
    )
}

/// "slice 2", "slices 4–7".
pub fn slices(board: Option<&Board>, place: &Place) -> String {
    let profile = board.and_then(|board| board.profile(&place.profile));
    let (Some(board), Some(profile)) = (board, profile) else {
        return format!("slice {}", place.start);
    };
    let first = board.slice_of(place.start);
    let last = board.slice_of(place.start.saturating_add(profile.size - 1));
    if first == last {
        format!("slice {first}")
    } else {
        format!("slices {first}–{last}")
    }
}

/// "3g.40gb at slices 4–7".
pub fn place(board: Option<&Board>, place: &Place) -> String {
    format!("{} at {}", place.profile, slices(board, place))
}

/// "2c + 1c + 1c".
pub fn split(sizes: &[u8]) -> String {
    if sizes.is_empty() {
        return "no compute instance".into();
    }
    sizes
        .iter()
        .map(|size| format!("{size}c"))
        .collect::<Vec<_>>()
        .join(" + ")
}

/// An instance's split as text, or `None` if one compute instance fills it.
pub fn split_of(board: Option<&Board>, instance: &Instance) -> Option<String> {
    let whole = board
        .and_then(|board| board.profile(&instance.place.profile))
        .map(|profile| profile.compute_slices);
    let sizes = instance.split();
    (sizes.len() != 1 || Some(sizes[0]) != whole).then(|| split(&sizes))
}

/// A profile's size in GiB, with two decimals like nvidia-smi, but without trailing zeros.
pub fn gib(mib: u64) -> String {
    format!("{:.2}", mib as f64 / 1024.0)
        .trim_end_matches('0')
        .trim_end_matches('.')
        .to_owned()
}

/// "28.9 GiB", or "512 MiB" below one GiB.
pub fn memory(mib: u64) -> String {
    if mib < 1024 {
        format!("{mib} MiB")
    } else {
        format!("{:.1} GiB", mib as f64 / 1024.0)
    }
}

/// "87 % · 61 °C · 310 W", of the readings that the driver provides.
pub fn sensor_readings(telemetry: Telemetry) -> Option<String> {
    let readings = join_with_dots([
        telemetry
            .utilisation_percent
            .map(|percent| format!("{percent} %")),
        telemetry
            .temperature_c
            .map(|degrees| format!("{degrees} °C")),
        telemetry.power_w.map(|watts| format!("{watts} W")),
    ]);
    (!readings.is_empty()).then_some(readings)
}

/// "31.2 / 39.5 GiB".
pub fn memory_use(memory: Memory) -> String {
    format!(
        "{:.1} / {:.1} GiB",
        memory.used_mib as f64 / 1024.0,
        memory.total_mib as f64 / 1024.0
    )
}

/// "40 s", "12 min", "2 h 14 min", "3 days".
pub fn duration(ms: u64) -> String {
    let minutes = ms / 60_000;
    match (minutes / 60, minutes % 60) {
        (0, 0) => format!("{} s", ms / 1000),
        (0, minutes) => format!("{minutes} min"),
        (hours @ 48.., _) => format!("{} days", hours / 24),
        (hours, 0) => format!("{hours} h"),
        (hours, minutes) => format!("{hours} h {minutes} min"),
    }
}

/// Whether a character would move the cursor, recolour a terminal or reorder the text around it.
pub fn is_unsafe(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes unsafe characters, so that untrusted text can be shown on one line of a terminal, a log
/// or the page.
pub fn escape_unsafe(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unsafe(letter) {
            escaped.extend(letter.escape_default());
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// Decodes a file as UTF-8, or as the UTF-16 that Windows tools write if it has a byte order mark.
///
/// Invalid bytes become U+FFFD. They do no harm in a comment, and anywhere else the file's parser
/// reports an unknown word.
pub fn decoded(bytes: &[u8]) -> String {
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(bytes);
    text.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_as_people_write_them() {
        assert_eq!(
            [gib(9984), gib(20096), gib(40448), gib(143360)],
            ["9.75", "19.62", "39.5", "140"]
        );
        assert_eq!(
            [40_000, 720_000, 8_040_000, 259_200_000].map(duration),
            ["40 s", "12 min", "2 h 14 min", "3 days"]
        );
        assert_eq!(
            [count(1, "process"), count(2, "process"), count(0, "slice")],
            ["1 process", "2 processes", "0 slices"]
        );
        assert_eq!([gpus([3]), gpus([0, 1, 2])], ["GPU 3", "GPUs 0, 1 and 2"]);
    }

    #[test]
    fn a_byte_order_mark_chooses_the_encoding() {
        assert_eq!(decoded(b"\xFF\xFEa\0\xE9\0"), "aé");
        assert_eq!(decoded(b"\xFE\xFF\0a\0\xE9"), "aé");
        assert_eq!(decoded(b"\xEF\xBB\xBFa\xC3\xA9"), "aé");
        assert_eq!(decoded(b"a\xE9"), "a\u{FFFD}");
    }

    #[test]
    fn escapes_and_line_breaks_do_not_reach_a_terminal() {
        assert_eq!(escape_unsafe("a\x1b[2J\nb é"), "a\\u{1b}[2J\\nb é");
    }
}
