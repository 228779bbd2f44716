//! What is amiss with a GPU: a stale reading, a cordon, a pending mode, an outside change, Xid errors.

use leptos::prelude::*;
use migdeck_shared::api::{Action, GpuSelector};
use migdeck_shared::draft::{DropRefusal, Edit};
use migdeck_shared::{Code, Gpu, Shape, text};

use crate::browser;
use crate::components::{ActionButton, Button, Notice, with_code};
use crate::state::{Page, page};

#[component]
pub fn Notices(gpu: Memo<Gpu>) -> impl IntoView {
    let Page { live, editor, .. } = page();
    let drafted = move || editor.replay.read().layout_of(&gpu.read());
    let draft_button = move |words: &'static str, edit: Signal<Option<Edit>>| {
        let objection = Signal::derive(move || editor.objection_to(&edit.get()?));
        view! {
            <Button
                class="small shrink-0"
                objection
                on_press=move || _ = edit.get_untracked().map(|edit| editor.edit(edit))
            >
                {words}
            </Button>
        }
    };

    let problem = Memo::new(move |_| gpu.read().problem.clone());
    let age = move || {
        live.reading(&gpu.read().id.uuid, |gpu| {
            (gpu.age_ms >= 1000)
                .then(|| format!("Stale: last read {} ago", text::duration(gpu.age_ms)))
        })
    };
    let trouble = move || match problem.get()? {
        // The node's own notice has said why.
        about if about.code == Code::Paused => {
            Some(view! { <p class="text-xs text-doubt">"Paused. " {age}</p> }.into_any())
        }
        about => Some(
            view! {
                <Notice about tone="gone">
                    <span class="text-xs">{age}</span>
                </Notice>
            }
            .into_any(),
        ),
    };

    let cordon = Memo::new(move |_| gpu.read().cordon_notice());
    let uncordon = Signal::derive(move || Action::Uncordon {
        gpu: GpuSelector::Uuid(gpu.read().id.uuid.to_string()),
    });
    let cordoned = move || {
        let about = cordon.get()?;
        Some(view! {
            <Notice about tone="gone">
                <ActionButton action=uncordon>"Uncordon"</ActionButton>
            </Notice>
        })
    };
    let recovery = Memo::new(move |_| gpu.read().recovery_notice());
    let needs_recovery = move || {
        recovery
            .get()
            .map(|about| view! { <Notice about tone="gone" /> })
    };

    let pending = Memo::new(move |_| gpu.read().pending_notice());
    let cancel =
        Signal::derive(move || gpu.with(|gpu| Some(Edit::set_mode(gpu, &drafted(), gpu.mode()?))));
    let armed = move || {
        pending
            .get()
            .map(|about| view! { <Notice about>{draft_button("Cancel it", cancel)}</Notice> })
    };

    let wanted: Memo<Option<(Shape, bool)>> = Memo::new(move |_| {
        gpu.with(|gpu| {
            Some((
                gpu.wanted.clone().filter(|_| pending.read().is_none())?,
                gpu.unadopted,
            ))
        })
    });
    let back = Signal::derive(move || {
        gpu.with(|gpu| Some(Edit::back_to(gpu, &drafted(), gpu.wanted.as_ref()?)))
    });
    let adopt = Signal::derive(move || {
        gpu.with(|gpu| Action::Adopt {
            gpu: GpuSelector::Uuid(gpu.id.uuid.to_string()),
            revision: Some(gpu.revision.clone()),
        })
    });
    let differs = move || {
        let (wanted, unadopted) = wanted.get()?;
        let (cause, more) = match unadopted {
            true => (
                "This GPU was changed outside migdeck.",
                " Until you choose, it isn't restored after a reboot.",
            ),
            false => ("This GPU is not as it was last applied.", ""),
        };
        let about = DropRefusal {
            cause: cause.into(),
            advice: format!("It was: `{wanted}`.{more}"),
        };
        Some(view! {
            <Notice about>
                <ActionButton action=adopt>"Adopt"</ActionButton>
                {draft_button("Plan a return", back)}
            </Notice>
        })
    };

    let xids = Memo::new(move |_| gpu.read().xids.clone());
    let errors = move || {
        let line = |xid: migdeck_shared::Xid| {
            let gpu = gpu.read();
            view! {
                <p class="text-xs text-gone">
                    {format!("! {}", xid.describe(gpu.board.as_ref()))}
                    <span class="text-dim">
                        {format!(" · {}", browser::local_time(xid.at_ms))}
                        {gpu.advice_for(&xid).map(|advice| with_code(&format!(" · {advice}")))}
                    </span>
                </p>
            }
        };
        xids.get().into_iter().map(line).collect_view()
    };
    view! {
        <div class="grid grid-cols-1 gap-1.5 *:last:mb-2">
            {trouble}{cordoned}{needs_recovery}{armed}{differs}{errors}
        </div>
    }
}
