//! The notices above a GPU's grid: a failed reading, a cordon, a pending mode, a layout that
//! differs from the last applied one, and Xid errors.

use leptos::prelude::*;
use migdeck_shared::api::{Action, GpuSelector};
use migdeck_shared::draft::Edit;
use migdeck_shared::{Code, Gpu, Layout, Xid, text};

use crate::browser;
use crate::components::{ActionButton, Button, Notice, with_code};
use crate::state::{Explanation, use_app};

#[component]
pub fn GpuNotices(gpu: Memo<Gpu>) -> impl IntoView {
    let recovery = Memo::new(move |_| gpu.read().recovery_notice());
    let xids = move || {
        let gpu = gpu.read();
        gpu.xids
            .iter()
            .map(|xid| xid_line(&gpu, xid))
            .collect_view()
    };
    view! {
        <div class="grid grid-cols-1 gap-1.5 *:last:mb-2">
            <ReadingProblem gpu />
            <Cordoned gpu />
            {move || recovery.get().map(|message| view! { <Notice message tone="gone" /> })}
            <PendingMode gpu />
            <LayoutDrift gpu />
            {xids}
        </div>
    }
}

#[component]
fn ReadingProblem(gpu: Memo<Gpu>) -> impl IntoView {
    let live = use_app().live;
    let problem = Memo::new(move |_| gpu.read().problem.clone());
    let age = move || {
        let age_ms = live.with_telemetry(&gpu.read().id.uuid, |gpu| Some(gpu.age_ms))?;
        (age_ms >= 1000).then(|| format!("Stale: last read {} ago", text::duration(age_ms)))
    };
    move || {
        let problem = problem.get()?;
        // The node's own notice explains a pause.
        if problem.code == Code::Paused {
            return Some(view! { <p class="text-xs text-doubt">"Paused. " {age}</p> }.into_any());
        }
        Some(
            view! {
                <Notice message=problem tone="gone">
                    <span class="text-xs">{age}</span>
                </Notice>
            }
            .into_any(),
        )
    }
}

#[component]
fn Cordoned(gpu: Memo<Gpu>) -> impl IntoView {
    let notice = Memo::new(move |_| gpu.read().cordon_notice());
    let uncordon = move || Action::Uncordon {
        gpu: GpuSelector::Uuid(gpu.read().id.uuid.to_string()),
    };
    move || {
        let message = notice.get()?;
        Some(view! {
            <Notice message tone="gone">
                <ActionButton action=uncordon>"Uncordon"</ActionButton>
            </Notice>
        })
    }
}

#[component]
fn PendingMode(gpu: Memo<Gpu>) -> impl IntoView {
    let notice = Memo::new(move |_| gpu.read().pending_notice());
    move || {
        let message = notice.get()?;
        Some(view! {
            <Notice message>
                <DraftButton gpu label="Cancel it" make_edit=keep_current_mode />
            </Notice>
        })
    }
}

fn keep_current_mode(gpu: &Gpu, drafted: &Layout) -> Option<Edit> {
    Some(Edit::set_mode(gpu, drafted, gpu.mode()?))
}

/// The GPU's layout is not the one that migdeck last applied.
#[component]
fn LayoutDrift(gpu: Memo<Gpu>) -> impl IntoView {
    let notice = Memo::new(move |_| describe_drift(&gpu.read()));
    let adopt = move || Action::Adopt {
        gpu: GpuSelector::Uuid(gpu.read().id.uuid.to_string()),
        revision: Some(gpu.read().revision.clone()),
    };
    move || {
        let message = notice.get()?;
        Some(view! {
            <Notice message>
                <ActionButton action=adopt>"Adopt"</ActionButton>
                <DraftButton gpu label="Plan a return" make_edit=return_to_wanted />
            </Notice>
        })
    }
}

fn describe_drift(gpu: &Gpu) -> Option<Explanation> {
    // A pending mode has a notice of its own.
    if gpu.pending_notice().is_some() {
        return None;
    }
    let was = format!("It was: `{}`.", gpu.wanted.as_ref()?);
    Some(if gpu.unadopted {
        Explanation::new(
            "This GPU was changed outside migdeck.",
            format!("{was} Until you choose, it isn't restored after a reboot."),
        )
    } else {
        Explanation::new("This GPU is not as it was last applied.", was)
    })
}

fn return_to_wanted(gpu: &Gpu, drafted: &Layout) -> Option<Edit> {
    Some(Edit::back_to(gpu, drafted, gpu.wanted.as_ref()?))
}

/// Adds an edit to the draft.
#[component]
fn DraftButton(
    gpu: Memo<Gpu>,
    label: &'static str,
    /// Makes the edit from the GPU and its drafted layout.
    make_edit: fn(&Gpu, &Layout) -> Option<Edit>,
) -> impl IntoView {
    let editor = use_app().editor;
    let edit = move || gpu.with(|gpu| make_edit(gpu, &editor.replay.read().layout_of(gpu)));
    let disabled_reason = move || editor.refusal_of(&edit()?);
    let add = move || {
        if let Some(edit) = untrack(edit) {
            editor.add_edit(edit);
        }
    };
    view! {
        <Button class="small shrink-0" disabled_reason on_press=add>
            {label}
        </Button>
    }
}

fn xid_line(gpu: &Gpu, xid: &Xid) -> impl IntoView + use<> {
    let advice = gpu
        .advice_for(xid)
        .map(|advice| with_code(&format!(" · {advice}")));
    view! {
        <p class="text-xs text-gone">
            {format!("! {}", xid.describe(gpu.board.as_ref()))}
            <span class="text-dim">
                {format!(" · {}", browser::local_time(xid.at_ms))}{advice}
            </span>
        </p>
    }
}
