//! The last hour before a booking: checking that it can start, warning if it can't, and putting it
//! into the queue.

use jiff::tz::TimeZone;
use migdeck_shared::api::{Actor, BookingSummary, Channel, Entry};
use migdeck_shared::capacity::{
    BookedTime, Booking, BookingPlanner, CHECK_AHEAD_MS, Ledger, PREPARE_AHEAD_MS, WaitReason,
};
use migdeck_shared::{Code, Gpu, Hold, Problem, RequestId};

use super::LeaseManager;
use super::bookings::describe_time;

impl LeaseManager {
    pub(super) fn advance_bookings(&self) -> Result<(), Problem> {
        let now_ms = self.clock.now_ms();
        let is_near = |time: &BookedTime| time.from_ms < now_ms + CHECK_AHEAD_MS;
        if !self
            .store
            .ledger()?
            .booked_times()
            .any(|(_, time)| is_near(time))
        {
            return Ok(());
        }
        let view = self.view()?;
        let update = |ledger: &mut Ledger, entries: &mut Vec<Entry>| {
            let mut gpus = view.gpus.clone();
            for gpu in &mut gpus {
                ledger.apply_holds_to(gpu, now_ms);
            }
            let mut near: Vec<(u64, RequestId)> = ledger
                .booked_times()
                .filter(|(_, time)| is_near(time))
                .map(|(_, time)| (time.from_ms, time.id.clone()))
                .collect();
            near.sort();
            for (_, id) in near {
                entries.extend(self.advance_booked_time(ledger, &gpus, &id, now_ms));
            }
        };

        // Most rounds change nothing, and must not write to the store.
        let mut trial = Ledger::clone(&view.ledger);
        update(&mut trial, &mut Vec::new());
        if trial.bookings == view.ledger.bookings
            && trial.waiting.len() == view.ledger.waiting.len()
        {
            return Ok(());
        }
        self.store.change_ledger(|ledger, entries| {
            update(ledger, entries);
            Ok(())
        })
    }

    /// Returns an audit entry if the time was missed, or has just become doubtful.
    fn advance_booked_time(
        &self,
        ledger: &mut Ledger,
        gpus: &[Gpu],
        id: &RequestId,
        now_ms: u64,
    ) -> Option<Entry> {
        let (booking, time) = ledger.booked_times().find(|(_, time)| time.id == *id)?;
        if time.until_ms <= now_ms {
            let cause = time
                .risk
                .clone()
                .unwrap_or("migdeck was not running, or could not prepare it.".into());
            let entry = self.warning(booking, time, "was missed", cause);
            ledger.waiting.retain(|request| request.id != *id);
            ledger.remove_booked_time(id);
            return Some(entry);
        }

        let request = booking.request_for(time);
        let mut updated = time.clone();
        let mut entry = None;
        match (BookingPlanner {
            gpus,
            ledger,
            now_ms,
        })
        .check(&request, time)
        {
            Ok(grants) => {
                updated.grants = grants;
                updated.risk = None;
            }
            Err(_) if time.risk.is_some() => {}
            Err(reason) => {
                let cause = describe_risk(time, &reason, gpus, ledger, now_ms);
                updated.risk = Some(cause.clone());
                entry = Some(self.warning(booking, time, "may not start on time", cause));
            }
        }
        if updated.from_ms <= now_ms + PREPARE_AHEAD_MS && ledger.waiting_request(id).is_none() {
            ledger.waiting.push(request);
        }
        let mut times = ledger
            .bookings
            .iter_mut()
            .flat_map(|booking| &mut booking.times);
        *times.find(|time| time.id == *id)? = updated;
        entry
    }

    fn warning(&self, booking: &Booking, time: &BookedTime, what: &str, cause: String) -> Entry {
        let when = describe_time(&(time.from_ms..time.until_ms), &TimeZone::system());
        let summary = format!(
            "{}'s booking {} of {} for {when} {what}",
            booking.actor.name,
            time.id,
            booking.describe()
        );
        let remedy = "migdeck ends no process. A booking starts as soon as its capacity is free.";
        Entry {
            problem: Some(Problem::new(Code::NoRoom, cause, remedy)),
            booking_at_risk: Some(Box::new(BookingSummary {
                id: time.id.clone(),
                user: Actor::person(&booking.actor.name),
            })),
            ..self.entry(&Actor::migdeck(Channel::Daemon), summary, None)
        }
    }
}

/// Names what holds the booked places and is not going to end by itself, if there is such a thing.
fn describe_risk(
    time: &BookedTime,
    reason: &WaitReason,
    gpus: &[Gpu],
    ledger: &Ledger,
    now_ms: u64,
) -> String {
    if !matches!(reason, WaitReason::NoRoom { .. }) {
        return reason.to_string();
    }
    for grant in &time.grants {
        let Some(gpu) = gpus.iter().find(|gpu| gpu.id.uuid == grant.gpu.uuid) else {
            return format!("{} is no longer there.", grant.gpu);
        };
        if let Some(problem) = gpu.problem.clone().or(gpu.cordon_notice()) {
            return problem.about(&gpu.id).message;
        }
        let booked_mask = grant
            .place
            .as_ref()
            .map_or(u64::MAX, |place| gpu.mask_of(place));
        let mut holds = gpu.all_holds();
        holds.retain(|held| {
            let place = held.place.as_ref();
            let leases = ledger.leases_on(&gpu.id.uuid, place, now_ms);
            let ends_in_time = !leases.is_empty()
                && leases
                    .iter()
                    .all(|lease| lease.expires_at_ms <= time.from_ms);
            !ends_in_time && place.is_none_or(|place| gpu.mask_of(place) & booked_mask != 0)
        });
        if let Some(hold) = Hold::most_important(holds.iter().map(|held| &held.hold)) {
            return format!(
                "Its place on {} {}, and no other place is free.",
                gpu.id,
                hold.predicate()
            );
        }
    }
    "Its place can't be provided any more, and no other place is free.".into()
}
