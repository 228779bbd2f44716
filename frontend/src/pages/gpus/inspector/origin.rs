//! Who created an instance and when, according to the audit log.

use leptos::prelude::*;
use migdeck_shared::api::{Entry, EntryKind};
use migdeck_shared::{GpuUuid, Place, Problem, Shape, text};

use crate::api;
use crate::navigation::audit_entry_href;
use crate::state::use_app;

#[component]
pub fn Origin(uuid: StoredValue<GpuUuid>, place: StoredValue<Place>) -> impl IntoView {
    let live = use_app().live;
    let creation = LocalResource::new(move || {
        live.last_entry.get();
        find_creation(uuid.get_value(), place.get_value())
    });
    let description = move || {
        Some(match creation.get()? {
            Ok(Some(entry)) => describe(&entry, untrack(|| live.now_ms())).into_any(),
            Ok(None) => "The recent audit log doesn't say who created it.".into_any(),
            Err(problem) => problem.message.into_any(),
        })
    };
    view! {
        <h3 class="caption">"History"</h3>
        <p class="text-dim">{description}</p>
    }
}

/// The newest entry whose layout has the instance after the change, but not before it.
async fn find_creation(uuid: GpuUuid, place: Place) -> Result<Option<Entry>, Problem> {
    let page = api::audit(&[("gpu", uuid.to_string()), ("text", place.profile.clone())]).await?;
    let has_instance = |shape: &Shape| shape.layout.get(&place).is_some();
    Ok(page.entries.into_iter().find(|entry| {
        entry.change.as_ref().is_some_and(|change| {
            !has_instance(&change.plan.before) && change.result.as_ref().is_some_and(has_instance)
        })
    }))
}

fn describe(entry: &Entry, now_ms: u64) -> impl IntoView + use<> {
    let age = text::duration(now_ms.saturating_sub(entry.at_ms));
    let author = match entry.kind {
        EntryKind::OutsideChange => "outside migdeck".to_owned(),
        _ => format!("by {}", text::escape_unsafe(&entry.actor.name)),
    };
    view! {
        {format!("Created {age} ago {author} · ")}
        <a class="link" href=audit_entry_href(entry.id)>
            {format!("entry {}", entry.id)}
        </a>
    }
}
