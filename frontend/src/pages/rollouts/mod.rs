//! Rolling a preset out over a label selector: first what each node would do, then how it goes.

use leptos::prelude::*;
use leptos::task::spawn_local;
use migdeck_shared::RolloutId;
use migdeck_shared::fleet::{Rollout, RolloutNode, RolloutRequest, RolloutState};
use migdeck_shared::text;

use crate::components::{Button, Choice, Field, Section, Sheet, with_code};
use crate::navigation::Tab;
use crate::pages::layouts::{Import, Shelf, ShelfAnswer};
use crate::state::{Page, page};
use crate::{api, browser};

/// Those that matter most come first.
const MAX_ROWS: usize = 50;

#[component]
pub fn Rollouts() -> impl IntoView {
    let Page { live, editor, .. } = page();
    let (presets, all, preview, shelf) = (
        RwSignal::new(Vec::new()),
        RwSignal::new(Vec::<Rollout>::new()),
        RwSignal::new(None::<Rollout>),
        Shelf::new(editor),
    );
    let second = Memo::new(move |_| live.snapshot.read().now_ms / 1000);
    Effect::new(move || {
        live.last_entry.get();
        spawn_local(async move {
            _ = api::fleet_presets().await.map(|found| {
                presets.try_set(Vec::from_iter(
                    found
                        .into_iter()
                        .map(|preset| (preset.name.clone(), preset.name)),
                ))
            })
        });
    });
    Effect::new(move || {
        second.get();
        spawn_local(async move { _ = api::rollouts().await.map(|found| all.try_set(found)) });
    });
    let [preset, selector, at_once, reason] =
        ["", "", "2", ""].map(|first| RwSignal::new(first.to_owned()));
    let chosen = Signal::derive(move || {
        Some(preset.get())
            .filter(|name| !name.is_empty())
            .or_else(|| Some(presets.read().first()?.0.clone()))
            .unwrap_or_default()
    });
    let request = Memo::new(move |_| RolloutRequest {
        preset: chosen.get(),
        selector: selector.get(),
        at_once: at_once.get().parse().unwrap_or(0),
        reason: None,
        dry_run: true,
    });
    let send = move |request: RolloutRequest| {
        spawn_local(async move {
            let answer = api::roll_out(&request).await;
            editor.objection.set(
                answer
                    .map(|rollout| _ = preview.try_set(Some(rollout).filter(|_| request.dry_run)))
                    .err()
                    .map(Into::into),
            );
        });
    };
    // What was reviewed is what begins, so an edit takes the review away.
    let review = move || {
        preview.get().filter(|preview| preview.request == request.get()).map(|preview| {
            let count = |state| preview.nodes.iter().filter(|node| node.state == state).count();
            let (blocked, words) = (count(RolloutState::Failed), format!("Roll {} out to {}", preview.request.preset, text::count(preview.nodes.len(), "node")));
            view! {
                {nodes(&preview)}
                {(blocked > 0)
                    .then(|| {
                        view! {
                            <p class="text-doubt">
                                {format!(
                                    "! {} can't take it now. The rollout stops when it comes to one that is blocked.",
                                    text::count(blocked, "node"),
                                )}
                            </p>
                        }
                    })}
                <div class="grid items-end gap-2.5 sm:grid-cols-[1fr_auto]">
                    <Field
                        label="Reason"
                        value=reason
                        placeholder="For the audit log"
                        may_be_empty=true
                    />
                    <Button
                        class="main"
                        on_press=move || send(RolloutRequest {
                            dry_run: false,
                            reason: Some(reason.get_untracked()),
                            ..request.get_untracked()
                        })
                    >
                        {words}
                    </Button>
                </div>
            }
        })
    };
    let past = move |id: RolloutId| {
        let own = id.clone();
        let rollout =
            Memo::new(move |_| all.read().iter().find(|rollout| rollout.id == own).cloned());
        let stop = Callback::new(move |()| {
            let id = id.clone();
            spawn_local(async move {
                editor
                    .objection
                    .set(api::stop_rollout(&id).await.err().map(Into::into))
            });
        });
        let heading = move || {
            rollout.get().map(|it| {
                let done = it
                    .nodes
                    .iter()
                    .filter(|node| node.state == RolloutState::Done)
                    .count();
                view! {
                    <b>{text::plain(&it.request.preset)}</b>
                    {pill(it.state, false)}
                    <span class="grow text-dim">
                        {format!(
                            "{done} of {} · {} · {}",
                            text::count(it.nodes.len(), "node"),
                            text::plain(&it.by),
                            browser::local_time(it.started_at_ms),
                        )}
                    </span>
                }
            })
        };
        view! {
            <article class="card grid grid-cols-1 gap-2 p-3">
                <div class="flex flex-wrap items-center gap-x-3 gap-y-1">
                    {heading}
                    <Show when=move || {
                        rollout.read().as_ref().is_some_and(|it| it.state == RolloutState::Running)
                    }>
                        <Button class="small" on_press=stop>
                            "Stop it"
                        </Button>
                    </Show>
                </div>
                {move || rollout.read().as_ref().map(nodes)}
            </article>
        }
    };
    view! {
        <Sheet
            title="Rollouts"
            about="A preset goes out a few nodes at a time, around what is held, and stops on a failure."
        >
            <Section title="New rollout" about="An empty selector means every node.">
                <form
                    class="grid grid-cols-2 items-end gap-2.5 md:grid-cols-[2fr_2fr_1fr_auto_auto]"
                    on:submit=move |event| {
                        event.prevent_default();
                        send(request.get_untracked())
                    }
                >
                    <Choice
                        label="Preset"
                        options=presets
                        value=chosen
                        on_choose=move |name| preset.set(name)
                    />
                    <Field
                        label="Label selector"
                        value=selector
                        placeholder="rack=a"
                        may_be_empty=true
                    />
                    <Field label="At a time" kind="number" value=at_once />
                    <button class="button">"Review it"</button>
                    <Import shelf />
                </form>
                <ShelfAnswer shelf />
                {review}
            </Section>
            <For
                each=move || Vec::from_iter(all.read().iter().map(|rollout| rollout.id.clone()))
                key=RolloutId::clone
                children=past
            />
        </Sheet>
    }
}

fn nodes(rollout: &Rollout) -> impl IntoView + use<> {
    let mut nodes = Vec::from_iter(&rollout.nodes);
    nodes.sort_by_key(|node| node.state);
    let row = |node: &&RolloutNode| {
        view! {
            <li class="flex flex-wrap items-baseline gap-x-3 border-t border-line py-1.5">
                <a
                    class="link min-w-24 font-mono"
                    rel="external"
                    href=Tab::Home.href_on_node(&node.name, &[])
                >
                    {node.name.clone()}
                </a>
                {pill(node.state, rollout.request.dry_run)}
                <span class="min-w-0 basis-56 grow wrap-anywhere text-dim">
                    {with_code(&node.note)}
                </span>
            </li>
        }
    };
    let more = (nodes.len() > MAX_ROWS).then(
        || view! { <li class="text-dim">{format!("And {} more.", nodes.len() - MAX_ROWS)}</li> },
    );
    view! { <ul>{nodes.iter().take(MAX_ROWS).map(row).collect_view()}{more}</ul> }
}

fn pill(state: RolloutState, is_preview: bool) -> impl IntoView {
    let (tone, words) = match (state, is_preview) {
        (RolloutState::Failed, true) => ("gone", "✕ Blocked"),
        (RolloutState::Waiting, true) => ("busy", "→ Changes"),
        (_, true) => ("idle", "✓ Stays"),
        (RolloutState::Failed, _) => ("gone", "✕ Failed"),
        (RolloutState::Running, _) => ("busy", "◐ Running"),
        (RolloutState::Stopped, _) => ("unknown", "– Stopped"),
        (RolloutState::Waiting, _) => ("idle", "○ Waiting"),
        (RolloutState::Done, _) => ("new", "✓ Done"),
    };
    view! {
        <span class="pill" data-tone=tone>
            {words}
        </span>
    }
}
