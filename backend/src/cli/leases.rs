//! `migdeck leases`.

use clap::Args;
use migdeck_shared::api::Actor;
use migdeck_shared::capacity::{Booking, Lease, Ledger, Person, Request};
use migdeck_shared::text::escape_unsafe;
use migdeck_shared::{Gpu, Hold, Problem};
use serde::Serialize;

use super::context::{Access, Context};
use crate::auth::accounts;
use crate::clock;
use crate::output::{json, say, table, warn};
use crate::service::describe_hold;

#[derive(Args, Clone, Debug)]
pub struct LeasesArgs {
    /// Only the leases, requests and bookings that are for you or that you asked for
    #[arg(long)]
    mine: bool,
}

/// The part of the ledger that concerns one user.
#[derive(Serialize)]
struct Own<'a> {
    leases: Vec<&'a Lease>,
    waiting: Vec<Waiting<'a>>,
    bookings: Vec<&'a Booking>,
}

#[derive(Serialize)]
struct Waiting<'a> {
    /// Its place in the whole queue, counted from 1.
    position: usize,
    #[serde(flatten)]
    request: &'a Request,
}

impl LeasesArgs {
    pub fn run(&self, context: &Context) -> Result<(), Problem> {
        if self.mine {
            list_own(context)
        } else {
            list_all(context)
        }
    }
}

impl<'a> Own<'a> {
    fn new(ledger: &'a Ledger, user: &Actor) -> Self {
        let concerns = |asked_by: &str, owners: &[Person]| {
            user.is_named(asked_by) || owners.iter().any(|owner| user.is_named(&owner.name))
        };
        let leases = ledger
            .leases
            .iter()
            .filter(|lease| concerns(&lease.asked_by, std::slice::from_ref(&lease.owner)));
        let waiting = (1..)
            .zip(&ledger.waiting)
            .filter(|(_, request)| concerns(&request.actor.name, &request.owners))
            .map(|(position, request)| Waiting { position, request });
        let bookings = ledger
            .bookings
            .iter()
            .filter(|booking| concerns(&booking.actor.name, &booking.owners));
        Self {
            leases: leases.collect(),
            waiting: waiting.collect(),
            bookings: bookings.collect(),
        }
    }
}

fn list_own(context: &Context) -> Result<(), Problem> {
    let ledger = context.service(Access::Read)?.ledger()?;
    let own = Own::new(&ledger, &accounts::this_user());
    if context.as_json {
        json(&own);
        return Ok(());
    }
    print_leases(&own.leases, "You have no leases.");
    if !own.waiting.is_empty() {
        print_own_requests(&own.waiting, ledger.waiting.len());
    }
    if !own.bookings.is_empty() {
        print_bookings(&own.bookings);
    }
    Ok(())
}

fn list_all(context: &Context) -> Result<(), Problem> {
    let service = context.service(Access::Read)?;
    let ledger = service.ledger()?;
    if context.as_json {
        json(&ledger);
        return Ok(());
    }
    print_leases(&Vec::from_iter(&ledger.leases), "There are no leases.");
    if !ledger.waiting.is_empty() {
        print_waiting_requests(&ledger);
    }
    if !ledger.bookings.is_empty() {
        print_bookings(&Vec::from_iter(&ledger.bookings));
    }
    if !ledger.queued.is_empty() {
        print_queued_changes(&ledger);
    }
    warn_of_mps_groups_without_lease(&ledger);
    if !ledger.leases.is_empty() {
        for gpu in service.state()?.gpus() {
            warn_of_other_users(gpu);
        }
    }
    Ok(())
}

fn print_leases(leases: &[&Lease], if_none: &str) {
    table(
        ["LEASE", "OWNER", "DEVICE", "UNTIL", "UUID"],
        leases.iter().copied().map(lease_row),
        if_none,
    );
    for lease in leases {
        if let Some(ms) = lease.release_at_ms {
            warn(format_args!(
                "The lease {} is unused, and will be released at {}. To keep it, start a job on it.",
                lease.id,
                clock::local(ms)
            ));
        }
    }
}

fn lease_row(lease: &Lease) -> [String; 5] {
    let end = match &lease.tether {
        Some(process) => format!("PID {} ends", process.pid),
        None => clock::local(lease.expires_at_ms),
    };
    [
        lease.id.to_string(),
        lease.owner.name.clone(),
        lease.grant.to_string(),
        end,
        lease.uuid.clone(),
    ]
}

fn print_waiting_requests(ledger: &Ledger) {
    let rows = ledger.waiting.iter().map(|request| {
        let owners = request.owner_names();
        [
            request.id.to_string(),
            request.actor.label(),
            format!("{request} for {owners}"),
            clock::local(request.asked_at_ms),
            request.waits_for.to_string(),
        ]
    });
    say("");
    table(["REQUEST", "BY", "FOR", "SINCE", "WHY IT WAITS"], rows, "");
}

fn print_own_requests(own: &[Waiting<'_>], queue_length: usize) {
    let rows = own.iter().map(|Waiting { position, request }| {
        [
            request.id.to_string(),
            format!("{position} of {queue_length}"),
            format!("{request} for {}", request.owner_names()),
            clock::local(request.asked_at_ms),
            request.waits_for.clone(),
        ]
    });
    say("");
    table(
        ["REQUEST", "PLACE", "FOR", "SINCE", "WHY IT WAITS"],
        rows,
        "",
    );
}

fn print_bookings(bookings: &[&Booking]) {
    let rows = bookings.iter().filter_map(|booking| {
        let next = booking.times.first()?;
        let repeat = booking
            .repeat
            .map(|repeat| format!("{}, {} left", repeat.label(), booking.times.len()));
        Some([
            booking.id.to_string(),
            booking.actor.label(),
            booking.describe(),
            clock::local(next.from_ms),
            clock::local(next.until_ms),
            repeat.unwrap_or("-".into()),
        ])
    });
    say("");
    table(
        ["BOOKING", "BY", "FOR", "NEXT START", "END", "REPEATS"],
        rows,
        "",
    );
    for time in bookings.iter().flat_map(|booking| &booking.times) {
        if let Some(risk) = &time.risk {
            warn(escape_unsafe(&format!(
                "The booking {} may not start on time. {risk}",
                time.id
            )));
        }
    }
}

fn print_queued_changes(ledger: &Ledger) {
    let rows = ledger.queued.iter().map(|change| {
        [
            change.id.to_string(),
            change.actor.label(),
            change.summary.clone(),
            clock::local(change.gives_up_at_ms),
            change.waits_for.to_string(),
        ]
    });
    say("");
    table(
        ["CHANGE", "BY", "WHAT", "EXPIRES", "WHY IT WAITS"],
        rows,
        "",
    );
}

fn warn_of_mps_groups_without_lease(ledger: &Ledger) {
    for group in &ledger.mps_groups {
        let has_lease = ledger
            .leases
            .iter()
            .any(|lease| lease.grant.is_on(&group.gpu, group.place.as_ref()));
        if !has_lease {
            warn(format_args!(
                "{}'s MPS group on {} has no lease, and stays until its last client has ended.",
                group.owner, group.uuid
            ));
        }
    }
}

fn warn_of_other_users(gpu: &Gpu) {
    for held in gpu.all_holds() {
        if matches!(&held.hold, Hold::Process(process) if process.is_stranger) {
            warn(format_args!(
                "Another user's process is on a lease of {}: {}.",
                gpu.id,
                describe_hold(&held, clock::now_ms())
            ));
        }
    }
}
