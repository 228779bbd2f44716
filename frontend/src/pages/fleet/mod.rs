//! A hub's first page: every node's grids, small. The hub searches and pages, so a large fleet costs the page no more.

mod node_card;

use leptos::prelude::*;
use std::time::Duration;

use leptos::task::spawn_local;
use migdeck_shared::fleet::{FleetNode, FleetPage, NodeState};
use migdeck_shared::{Code, Problem, text};

use crate::api;
use crate::components::{Button, Choice, Notice, SearchField};
use crate::navigation::{Navigator, Tab, use_navigator};
use crate::state::{Page, Status, ids, page};

const FILTERS: [&str; 7] = ["text", "model", "label", "state", "free", "fits", "offset"];
const PAGE: usize = 24;
/// Between an answer and the next question.
const REST: Duration = Duration::from_millis(250);

#[component]
pub fn Fleet() -> impl IntoView {
    let (Page { live, .. }, navigator) = (page(), use_navigator());
    let asked = Memo::new(move |_| {
        Vec::from_iter(
            FILTERS
                .into_iter()
                .filter_map(|name| Some((name, navigator.param(name)?))),
        )
    });
    let (shown, problem, again) = (
        RwSignal::new(None::<FleetPage>),
        RwSignal::new(None::<Problem>),
        RwSignal::new(None),
    );
    let turn = StoredValue::new(0u64);
    Effect::new(move |last: Option<_>| {
        let (view, since) = (asked.get(), again.get());
        turn.update_value(|turn| *turn += 1);
        let since = since
            .filter(|_| last.as_ref() == Some(&view))
            .map(|version: u64| ("since", version.to_string()));
        let (options, own) = (
            [
                view.clone(),
                since
                    .into_iter()
                    .chain([("limit", PAGE.to_string())])
                    .collect(),
            ]
            .concat(),
            turn.get_value(),
        );
        if live.status.get() == Status::Live {
            spawn_local(async move {
                let answer = api::fleet(&options).await;
                let (version, goes_on) = (
                    answer.as_ref().ok().map(|page| page.version),
                    answer
                        .as_ref()
                        .err()
                        .is_none_or(|problem| problem.code == Code::Unreachable),
                );
                if turn.try_get_value() == Some(own) {
                    problem.set(answer.map(|page| shown.set(Some(page))).err());
                    set_timeout(
                        move || {
                            _ = (goes_on && turn.try_get_value() == Some(own))
                                .then(|| again.set(version))
                        },
                        REST,
                    );
                }
            });
        }
        view
    });
    let of_page =
        move |read: fn(&FleetPage) -> usize| Memo::new(move |_| shown.read().as_ref().map(read));
    let (matching, total) = (
        of_page(|page| page.matching as usize),
        of_page(|page| page.states.iter().map(|(_, count)| *count as usize).sum()),
    );
    let names = Memo::new(move |_| {
        Vec::from_iter(
            shown
                .read()
                .iter()
                .flat_map(|page| &page.nodes)
                .map(|node| node.name.clone()),
        )
    });
    let card = move |name: String| {
        let find = move |last: Option<&Option<FleetNode>>| {
            shown
                .read()
                .iter()
                .flat_map(|page| &page.nodes)
                .find(|node| node.name == name)
                .or(last.and_then(Option::as_ref))
                .cloned()
        };
        view! { <node_card::Card node=Memo::new(find) /> }
    };
    let summary = move || {
        shown.read().as_ref().map(|page| {
            let states = page
                .states
                .iter()
                .filter(|(_, count)| *count > 0)
                .map(|(state, count)| format!(" · {count} {}", state.label()));
            format!(
                "{} with {}{}",
                text::count(total.get().unwrap_or(0), "node"),
                text::count(page.gpus as usize, "GPU"),
                states.collect::<String>()
            )
        })
    };
    let offset = move || {
        navigator
            .param("offset")
            .and_then(|offset| offset.parse::<usize>().ok())
            .unwrap_or(0)
    };
    let nothing = move || match total.get() {
        Some(0) => {
            "No node has reported yet. Check that the agents run, with `kubectl get mignodes`."
        }
        _ => "No node matches. Take a filter away.",
    };
    view! {
        <main
            id=ids::MAIN
            class="mx-auto grid w-full max-w-[100rem] grow grid-cols-1 content-start gap-3 px-2 py-5 sm:px-5"
        >
            <div class="flex flex-wrap items-baseline gap-x-4">
                <h1 class="text-lg font-semibold">"Fleet"</h1>
                <p class="text-dim">{summary}</p>
            </div>
            <Filters navigator shown />
            <div role="alert" class="empty:hidden">
                {move || problem.get().map(|about| view! { <Notice about tone="gone" /> })}
            </div>
            <ul
                class="grid grid-cols-[repeat(auto-fill,minmax(min(21rem,100%),1fr))] items-start gap-3"
                aria-label="Nodes"
            >
                <For each=move || names.get() key=String::clone children=card />
            </ul>
            <Show when=move || matching.get().is_some() && names.read().is_empty()>
                <p class="card p-6 text-center text-dim">
                    {move || crate::components::with_code(nothing())}
                </p>
            </Show>
            <div class="flex items-center justify-center gap-3 text-dim">
                <Show when=move || { offset() > 0 }>
                    <Button
                        class="small"
                        on_press=move || {
                            navigator
                                .set_params(
                                    &[("offset", &offset().saturating_sub(PAGE).to_string())],
                                )
                        }
                    >
                        "Previous"
                    </Button>
                </Show>
                {move || {
                    matching
                        .get()
                        .filter(|&count| count > PAGE)
                        .map(|count| {
                            format!(
                                "{}–{} of {count}",
                                offset() + 1,
                                offset() + names.read().len(),
                            )
                        })
                }}
                <Show when=move || { matching.get() > Some(offset() + PAGE) }>
                    <Button
                        class="small"
                        on_press=move || {
                            navigator.set_params(&[("offset", &(offset() + PAGE).to_string())])
                        }
                    >
                        "Next"
                    </Button>
                </Show>
                <Show when=move || !asked.read().is_empty()>
                    <a class="link" href=Tab::Home.href()>
                        "Clear the filters"
                    </a>
                </Show>
            </div>
        </main>
    }
}

#[component]
fn Filters(navigator: Navigator, shown: RwSignal<Option<FleetPage>>) -> impl IntoView {
    let set = move |name: &'static str| {
        move |value: String| navigator.set_params(&[(name, &value), ("offset", "")])
    };
    let value =
        move |name: &'static str| Memo::new(move |_| navigator.param(name).unwrap_or_default());
    let choice = move |label: &'static str,
                       name: &'static str,
                       none: &'static str,
                       options: fn(&FleetPage) -> Vec<(String, String)>| {
        let options = Signal::derive(move || {
            [
                vec![(String::new(), none.to_owned())],
                shown.read().as_ref().map(options).unwrap_or_default(),
            ]
            .concat()
        });
        view! { <Choice label options value=value(name) on_choose=set(name) /> }
    };
    fn same(words: &[String]) -> Vec<(String, String)> {
        words
            .iter()
            .map(|word| (word.clone(), word.clone()))
            .collect()
    }
    view! {
        <div
            role="search"
            class="card grid grid-cols-2 items-end gap-2.5 p-3 md:grid-cols-3 lg:grid-cols-6"
        >
            <SearchField
                label="Search"
                placeholder="A node, a pod, a profile…"
                value=value("text")
                on_choose=set("text")
            />
            <SearchField
                label="Labels"
                placeholder="rack=a"
                value=value("label")
                on_choose=set("label")
            />
            {choice("Model", "model", "Any model", |page| same(&page.models))}
            {choice(
                "State",
                "state",
                "Any state",
                |_| same(&NodeState::ALL.map(|state| state.label().to_owned())),
            )}
            {choice(
                "Free room",
                "free",
                "Any",
                |_| {
                    [1, 2, 4, 8, 16]
                        .map(|least| (
                            least.to_string(),
                            format!("{} or more", text::count(least, "slice")),
                        ))
                        .into()
                },
            )}
            {choice("Where would it fit?", "fits", "Choose a profile", |page| same(&page.profiles))}
        </div>
    }
}
