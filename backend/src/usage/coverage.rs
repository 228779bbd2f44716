//! Totals are kept for each minute, hour and UTC day. This finds the fewest that cover a range.

use std::ops::Range;

use super::{DAY_MS, HOUR_MS, MINUTE_MS};

/// How long the totals for each minute are kept.
pub const FINE_RETENTION_MS: u64 = 2 * DAY_MS;
/// The lengths of time that totals are kept for, longest first.
pub const RESOLUTIONS_MS: [u64; 3] = [DAY_MS, HOUR_MS, MINUTE_MS];

/// The totals of one resolution that start in a range.
#[derive(Debug, PartialEq)]
pub struct Piece {
    pub resolution_ms: u64,
    pub starts: Range<u64>,
    /// Set for a total that overlaps an end of the range, if no finer one is kept: the part of its
    /// time that counts.
    pub part: Option<Range<u64>>,
}

/// The resolutions that are still kept for a time.
pub fn resolutions_at(ms: u64, now_ms: u64) -> &'static [u64] {
    if ms.saturating_add(FINE_RETENTION_MS) >= now_ms {
        &RESOLUTIONS_MS
    } else {
        &RESOLUTIONS_MS[..2]
    }
}

/// The pieces that add up to the range.
pub fn pieces(range: Range<u64>, now_ms: u64) -> Vec<Piece> {
    let mut pieces = Vec::new();
    add_pieces(range, 0, now_ms, &mut pieces);
    pieces
}

fn add_pieces(range: Range<u64>, level: usize, now_ms: u64, pieces: &mut Vec<Piece>) {
    if range.is_empty() {
        return;
    }
    let resolution_ms = RESOLUTIONS_MS[level];
    let whole_from = range.start.next_multiple_of(resolution_ms).min(range.end);
    let whole_to = floor(range.end, resolution_ms).max(whole_from);
    if whole_from < whole_to {
        pieces.push(Piece {
            resolution_ms,
            starts: whole_from..whole_to,
            part: None,
        });
    }
    for edge in [range.start..whole_from, whole_to..range.end] {
        if level + 1 < resolutions_at(edge.start, now_ms).len() {
            add_pieces(edge, level + 1, now_ms, pieces);
        } else if !edge.is_empty() {
            let start = floor(edge.start, resolution_ms);
            pieces.push(Piece {
                resolution_ms,
                starts: start..start + 1,
                part: Some(edge),
            });
        }
    }
}

/// Rounds a time down to a multiple of `step_ms`.
pub fn floor(ms: u64, step_ms: u64) -> u64 {
    ms - ms % step_ms
}

/// How long two ranges overlap.
pub fn overlap_ms(left: &Range<u64>, right: &Range<u64>) -> u64 {
    let end = left.end.min(right.end);
    end.saturating_sub(left.start.max(right.start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_of_any_range_cover_it_without_a_hole_or_an_overlap() {
        let now_ms = 100 * DAY_MS;
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let longest = rng.choice([MINUTE_MS, HOUR_MS, 9 * DAY_MS]).unwrap();
            let end = now_ms - rng.u64(..4 * DAY_MS);
            let range = end - rng.u64(..longest)..end;
            let mut times: Vec<Range<u64>> = pieces(range.clone(), now_ms)
                .into_iter()
                .map(|piece| piece.part.unwrap_or(piece.starts))
                .collect();
            times.sort_by_key(|time| time.start);
            let mut covered_until = range.start;
            for time in times {
                assert_eq!(time.start, covered_until, "{range:?}");
                covered_until = time.end;
            }
            assert_eq!(covered_until, range.end);
        }
    }
}
