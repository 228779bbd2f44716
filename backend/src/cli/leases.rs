//! `migdeck leases`.

use migdeck_shared::capacity::{Lease, Ledger};
use migdeck_shared::text::escape_unsafe;
use migdeck_shared::{Gpu, Hold, Problem};

use super::context::{Access, Context};
use crate::clock;
use crate::output::{json, say, table, warn};
use crate::service::describe_hold;

pub fn run(context: &Context) -> Result<(), Problem> {
    let service = context.service(Access::Read)?;
    let ledger = service.ledger()?;
    if context.as_json {
        json(&ledger);
        return Ok(());
    }
    table(
        ["LEASE", "OWNER", "DEVICE", "UNTIL", "UUID"],
        ledger.leases.iter().map(lease_row),
        "There are no leases.",
    );
    if !ledger.waiting.is_empty() {
        print_waiting_requests(&ledger);
    }
    if !ledger.bookings.is_empty() {
        print_bookings(&ledger);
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

fn print_bookings(ledger: &Ledger) {
    let rows = ledger.bookings.iter().filter_map(|booking| {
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
    for (_, time) in ledger.booked_times() {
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
