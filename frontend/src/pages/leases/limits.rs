//! Limits on leases: how long, how many, how often renewed, and how long unused.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use migdeck_shared::api::CapacityChange;
use migdeck_shared::capacity::{LeaseLimits, Term};
use migdeck_shared::names::time;
use migdeck_shared::{Problem, text};

use super::CapacityState;
use super::fields::{SubjectChoice, SubjectFields, parse_limit};
use crate::api;
use crate::components::{
    Column, ConfirmButton, Section, Submission, SubmitButton, TableHead, TextField,
};
use crate::state::{load_into, use_app};

const COLUMNS: &[Column] = &[
    Column::Always("Applies to"),
    Column::Always("Longest lease"),
    Column::Always("Leases at once"),
    Column::Always("Renewals"),
    Column::Always("Release if unused for"),
];

/// The daemon is asked, because only it knows the user's groups.
#[component]
pub fn MyLimits(state: CapacityState) -> impl IntoView {
    let own = RwSignal::new(None::<LeaseLimits>);
    let all = Memo::new(move |_| state.ledger.read().limits.clone());
    Effect::new(move || {
        all.get();
        load_into(own, async { api::own_limits().await.map(Some) });
    });
    let sentence = move || {
        let phrases = own.get()?.describe();
        Some(if phrases.is_empty() {
            "There are no limits on the length, the number or the renewals of your leases.".into()
        } else {
            format!("{}.", text::capitalised(&text::list(phrases, "and")))
        })
    };
    view! {
        <Section title="My limits">
            <p>{sentence}</p>
        </Section>
    }
}

#[component]
pub fn Limits(state: CapacityState) -> impl IntoView {
    let live = use_app().live;
    let may_manage = move || live.role().may_manage_capacity().is_ok();
    let all = Memo::new(move |_| state.ledger.read().limits.clone());
    let rows = move || {
        all.get()
            .into_iter()
            .map(|limits| row(state, limits, may_manage()))
            .collect_view()
    };
    let no_limits = || {
        view! { <p class="text-dim">"There are no limits, so a lease can last 30 days and be renewed."</p> }
    };
    view! {
        <Section
            title="Limits"
            description="Each limit is the user's own, or else the most generous of their groups', \
            or else that of all other users."
        >
            <Show when=move || !all.read().is_empty() fallback=no_limits>
                <table class="rows max-sm:[&_:is(th,td)]:pr-1">
                    <TableHead columns=COLUMNS />
                    <tbody>{rows}</tbody>
                </table>
            </Show>
            <Show when=may_manage>
                <LimitsForm state />
            </Show>
        </Section>
    }
}

fn row(state: CapacityState, limits: LeaseLimits, may_manage: bool) -> impl IntoView {
    let name = limits.subject.to_string();
    let values = [
        limits.max_duration_ms.map(text::duration),
        limits.max_leases.map(|max| max.to_string()),
        limits.max_renewals.map(|max| max.to_string()),
        limits.release_unused_after_ms.map(text::duration),
    ];
    let cell = |value: Option<String>| view! { <td class="wrap-normal">{value.unwrap_or("–".into())}</td> };
    let remove_button = may_manage.then(|| {
        let removal = CapacityChange::SetLimits {
            limits: LeaseLimits::none(limits.subject),
        };
        let submission = Submission::default();
        view! {
            <ConfirmButton
                verb="Remove"
                name=format!("the limits of {name}")
                submission
                on_confirm=move || state.change(submission, removal.clone())
            />
        }
    });
    view! {
        <tr>
            <td class="font-semibold">{text::escape_unsafe(&name)}</td>
            {values.map(cell)}
            <td class="text-right whitespace-nowrap">{remove_button}</td>
        </tr>
    }
}

/// It is read in UTC, where every day has 24 hours.
fn parse_length(written: &str) -> Result<u64, Problem> {
    match time::parse_term(
        written,
        &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC),
    ) {
        Ok(Term::ForMs(ms)) => Ok(ms),
        _ => Err(Problem::bad_request(
            format!("\"{written:.40}\" is not a length of time."),
            "Write it like 30m, 8h or 2 days.",
        )),
    }
}

fn parse_count(written: &str) -> Result<u32, Problem> {
    written.trim().parse().map_err(|_| {
        Problem::bad_request(
            format!("\"{written:.40}\" is not a number of leases or renewals."),
            "Give a whole number, such as 2.",
        )
    })
}

#[component]
fn LimitsForm(state: CapacityState) -> impl IntoView {
    let choice = SubjectChoice::new();
    let longest = RwSignal::new(String::new());
    let leases = RwSignal::new(String::new());
    let renewals = RwSignal::new(String::new());
    let unused = RwSignal::new(String::new());
    let read_limits = move || -> Result<LeaseLimits, Problem> {
        let subject = choice.subject();
        let ledger = state.ledger.read_untracked();
        let none = LeaseLimits::none(subject.clone());
        let current = ledger
            .limits
            .iter()
            .find(|limits| limits.subject.is_same_as(&subject))
            .unwrap_or(&none);
        Ok(LeaseLimits {
            subject,
            max_duration_ms: parse_limit(longest, current.max_duration_ms, parse_length)?,
            max_leases: parse_limit(leases, current.max_leases, parse_count)?,
            max_renewals: parse_limit(renewals, current.max_renewals, parse_count)?,
            release_unused_after_ms: parse_limit(
                unused,
                current.release_unused_after_ms,
                parse_length,
            )?,
        })
    };
    let clear = move || {
        for field in [choice.name, longest, leases, renewals, unused] {
            field.try_set(String::new());
        }
    };
    let submission = Submission::default();
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        match read_limits() {
            Ok(limits) => {
                state.change_and_then(submission, CapacityChange::SetLimits { limits }, clear)
            }
            Err(problem) => state.feedback.show_failure(problem),
        }
    };
    view! {
        <form
            class="grid grid-cols-2 items-end gap-2.5 md:auto-cols-fr md:grid-flow-col md:grid-cols-none"
            on:submit=submit
        >
            <SubjectFields choice />
            <TextField label="Longest lease" value=longest placeholder="2 days" may_be_empty=true />
            <TextField label="Leases at once" value=leases placeholder="4" may_be_empty=true />
            <TextField label="Renewals" value=renewals placeholder="2" may_be_empty=true />
            <TextField
                label="Release if unused for"
                value=unused
                placeholder="2h"
                may_be_empty=true
            />
            <SubmitButton submission>"Set limits"</SubmitButton>
        </form>
        <p class="text-xs text-dim">
            "An empty field keeps its current limit, and \"none\" removes it. An owner is warned \
             before an unused lease is released."
        </p>
    }
}
