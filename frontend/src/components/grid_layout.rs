//! CSS values for charts, and for a grid that has one column for each slice.

use migdeck_shared::{Board, Place};

/// The `grid-template-columns` of a grid with `count` equal columns.
pub fn grid_columns(count: u8) -> String {
    format!("repeat({count}, minmax(0, 1fr))")
}

/// The `grid-column` of a run of slices.
pub fn column_span(first_slice: u8, slice_count: u8) -> String {
    format!("{} / span {slice_count}", first_slice + 1)
}

/// The `grid-column` of an instance.
pub fn columns_of(board: &Board, place: &Place) -> String {
    let slice_count = board
        .profile(&place.profile)
        .map_or(1, |profile| board.slice_of(profile.size));
    column_span(board.slice_of(place.start), slice_count)
}

/// A part from 0 to 1 as a CSS length.
pub fn percent(part: f64) -> String {
    format!("{:.3}%", 100.0 * part)
}
