//! The audit entry that created an instance.

use leptos::prelude::*;
use migdeck_shared::api::{Entry, EntryKind};
use migdeck_shared::{GpuUuid, Place, text};

use crate::api;
use crate::navigation::audit_entry_href;
use crate::state::page;

#[component]
pub fn Origin(uuid: StoredValue<GpuUuid>, place: StoredValue<Place>) -> impl IntoView {
    let live = page().live;
    // The newest entry that has the instance after it and not before.
    let found = LocalResource::new(move || {
        live.last_entry.get();
        let (uuid, place) = (uuid.get_value(), place.get_value());
        async move {
            let has = |shape: &migdeck_shared::Shape| shape.layout.get(&place).is_some();
            let created = |entry: &Entry| {
                entry.change.as_ref().is_some_and(|change| {
                    !has(&change.plan.before) && change.result.as_ref().is_some_and(has)
                })
            };
            api::audit(&[("gpu", uuid.to_string()), ("text", place.profile.clone())])
                .await
                .map(|page| page.entries.into_iter().find(created))
        }
    });
    let line = move || {
        Some(match found.get()? {
            Ok(Some(entry)) => {
                let by = if entry.kind == EntryKind::OutsideChange {
                    "outside migdeck".to_owned()
                } else {
                    format!("by {}", text::plain(&entry.actor.name))
                };
                let said = format!(
                    "Created {} ago {by} · ",
                    text::duration(untrack(|| live.now_ms()).saturating_sub(entry.at_ms))
                );
                view! {
                    {said}
                    <a class="link" href=audit_entry_href(entry.id)>
                        {format!("entry {}", entry.id)}
                    </a>
                }
                .into_any()
            }
            Ok(None) => "No recent audit entry created it.".into_any(),
            Err(problem) => problem.message.into_any(),
        })
    };
    view! {
        <h3 class="caption">"History"</h3>
        <p class="text-dim">{line}</p>
    }
}
