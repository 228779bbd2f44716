//! The changes, Xid errors and cordons of a GPU, as links to their audit entries.

use leptos::prelude::*;
use migdeck_shared::api::{GpuTimeline, MarkKind, TimelineMark};
use migdeck_shared::text;

use super::state::TimelineState;
use crate::browser;
use crate::components::{Tone, percent};
use crate::navigation::audit_entry_href;

pub const KINDS: [MarkKind; 5] = [
    MarkKind::Change,
    MarkKind::FailedChange,
    MarkKind::OutsideChange,
    MarkKind::Xid,
    MarkKind::Cordon,
];

pub struct MarkStyle {
    pub name: &'static str,
    pub symbol: &'static str,
    pub tone: Tone,
    /// Each kind has its own height in the row, so that marks at one time don't hide each other.
    top: &'static str,
}

pub fn style_of(kind: MarkKind) -> MarkStyle {
    let style = |name, symbol, tone, top| MarkStyle {
        name,
        symbol,
        tone,
        top,
    };
    match kind {
        MarkKind::Change => style("Change", "✓", "new", "0%"),
        MarkKind::FailedChange => style("Failed change", "!", "gone", "20%"),
        MarkKind::OutsideChange => style("Outside change", "◆", "unknown", "40%"),
        MarkKind::Xid => style("Xid error", "▲", "gone", "60%"),
        MarkKind::Cordon => style("Cordon", "−", "reserved", "80%"),
    }
}

/// The links are keyed, so a refresh leaves the focus on them.
#[component]
pub fn Marks(state: TimelineState, gpu: Memo<GpuTimeline>) -> impl IntoView {
    let visible = Memo::new(move |_| {
        let scale = state.scale.get();
        let mut marks = gpu.read().marks.clone();
        marks.retain(|mark| scale.contains(mark.at_ms));
        marks
    });
    view! {
        <For each=move || visible.get() key=|mark| (mark.entry, mark.kind, mark.has_more) let:mark>
            <Mark state mark />
        </For>
    }
}

#[component]
fn Mark(state: TimelineState, mark: TimelineMark) -> impl IntoView {
    let style = style_of(mark.kind);
    let at_ms = mark.at_ms;
    let description = text::escape_unsafe(&text::join_with_dots([
        Some(format!("{}: {}", style.name, mark.summary)),
        Some(mark.actor),
        Some(browser::local_time(at_ms)),
        mark.has_more
            .then(|| "more follow: zoom in to see them".into()),
    ]));
    view! {
        <a
            class="mark absolute z-1 -ml-2 hover:z-2 hover:scale-125 focus:z-2"
            data-tone=style.tone
            href=audit_entry_href(mark.entry)
            title=description.clone()
            aria-label=description
            style:top=style.top
            style:left=move || percent(state.scale.get().position(at_ms))
        >
            {style.symbol}
        </a>
    }
}
