//! The page's state. All of it is owned by the root, so no view can outlive a signal that it reads.

use leptos::prelude::*;

mod drag;
mod editor;

mod connection;
mod input;
mod live;
mod review;

pub use drag::{Hand, Spot, Stop, stops};
pub use editor::{Editor, Selection};

pub use live::{Live, Status};
pub use review::{Review, Stage};

#[derive(Clone, Copy)]
pub struct Page {
    pub live: Live,
    pub editor: Editor,
    pub hand: Hand,
    pub review: Review,
}

impl Page {
    pub fn provide() -> Self {
        let live = Live::new();
        let editor = Editor::new(live);
        let page = Self {
            live,
            editor,
            hand: Hand::new(live, editor),
            review: Review::new(live, editor),
        };
        provide_context(page);
        leptos::task::spawn_local(connection::stay_connected(live));
        input::listen(page);
        page
    }
}

pub fn page() -> Page {
    expect_context()
}

/// The ids of elements that focus is moved to.
pub mod ids {
    use migdeck_shared::{GpuUuid, Place};

    pub const REVIEW: &str = "review-plan";
    pub const HINTS: &str = "hints";
    pub const MAIN: &str = "main";

    pub fn gpu(uuid: &GpuUuid) -> String {
        format!("gpu-{uuid}")
    }

    pub fn tile(uuid: &GpuUuid, place: &Place) -> String {
        format!("tile-{uuid}-{place}")
    }

    pub fn target(uuid: &GpuUuid, slice: u8) -> String {
        format!("target-{uuid}-{slice}")
    }

    pub fn profile(name: &str) -> String {
        format!("profile-{name}")
    }
}
