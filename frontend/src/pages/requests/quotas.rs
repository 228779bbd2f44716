//! Fair shares and maximums of memory.

use leptos::prelude::*;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::{Quota, Subject};
use migdeck_shared::{names, text};

use super::Desk;
use crate::components::{Button, Choice, Field, Section, headings};
use crate::state::page;

const KINDS: [(&str, &str); 3] = [
    ("user", "a user"),
    ("group", "a group of this machine"),
    ("default", "each other user"),
];

#[component]
pub fn Quotas(desk: Desk) -> impl IntoView {
    let live = page().live;
    let may = move || live.role().may_manage_capacity().is_ok();
    let quotas = Memo::new(move |_| {
        desk.ledger.with(|ledger| {
            Vec::from_iter(
                ledger
                    .quotas
                    .iter()
                    .map(|quota| (quota.clone(), ledger.used_by(&quota.subject, 0))),
            )
        })
    });
    let (kind, [name, share, max]) = (
        RwSignal::new("user".to_owned()),
        [(); 3].map(|()| RwSignal::new(String::new())),
    );
    let set = move |event: web_sys::SubmitEvent| {
        event.prevent_default();
        let mib = |field: RwSignal<String>| {
            Some(field.get_untracked())
                .filter(|text| !text.trim().is_empty())
                .map(|text| names::parse_quota(&text))
                .transpose()
        };
        let name = name.get_untracked().trim().to_owned();
        let subject = match kind.get_untracked().as_str() {
            "user" => Subject::User { name },
            "group" => Subject::Group { name },
            _ => Subject::Default {},
        };
        match mib(share).and_then(|share_mib| {
            Ok(Quota {
                subject,
                share_mib,
                max_mib: mib(max)?,
            })
        }) {
            Ok(quota) => desk.change(CapacityChange::SetQuota { quota }),
            Err(problem) => desk.editor.objection.set(Some(problem.into())),
        }
    };
    let row = move |(
        Quota {
            subject,
            share_mib,
            max_mib,
        },
        used,
    ): (Quota, u64)| {
        let (name, used) = (
            text::plain(&subject.to_string()),
            Some(used).filter(|_| subject != Subject::Default {}),
        );
        let remove = move || {
            desk.change(CapacityChange::SetQuota {
                quota: Quota {
                    subject: subject.clone(),
                    share_mib: None,
                    max_mib: None,
                },
            })
        };
        view! {
            <tr>
                <td class="font-semibold">{name.clone()}</td>
                {[share_mib, max_mib, used]
                    .map(|mib| {
                        view! {
                            <td>
                                {mib.map_or("–".into(), |mib| format!("{} GiB", text::gib(mib)))}
                            </td>
                        }
                    })}
                <td class="text-right whitespace-nowrap">
                    {may()
                        .then(|| {
                            view! {
                                <Button
                                    class="small"
                                    attr:aria-label=format!("Remove the quota of {name}")
                                    on_press=remove
                                >
                                    "Remove"
                                </Button>
                            }
                        })}
                </td>
            </tr>
        }
    };
    view! {
        <Section
            title="Quotas"
            about="Anyone may go past their fair share while there is room. Nobody passes a maximum, and nothing is evicted."
        >
            <Show
                when=move || !quotas.read().is_empty()
                fallback=|| view! { <p class="text-dim">"There are none."</p> }
            >
                <table class="rows">
                    {headings(["For", "Fair share", "Maximum", "In use"])}
                    <tbody>{move || quotas.get().into_iter().map(row).collect_view()}</tbody>
                </table>
            </Show>
            <Show when=may>
                <form
                    class="grid grid-cols-2 items-end gap-2.5 md:auto-cols-fr md:grid-flow-col md:grid-cols-none"
                    on:submit=set
                >
                    <Choice
                        label="A quota for"
                        options=KINDS
                            .map(|(kind, words)| (kind.to_owned(), words.to_owned()))
                            .to_vec()
                        value=kind
                        on_choose=move |chosen| kind.set(chosen)
                    />
                    <Show when=move || kind.get() != "default">
                        <Field label="Name" value=name />
                    </Show>
                    <Field label="Fair share" value=share placeholder="40G" may_be_empty=true />
                    <Field label="Maximum" value=max placeholder="160G" may_be_empty=true />
                    <button class="button">"Set the quota"</button>
                </form>
            </Show>
        </Section>
    }
}
