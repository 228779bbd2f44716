//! Read-only pictures of layouts, and the list of what held them.

use leptos::prelude::*;
use migdeck_shared::{Board, GpuPlan, Hold, HoldAt, Instance, Mode, Place, Shape, text};

use super::{Badge, ProfileName, column_span, columns_of, grid_columns};

/// A GPU's layout before and after a change.
#[component]
pub fn BeforeAndAfter(
    plan: GpuPlan,
    /// The layout that the plan wants, or the one that was read back.
    after: Shape,
) -> impl IntoView {
    let before = &plan.before;
    view! {
        <div class="grid grid-cols-1 items-center gap-x-3 gap-y-1.5 sm:grid-cols-[3rem_1fr]">
            {compared_row("Before", &plan, before, &after, Badge::new("gone", "− Destroy"))}
            {compared_row("After", &plan, &after, before, Badge::new("new", "+ Create"))}
        </div>
    }
}

/// Draws `shape`. Its instances that `other` lacks get the badge `changed`.
fn compared_row(
    title: &'static str,
    plan: &GpuPlan,
    shape: &Shape,
    other: &Shape,
    changed: Badge,
) -> impl IntoView + use<> {
    let badge_of = |place: &Place| match other.layout.get(place) {
        Some(_) => Badge::of_instance(&plan.holds, place),
        None => changed.clone(),
    };
    view! {
        <span class="text-xs text-dim" aria-hidden="true">
            {title}
        </span>
        {layout_grid(title, plan.board.as_ref(), shape, &badge_of)}
    }
}

/// Draws one layout. `badge_of` gives each instance its colour and its second line.
pub fn layout_grid(
    title: &str,
    board: Option<&Board>,
    shape: &Shape,
    badge_of: &dyn Fn(&Place) -> Badge,
) -> impl IntoView + use<> {
    let is_mig_on = shape.mig.is_some_and(|mig| mig.current == Mode::On);
    let grid = match board {
        Some(board) if is_mig_on => slice_grid(board, shape, badge_of).into_any(),
        _ => view! { <div class="slot min-h-8">{shape.to_string()}</div> }.into_any(),
    };
    view! {
        <div role="img" aria-label=format!("{title}: {shape}")>
            {grid}
        </div>
    }
}

fn slice_grid(
    board: &Board,
    shape: &Shape,
    badge_of: &dyn Fn(&Place) -> Badge,
) -> impl IntoView + use<> {
    let slots = (0..board.memory_slices()).map(
        |slice| view! { <div class="slot min-h-8" style:grid-column=column_span(slice, 1) /> },
    );
    let tiles = shape
        .layout
        .instances()
        .iter()
        .map(|instance| tile(board, instance, badge_of(&instance.place)));
    view! {
        <div class="slices" style:grid-template-columns=grid_columns(board.memory_slices())>
            {slots.collect_view()}
            {tiles.collect_view()}
        </div>
    }
}

fn tile(board: &Board, instance: &Instance, badge: Badge) -> impl IntoView + use<> {
    let separator = (!badge.text.is_empty()).then_some(" · ");
    let split = text::split_of(Some(board), instance)
        .map(|split| view! { <span class="text-ink">{separator}{split}</span> });
    view! {
        <div
            class="tile z-1 text-xs sm:px-1.5"
            data-tone=badge.tone
            style:grid-column=columns_of(board, &instance.place)
        >
            <ProfileName name=instance.place.profile.clone() />
            <span class="toned state">{badge.text}{split}</span>
        </div>
    }
}

/// What held a GPU at a past time. Processes show the age that they had then.
#[component]
pub fn HoldList(board: Option<Board>, holds: Vec<HoldAt>, at_ms: u64) -> impl IntoView {
    let rows = holds
        .iter()
        .map(|held| hold_row(board.as_ref(), held, at_ms))
        .collect_view();
    view! {
        <p class="caption">"Running at the time"</p>
        {holds.is_empty().then(|| view! { <p class="text-dim">"Nothing."</p> })}
        <ul class="grid gap-1 wrap-anywhere">{rows}</ul>
    }
}

fn hold_row(board: Option<&Board>, held: &HoldAt, at_ms: u64) -> impl IntoView + use<> {
    let device = match &held.place {
        Some(place) => text::place(board, place),
        None => "The whole GPU".into(),
    };
    let facts = match &held.hold {
        Hold::Process(process) => format!(" · {}", process.facts(at_ms).join(" · ")),
        _ => String::new(),
    };
    let state = held.hold.state();
    view! {
        <li>
            <span class="toned" data-tone=state.label()>
                {format!("{} {device}", state.symbol())}
            </span>
            ": "
            {held.hold.title()}
            <span class="text-dim">{facts}</span>
        </li>
    }
}
