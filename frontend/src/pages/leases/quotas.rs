//! Quotas: each user's or group's fair share and maximum of memory.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::{Ledger, Quota, Subject};
use migdeck_shared::{Problem, names, text};

use super::fields::{SubjectChoice, SubjectFields, parse_limit};
use super::{CapacityState, non_blank};
use crate::components::{
    Column, ConfirmButton, Section, Submission, SubmitButton, TableHead, TextField,
};
use crate::state::use_app;

const COLUMNS: &[Column] = &[
    Column::Always("Applies to"),
    Column::Always("Fair share"),
    Column::Always("Maximum"),
    Column::Always("In use"),
];

#[derive(Clone, PartialEq)]
struct QuotaUsage {
    quota: Quota,
    /// `None` for the default quota, which applies to each user separately.
    used_mib: Option<u64>,
}

fn quota_usages(ledger: &Ledger) -> Vec<QuotaUsage> {
    let usage = |quota: &Quota| QuotaUsage {
        quota: quota.clone(),
        used_mib: match &quota.subject {
            Subject::Default {} => None,
            // At time 0 no lease has expired, so every lease in the ledger counts.
            subject => Some(ledger.used_by(subject, 0)),
        },
    };
    ledger.quotas.iter().map(usage).collect()
}

#[component]
pub fn Quotas(state: CapacityState) -> impl IntoView {
    let live = use_app().live;
    let may_manage = move || live.role().may_manage_capacity().is_ok();
    let usages = Memo::new(move |_| quota_usages(&state.ledger.read()));
    let rows = move || {
        usages
            .get()
            .into_iter()
            .map(|usage| row(state, usage, may_manage()))
            .collect_view()
    };
    let no_quotas = || {
        view! {
            <p class="text-dim">
                "There are no quotas, so any member can lease any amount of memory."
            </p>
        }
    };
    view! {
        <Section
            title="Quotas"
            description="Users can exceed their fair share while capacity is free, but never their \
            maximum. Existing leases are not affected."
        >
            <Show when=move || !usages.read().is_empty() fallback=no_quotas>
                <table class="rows">
                    <TableHead columns=COLUMNS />
                    <tbody>{rows}</tbody>
                </table>
            </Show>
            <Show when=may_manage>
                <QuotaForm state />
            </Show>
        </Section>
    }
}

fn row(state: CapacityState, usage: QuotaUsage, may_manage: bool) -> impl IntoView {
    let QuotaUsage { quota, used_mib } = usage;
    let name = quota.subject.to_string();
    let remove_button = may_manage.then(|| {
        // A quota without limits removes the subject's quota.
        let removal = CapacityChange::SetQuota {
            quota: Quota {
                subject: quota.subject,
                share_mib: None,
                max_mib: None,
            },
        };
        let submission = Submission::default();
        view! {
            <ConfirmButton
                verb="Remove"
                name=format!("the quota of {name}")
                submission
                on_confirm=move || state.change(submission, removal.clone())
            />
        }
    });
    view! {
        <tr>
            <td class="font-semibold">{text::escape_unsafe(&name)}</td>
            <td class="wrap-normal">{format_amount(quota.share_mib)}</td>
            <td class="wrap-normal">{format_amount(quota.max_mib)}</td>
            <td class="wrap-normal">{format_amount(used_mib)}</td>
            <td class="text-right whitespace-nowrap">{remove_button}</td>
        </tr>
    }
}

fn format_amount(mib: Option<u64>) -> String {
    mib.map_or("–".into(), Quota::format_amount)
}

#[component]
fn QuotaForm(state: CapacityState) -> impl IntoView {
    let choice = SubjectChoice::new();
    let fair_share = RwSignal::new(String::new());
    let maximum = RwSignal::new(String::new());
    let read_quota = move || -> Result<Quota, Problem> {
        let subject = choice.subject();
        if non_blank(fair_share).is_none() && non_blank(maximum).is_none() {
            return Err(Problem::bad_request(
                "The fair share and the maximum are both empty.",
                "Enter at least one of them, such as 40G.",
            ));
        }
        let ledger = state.ledger.read_untracked();
        let current = ledger.quota_set_for(&subject);
        Ok(Quota {
            share_mib: parse_limit(
                fair_share,
                current.and_then(|quota| quota.share_mib),
                names::parse_quota,
            )?,
            max_mib: parse_limit(
                maximum,
                current.and_then(|quota| quota.max_mib),
                names::parse_quota,
            )?,
            subject,
        })
    };
    let clear = move || {
        for field in [choice.name, fair_share, maximum] {
            field.try_set(String::new());
        }
    };
    let submission = Submission::default();
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        match read_quota() {
            Ok(quota) => {
                state.change_and_then(submission, CapacityChange::SetQuota { quota }, clear)
            }
            Err(problem) => state.feedback.show_failure(problem),
        }
    };
    view! {
        <form
            class="grid grid-cols-2 items-end gap-2.5 md:auto-cols-fr md:grid-flow-col \
            md:grid-cols-none"
            on:submit=submit
        >
            <SubjectFields choice />
            <TextField label="Fair share" value=fair_share placeholder="40G" may_be_empty=true />
            <TextField label="Maximum" value=maximum placeholder="160G" may_be_empty=true />
            <SubmitButton submission>"Set quota"</SubmitButton>
        </form>
        <p class="text-xs text-dim">
            "To change an existing quota, set it again. An empty field keeps its current limit, \
             and \"none\" removes it."
        </p>
    }
}
