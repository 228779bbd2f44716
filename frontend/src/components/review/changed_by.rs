//! Says who has changed a GPU since a plan was made for it.

use leptos::prelude::*;
use migdeck_shared::api::{Entry, EntryKind};
use migdeck_shared::{GpuUuid, Problem, text};

use crate::api;
use crate::navigation::audit_entry_href;
use crate::state::{AppState, use_app};

/// Lists the changes of a GPU that the audit log has recorded since this was first shown.
#[component]
pub fn ChangedBy(uuid: GpuUuid) -> impl IntoView {
    let AppState { live, review, .. } = use_app();
    let first_entry = live.last_entry.get_untracked();
    let changes = LocalResource::new(move || {
        let has_new_entries = live.last_entry.get() > first_entry;
        let uuid = uuid.clone();
        async move {
            if has_new_entries {
                changes_after(first_entry, uuid).await
            } else {
                Ok(Vec::new())
            }
        }
    });
    let line = move |entry: Entry| {
        view! {
            <p class="text-doubt">
                {describe(&entry)} " "
                <a class="link" href=audit_entry_href(entry.id) on:click=move |_| review.close()>
                    {format!("See entry {}", entry.id)}
                </a>
            </p>
        }
    };
    move || {
        Some(match changes.get()? {
            Ok(entries) => entries.into_iter().map(line).collect_view().into_any(),
            Err(problem) => view! { <p class="text-dim">{problem.message}</p> }.into_any(),
        })
    }
}

async fn changes_after(id: i64, uuid: GpuUuid) -> Result<Vec<Entry>, Problem> {
    let params = [("gpu", uuid.to_string()), ("after", id.to_string())];
    let mut entries = api::audit(&params).await?.entries;
    entries.retain(|entry| {
        let before = entry.change.as_ref().map(|change| &change.plan.before);
        entry
            .shape_after()
            .is_some_and(|after| Some(after) != before)
    });
    Ok(entries)
}

fn describe(entry: &Entry) -> String {
    let summary = text::escape_unsafe(&entry.summary);
    if entry.kind == EntryKind::OutsideChange {
        return format!("{summary}.");
    }
    let name = text::escape_unsafe(&entry.actor.name);
    format!("{name} has applied another change: {summary}.")
}
