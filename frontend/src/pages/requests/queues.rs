//! The queue of requests, and the changes that are applied when idle.

use leptos::prelude::*;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::text;

use super::{Desk, minute};
use crate::components::{Irrevocable, Section, headings};

/// Its id, then who, what, a time, and why it waits.
type Line = [String; 5];

#[component]
pub fn Waiting(desk: Desk) -> impl IntoView {
    let requests = Memo::new(move |_| {
        Vec::from_iter(desk.ledger.read().waiting.iter().map(|it| {
            [
                it.id.to_string(),
                it.actor.name.clone(),
                it.to_string(),
                minute(it.asked_at_ms),
                it.waits_for.clone(),
            ]
        }))
    });
    let goals = Memo::new(move |_| {
        Vec::from_iter(desk.ledger.read().queued.iter().map(|it| {
            [
                it.id.to_string(),
                it.actor.name.clone(),
                it.summary.clone(),
                minute(it.gives_up_at_ms),
                it.waits_for.clone(),
            ]
        }))
    });
    view! {
        {queue(
            desk,
            "Queue",
            "In the order in which it is served. Whoever is under their fair share goes first.",
            "?Since",
            requests,
        )}
        {queue(
            desk,
            "To apply when idle",
            "No new lease lands on what these wait for.",
            "?Gives up",
            goals,
        )}
    }
}

fn queue(
    desk: Desk,
    title: &'static str,
    about: &'static str,
    time: &'static str,
    lines: Memo<Vec<Line>>,
) -> impl IntoView {
    let row = move |[id, who, what, time, why]: Line| {
        view! {
            <tr>
                <td class="min-w-22 font-semibold">{text::plain(&who)}</td>
                <td>{text::plain(&what)}<p class="text-doubt">"○ "{text::plain(&why)}</p></td>
                <td class="whitespace-nowrap text-dim max-sm:hidden">{time}</td>
                <td class="text-right whitespace-nowrap">
                    <Irrevocable
                        verb="Cancel"
                        name=id.clone()
                        on_press=move || {
                            desk.change(CapacityChange::Release {
                                id: id.clone(),
                            })
                        }
                    />
                </td>
            </tr>
        }
    };
    view! {
        <Show when=move || !lines.read().is_empty()>
            <Section title about>
                <table class="rows">
                    {headings(["By", "What, and why it waits", time])}<tbody>
                        <For each=move || lines.get() key=Line::clone children=row />
                    </tbody>
                </table>
            </Section>
        </Show>
    }
}
