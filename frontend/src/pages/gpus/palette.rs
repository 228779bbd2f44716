//! The palette: the profiles of one GPU model, to drag, click or pick up with the keyboard.

use leptos::ev::{MouseEvent, SubmitEvent};
use leptos::prelude::*;
use migdeck_shared::draft::DraggedInstance;
use migdeck_shared::{Board, Gpu, GpuId, Profile, names, text};

use crate::state::{AppState, Explanation, ids, use_app};

/// The width of the bar of a profile that takes the whole GPU.
const FULL_BAR_PX: u32 = 48;

/// A GPU model that has MIG profiles.
#[derive(Clone, PartialEq)]
struct Model {
    /// The first GPU of this model.
    gpu: GpuId,
    board: Board,
}

fn distinct_models(gpus: &[Gpu]) -> Vec<Model> {
    let mut models: Vec<Model> = Vec::new();
    for gpu in gpus {
        if let Some(board) = &gpu.board
            && models.iter().all(|model| model.gpu.name != gpu.id.name)
        {
            models.push(Model {
                gpu: gpu.id.clone(),
                board: board.clone(),
            });
        }
    }
    models
}

#[component]
pub fn Palette() -> impl IntoView {
    let AppState { live, editor, .. } = use_app();
    let models = Memo::new(move |_| distinct_models(&live.gpus.read()));
    let shown = Memo::new(move |_| {
        let models = models.read();
        let name = editor.palette_model.get();
        let chosen = models
            .iter()
            .find(|model| name.as_ref() == Some(&model.gpu.name));
        chosen.or(models.first()).cloned()
    });
    let buttons = move || {
        let board = shown.get()?.board;
        Some(
            board
                .profiles
                .iter()
                .map(|profile| profile_button(&board, profile))
                .collect_view(),
        )
    };
    view! {
        <div
            class="sticky top-0 z-20 -my-1 flex items-center gap-2 overflow-x-auto bg-page px-0.5 py-1 lg:top-11 lg:flex-wrap"
            role="group"
            aria-label="Profiles"
        >
            <ModelChooser models shown />
            {buttons}
            <Show when=move || shown.read().is_some()>
                <PickBySize shown />
            </Show>
        </div>
    }
}

#[component]
fn ModelChooser(models: Memo<Vec<Model>>, shown: Memo<Option<Model>>) -> impl IntoView {
    let editor = use_app().editor;
    let choose = move |event| editor.palette_model.set(Some(event_target_value(&event)));
    let option = move |model: &Model| {
        let name = model.gpu.name.clone();
        let is_shown = move || shown.get().is_some_and(|shown| shown.gpu.name == name);
        view! {
            <option value=model.gpu.name.clone() prop:selected=is_shown>
                {model.gpu.model().to_owned()}
            </option>
        }
    };
    move || {
        match models.read().as_slice() {
        [] => view! { <p class="text-dim">"No GPU here offers MIG profiles."</p> }.into_any(),
        [_] => view! { <p class="w-46 shrink-0 text-dim max-md:hidden">"Drag a profile onto a GPU"</p> }.into_any(),
        several => view! {
            <select
                class="field h-7.5 w-32 shrink-0 truncate border-line py-0 md:w-46"
                aria-label="GPU model"
                on:change=choose
            >
                {several.iter().map(option).collect_view()}
            </select>
        }
        .into_any(),
    }
    }
}

fn profile_button(board: &Board, profile: &Profile) -> impl IntoView + use<> {
    let AppState { editor, drag, .. } = use_app();
    let item = StoredValue::new(DraggedInstance::from_palette(&profile.name));
    let is_picked_up = move || drag.item.get() == Some(item.get_value());
    let on_click = move |event: MouseEvent| {
        if drag.is_end_of_drag(&event) {
            return;
        }
        let is_from_keyboard = event.detail() == 0;
        if untrack(is_picked_up) {
            drag.cancel();
        } else if is_from_keyboard {
            drag.pick_up_by_key(item.get_value());
        } else {
            drag.pick_up(item.get_value());
        }
    };
    let width_px = FULL_BAR_PX * u32::from(profile.size) / u32::from(board.width);
    view! {
        <button
            type="button"
            id=ids::profile(&profile.name)
            class="tag flex h-7.5 cursor-grab touch-pan-x items-center gap-2 select-none aria-pressed:border-new aria-pressed:bg-new-fill"
            title=describe(profile)
            aria-pressed=move || is_picked_up().to_string()
            on:pointerdown=move |event| drag.on_pointer_down(&event, item.get_value())
            on:click=on_click
            on:touchmove=move |event| drag.on_touch_move(&event)
        >
            <b class="font-mono text-xs">{profile.name.clone()}</b>
            // Beside the inspector the bars would make the palette wrap, and move the grids.
            <span
                class:hidden=move || editor.selection.read().is_some()
                class="h-1.5 rounded-full bg-edge"
                style:width=format!("{width_px}px")
            />
            <span class="sr-only">{describe(profile)}</span>
        </button>
    }
}

fn describe(profile: &Profile) -> String {
    let variant = match profile.name.split_once("gb") {
        Some((_, "+me")) => Some("media"),
        Some((_, "+me.all")) => Some("all media"),
        Some((_, "-me")) => Some("no media"),
        Some((_, "+gfx")) => Some("graphics"),
        _ => None,
    };
    text::join_with_dots([
        Some(format!("{} GiB", text::gib(profile.memory_mib))),
        Some(format!("{} SMs", profile.sms)),
        variant.map(String::from),
    ])
}

/// Picks up the smallest profile that has the memory which the user types.
#[component]
fn PickBySize(shown: Memo<Option<Model>>) -> impl IntoView {
    let AppState { editor, drag, .. } = use_app();
    let size = RwSignal::new(String::new());
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        let Some(model) = shown.get_untracked() else {
            return;
        };
        match smallest_profile(&model, &size.get_untracked()) {
            Ok(profile) => drag.pick_up_by_key(DraggedInstance::from_palette(&profile.name)),
            Err(error) => editor.show_error(error),
        }
    };
    view! {
        <form class="max-lg:hidden" on:submit=submit>
            <input
                class="field h-7.5 w-32 border-line py-0"
                aria-label="Pick a profile by size"
                placeholder="Size, e.g. 24 GB"
                autocomplete="off"
                required
                bind:value=size
            />
        </form>
    }
}

fn smallest_profile<'a>(model: &'a Model, size: &str) -> Result<&'a Profile, Explanation> {
    let memory_mib = names::parse_memory(size)?;
    model.board.smallest_with_memory(memory_mib).ok_or_else(|| {
        let sizes = model
            .board
            .profiles
            .iter()
            .map(|profile| profile.memory_mib);
        Explanation::new(
            format!(
                "No profile of the {} has {}.",
                model.gpu.model(),
                size.trim()
            ),
            format!(
                "Its largest has {} GiB.",
                text::gib(sizes.max().unwrap_or(0))
            ),
        )
    })
}
