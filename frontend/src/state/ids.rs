//! The ids of the elements that the page moves the focus to.

use migdeck_shared::{GpuUuid, Place};

pub const REVIEW_BUTTON: &str = "review-plan";
pub const HINTS: &str = "hints";
pub const SEARCH: &str = "search";
pub const MAIN: &str = "main";

pub fn gpu(uuid: &GpuUuid) -> String {
    format!("gpu-{uuid}")
}

pub fn tile(uuid: &GpuUuid, place: &Place) -> String {
    format!("tile-{uuid}-{place}")
}

pub fn drop_zone(uuid: &GpuUuid, slice: u8) -> String {
    format!("target-{uuid}-{slice}")
}

pub fn profile(name: &str) -> String {
    format!("profile-{name}")
}
