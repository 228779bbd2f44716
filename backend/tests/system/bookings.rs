//! Bookings and limits, in process and with a manual clock.

use std::time::Duration;

use jiff::Timestamp;
use migdeck::clock::Clock;
use migdeck::node::leases::owning_process;
use migdeck::wiring::Node;
use migdeck_shared::api::{Actor, LeaseRequest, RequestStatus, Role};
use migdeck_shared::capacity::{LeaseLimits, Quota, Repeat, Subject, Term};
use migdeck_shared::{Code, Problem};

use crate::lease_expiry::set_on_demand;
use crate::rig::{Rig, actor};

pub const MINUTE_MS: u64 = 60_000;
pub const HOUR_MS: u64 = 60 * MINUTE_MS;

/// A time in Berlin, in March 2030. The clocks go forward on the 31st.
fn at(day: u8, time: &str) -> u64 {
    let text = format!("2030-03-{day:02}T{time}[Europe/Berlin]");
    let time: jiff::ZonedDateTime = text.parse().unwrap();
    time.timestamp().as_millisecond() as u64
}

fn start(gpus: &[&str]) -> (Rig, Node) {
    let rig = Rig::new(gpus);
    let node = rig.node_with_clock(rig.simulated(), Clock::manual(at(18, "09:00")));
    set_on_demand(&node);
    (rig, node)
}

pub fn member(name: &str) -> Actor {
    Actor {
        name: name.into(),
        ..actor(Role::Member)
    }
}

fn wanting(profile: &str, term: Option<Term>) -> LeaseRequest {
    LeaseRequest {
        profile: Some(profile.into()),
        term,
        ..LeaseRequest::default()
    }
}

fn booking(profile: &str, from_ms: u64, until_ms: u64) -> LeaseRequest {
    LeaseRequest {
        from_ms: Some(from_ms),
        time_zone: Some("Europe/Berlin".into()),
        ..wanting(profile, Some(Term::UntilMs(until_ms)))
    }
}

fn ask(node: &Node, user: &str, request: &LeaseRequest) -> Result<RequestStatus, Problem> {
    node.leases.request(&member(user), request, None)
}

fn advance_to(node: &Node, ms: u64) {
    node.clock
        .advance(Duration::from_millis(ms - node.clock.now_ms()));
    node.leases.run_round().unwrap();
}

fn owners(node: &Node) -> Vec<String> {
    let leases = node.leases.ledger().unwrap().leases.into_iter();
    leases.map(|lease| lease.owner.name).collect()
}

#[test]
fn a_class_gets_its_instances_shortly_before_each_start() {
    let (rig, node) = start(&["a30: 4g.24gb@0"]);
    let class = LeaseRequest {
        users: ["ana", "bo", "chen"].map(String::from).into(),
        repeat: Some(Repeat::Weekly),
        ..booking("1g.6gb", at(19, "14:00"), at(19, "16:00"))
    };
    let booked = node
        .leases
        .request(&actor(Role::Operator), &class, None)
        .unwrap();
    assert_eq!(booked.booking.unwrap().times.len(), 12);

    for day in [19, 26] {
        advance_to(&node, at(day, "13:54"));
        assert_eq!(owners(&node), [""; 0]);
        advance_to(&node, at(day, "13:56"));
        assert_eq!(owners(&node), ["ana", "bo", "chen"]);
        assert_eq!(rig.shown(0).matches("1g.6gb").count(), 3);
        advance_to(&node, at(day, "16:00"));
        assert_eq!(owners(&node), [""; 0]);
    }
    let refusal = node.leases.release(&member("ana"), &booked.id).unwrap_err();
    assert_eq!(
        refusal.code,
        Code::Forbidden,
        "one student can't cancel it for all"
    );
    node.leases
        .release(&actor(Role::Operator), &format!("{}-3", booked.id))
        .unwrap();
    assert_eq!(node.leases.ledger().unwrap().bookings[0].times.len(), 9);
    node.leases
        .release(&actor(Role::Operator), &booked.id)
        .unwrap();
    assert_eq!(node.leases.ledger().unwrap().bookings, []);
}

#[test]
fn a_repeat_keeps_its_local_time_when_the_clocks_change() {
    let (_rig, node) = start(&["a30"]);
    let utc_times = |from, until| {
        let daily = LeaseRequest {
            repeat: Some(Repeat::Daily),
            repeat_until_ms: Some(at(31, "23:59")),
            ..booking("1g.6gb", at(30, from), at(30, until))
        };
        let times = ask(&node, "ana", &daily).unwrap().booking.unwrap().times;
        let utc = |ms: u64| {
            Timestamp::from_millisecond(ms as i64)
                .unwrap()
                .strftime("%H:%M")
                .to_string()
        };
        Vec::from_iter(
            times
                .iter()
                .map(|time| format!("{}-{}", utc(time.from_ms), utc(time.until_ms))),
        )
    };
    assert_eq!(utc_times("14:00", "16:00"), ["13:00-15:00", "12:00-14:00"]);
    assert_eq!(
        utc_times("02:00", "03:00"),
        ["01:00-02:00", "01:00-02:00"],
        "the skipped hour"
    );
}

#[test]
fn a_conflict_is_refused_with_the_nearest_time_that_works() {
    let (_rig, node) = start(&["a30"]);
    ask(
        &node,
        "ana",
        &booking("4g.24gb", at(26, "10:00"), at(26, "18:00")),
    )
    .unwrap();
    let remedy = |request: &LeaseRequest| {
        let refusal = ask(&node, "bo", request).unwrap_err();
        assert_eq!(refusal.code, Code::NoRoom);
        assert!(refusal.message.contains("Tue 2030-03-26"), "{refusal}");
        refusal.remedy
    };
    let late = booking("1g.6gb", at(26, "16:00"), at(26, "19:00"));
    assert_eq!(
        remedy(&late),
        "The nearest time that works is Tue 2030-03-26 18:00 to 21:00 CET."
    );
    let weekly = LeaseRequest {
        repeat: Some(Repeat::Weekly),
        ..booking("1g.6gb", at(19, "09:30"), at(19, "11:30"))
    };
    assert_eq!(
        remedy(&weekly),
        "The nearest time that works is Tue 2030-03-19 08:00 to 10:00 CET."
    );
    assert_eq!(node.leases.ledger().unwrap().bookings.len(), 1);
    ask(
        &node,
        "bo",
        &booking("1g.6gb", at(26, "18:00"), at(26, "21:00")),
    )
    .unwrap();
}

#[test]
fn a_later_request_or_renewal_is_shortened_or_kept_out_of_a_booking() {
    let (_rig, node) = start(&["a30"]);
    ask(
        &node,
        "ana",
        &booking("4g.24gb", at(18, "12:00"), at(18, "13:00")),
    )
    .unwrap();
    let too_long = LeaseRequest {
        no_wait: true,
        ..wanting("1g.6gb", Some(Term::ForMs(4 * HOUR_MS)))
    };
    let refusal = ask(&node, "bo", &too_long).unwrap_err();
    assert!(
        refusal
            .message
            .contains("is booked before this lease would end"),
        "{refusal}"
    );

    let shortened = ask(&node, "bo", &wanting("1g.6gb", None)).unwrap();
    assert_eq!(shortened.leases[0].expires_at_ms, at(18, "12:00"));
    assert!(shortened.offer.unwrap().contains("shortened to 3 h"));
    let renewal = node
        .leases
        .renew(&member("bo"), &shortened.id, Term::ForMs(4 * HOUR_MS));
    assert_eq!(renewal.unwrap_err().code, Code::Conflict);

    advance_to(&node, at(18, "11:58"));
    assert_eq!(owners(&node), ["bo"]);
    advance_to(&node, at(18, "12:00"));
    assert_eq!(owners(&node), ["ana"]);
}

#[test]
fn a_booking_moves_away_from_a_job_or_warns_ahead_and_starts_when_the_job_ends() {
    let (rig, node) = start(&["a30: 2g.12gb@0 2g.12gb@2"]);
    let id = ask(
        &node,
        "ana",
        &booking("2g.12gb", at(18, "12:00"), at(18, "13:00")),
    )
    .unwrap()
    .id;
    let time = || node.leases.ledger().unwrap().booked_time(&id).cloned();
    let start_of = || time().unwrap().grants[0].place.as_ref().unwrap().start;
    // A command without a daemon reads the GPUs again only after a moment.
    let until = |ms, is_done: &dyn Fn() -> bool| {
        advance_to(&node, ms);
        crate::rig::eventually("the next sample", || {
            node.leases.run_round().unwrap();
            is_done().then_some(())
        });
    };
    assert_eq!(start_of(), 0);
    rig.run_job(0, 0, "python long.py");
    until(at(18, "11:10"), &|| start_of() == 2);

    rig.run_job(0, 2, "python longer.py");
    until(at(18, "11:20"), &|| time().unwrap().risk.is_some());
    advance_to(&node, at(18, "12:10"));
    assert_eq!(owners(&node), [""; 0]);
    let warnings = Vec::from_iter(
        rig.entries()
            .into_iter()
            .filter(|entry| entry.booking_at_risk.is_some()),
    );
    assert_eq!(warnings.len(), 1);
    assert_eq!(warnings[0].at_ms, at(18, "11:20"));
    assert!(
        warnings[0]
            .problem
            .as_ref()
            .unwrap()
            .message
            .contains("is busy with python")
    );

    rig.edit(|machine| _ = machine.gpus[0].jobs.remove(0));
    until(at(18, "12:20"), &|| owners(&node) == ["ana"]);
}

#[test]
fn a_booking_that_passed_while_migdeck_was_down_is_on_record_as_missed() {
    let (rig, node) = start(&["a30"]);
    ask(
        &node,
        "ana",
        &booking("1g.6gb", at(18, "12:00"), at(18, "13:00")),
    )
    .unwrap();
    advance_to(&node, at(18, "13:00"));
    assert_eq!(node.leases.ledger().unwrap().bookings, []);
    assert!(rig.entries().pop().unwrap().summary.ends_with("was missed"));
}

#[test]
fn a_booking_keeps_its_part_of_the_quota() {
    let (_rig, node) = start(&["a30", "a100-40gb"]);
    let quota = Quota {
        subject: Subject::Default {},
        share_mib: None,
        max_mib: Some(12_000),
    };
    node.leases.set_quota(&actor(Role::Admin), &quota).unwrap();
    ask(
        &node,
        "ana",
        &booking("2g.12gb", at(18, "12:00"), at(18, "13:00")),
    )
    .unwrap();
    let second = ask(
        &node,
        "ana",
        &booking("1g.6gb", at(18, "12:30"), at(18, "14:00")),
    )
    .unwrap_err();
    assert_eq!(second.code, Code::OverQuota);
    assert!(second.remedy.contains("13:00 to 14:30"), "{second}");
    let overlapping = ask(
        &node,
        "ana",
        &wanting("1g.6gb", Some(Term::ForMs(4 * HOUR_MS))),
    )
    .unwrap();
    assert!(overlapping.waiting.unwrap().waits_for.contains("quota"));
    let before = ask(&node, "ana", &wanting("1g.5gb", Some(Term::ForMs(HOUR_MS)))).unwrap();
    let renewal = node
        .leases
        .renew(&member("ana"), &before.id, Term::ForMs(4 * HOUR_MS));
    assert_eq!(renewal.unwrap_err().code, Code::Conflict);
}

#[test]
fn limits_bound_the_length_the_number_and_the_renewals_of_leases() {
    let (_rig, node) = start(&["a30"]);
    let default = LeaseLimits {
        max_duration_ms: Some(2 * HOUR_MS),
        max_leases: Some(1),
        max_renewals: Some(1),
        ..LeaseLimits::none(Subject::Default {})
    };
    let own = LeaseLimits {
        max_leases: Some(2),
        ..LeaseLimits::none(Subject::User { name: "Bo".into() })
    };
    for limits in [default, own] {
        node.leases
            .set_limits(&actor(Role::Admin), &limits)
            .unwrap();
    }
    let too_long = ask(
        &node,
        "bo",
        &wanting("1g.6gb", Some(Term::ForMs(3 * HOUR_MS))),
    )
    .unwrap_err();
    assert_eq!(too_long.message, "A lease of bo may last at most 2 h.");
    assert!(
        ask(
            &node,
            "ana",
            &booking("1g.6gb", at(19, "10:00"), at(19, "13:00"))
        )
        .is_err()
    );

    let first = ask(&node, "ana", &wanting("1g.6gb", None)).unwrap();
    assert_eq!(first.leases[0].expires_at_ms, at(18, "11:00"));
    let second = ask(&node, "ana", &wanting("1g.6gb", None)).unwrap();
    assert_eq!(
        second.waiting.unwrap().waits_for,
        "ana may have at most 1 lease at once."
    );
    node.leases.release(&member("ana"), &second.id).unwrap();
    let command = LeaseRequest {
        tether: owning_process(true),
        count: Some(2),
        ..wanting("1g.6gb", None)
    };
    assert_eq!(ask(&node, "bo", &command).unwrap().leases.len(), 2);

    let renew = |hours| {
        node.leases
            .renew(&member("ana"), &first.id, Term::ForMs(hours * HOUR_MS))
    };
    advance_to(&node, at(18, "10:00"));
    assert_eq!(renew(3).unwrap_err().code, Code::OverQuota);
    renew(2).unwrap();
    advance_to(&node, at(18, "11:00"));
    assert!(
        renew(2)
            .unwrap_err()
            .message
            .contains("can't be renewed again")
    );
    assert_eq!(
        owners(&node),
        ["ana"],
        "the limit ends a command's lease too"
    );
}

#[test]
fn all_of_a_users_or_a_classs_leases_are_released_at_once() {
    let (_rig, node) = start(&["a30"]);
    for user in ["ana", "ana", "bo", "chen", "ana"] {
        ask(&node, user, &wanting("1g.6gb", None)).unwrap();
    }
    let class = ["bo", "Chen"].map(String::from);
    assert_eq!(
        node.leases
            .release_all(&member("bo"), &class)
            .unwrap_err()
            .code,
        Code::Forbidden
    );
    let summary = node.leases.release_all(&member("ana"), &[]).unwrap();
    assert_eq!(summary, "Released 2 leases, and cancelled 1 request");
    assert_eq!(owners(&node), ["bo", "chen"]);
    node.leases
        .release_all(&actor(Role::Operator), &class)
        .unwrap();
    assert_eq!(owners(&node), [""; 0]);
}

#[test]
fn the_command_line_books_in_local_time_and_names_what_is_wrong() {
    let rig = Rig::new(&["a30"]);
    rig.migdeck(&["gpu", "0", "on-demand", "on"]).succeeded();
    let book = |times: &[&str]| {
        let mut command = rig.command(&["request", "--memory", "4G", "--json"]);
        crate::rig::run(command.args(times).env("TZ", "America/New_York"))
    };
    for until in ["16:00", "2h", "tuesday 16:00"] {
        let answer = book(&[
            "--from",
            "tuesday 14:00",
            "--until",
            until,
            "--repeat",
            "weekly",
        ]);
        let status: RequestStatus = serde_json::from_str(&answer.succeeded()).unwrap();
        for time in status.booking.unwrap().times {
            let start = Timestamp::from_millisecond(time.from_ms as i64).unwrap();
            let start =
                start.to_zoned_datetime(migdeck::clock::time_zone("America/New_York").unwrap());
            assert_eq!(start.strftime("%a %H:%M").to_string(), "Tue 14:00");
            assert_eq!(time.until_ms - time.from_ms, 2 * HOUR_MS, "{until}");
        }
    }
    assert!(
        rig.migdeck(&["leases"])
            .succeeded()
            .contains("weekly, 12 left")
    );
    for (times, words) in [
        (&["--from", "2020-01-01"][..], "start has passed"),
        (
            &["--from", "2d", "--until", "2020-01-01"],
            "is not after --from",
        ),
        (&["--from", "300d"], "27 weeks"),
        (
            &["--from", "1d", "--until", "30h", "--repeat", "daily"],
            "before its next repeat",
        ),
        (&["--from", "1d", "--way", "mps"], "can't be booked"),
    ] {
        let refusal = book(times);
        assert!(
            refusal.code == Some(1) && refusal.out.contains(words),
            "{refusal:?}"
        );
    }
}

#[test]
fn the_lease_of_a_command_gives_way_to_a_booking_after_a_warning() {
    let (rig, node) = start(&["a30"]);
    ask(
        &node,
        "ana",
        &booking("4g.24gb", at(18, "12:00"), at(18, "13:00")),
    )
    .unwrap();
    let command = LeaseRequest {
        tether: owning_process(true),
        ..wanting("1g.6gb", Some(Term::ForMs(MINUTE_MS)))
    };
    ask(&node, "bo", &command).unwrap();
    advance_to(&node, at(18, "11:30"));
    assert_eq!(owners(&node), ["bo"]);
    assert!(rig.entries().pop().unwrap().booking_at_risk.is_some());
    advance_to(&node, at(18, "12:00"));
    assert_eq!(owners(&node), ["ana"]);
}

#[test]
fn a_renewal_does_not_take_the_only_media_engines_from_a_booking() {
    let (_rig, node) = start(&["h100"]);
    let hour = Some(Term::ForMs(HOUR_MS));
    ask(&node, "ana", &wanting("1g.10gb", hour)).unwrap();
    ask(
        &node,
        "bo",
        &booking("1g.10gb+me", at(18, "11:00"), at(18, "12:00")),
    )
    .unwrap();
    let id = ask(&node, "chen", &wanting("1g.10gb+me", hour)).unwrap().id;
    let renewal = node
        .leases
        .renew(&member("chen"), &id, Term::ForMs(5 * HOUR_MS));
    assert_eq!(renewal.unwrap_err().code, Code::Conflict);
}

#[test]
fn a_booking_does_not_jump_the_queue() {
    let (_rig, node) = start(&["a30"]);
    for user in ["ana", "bo"] {
        ask(
            &node,
            user,
            &wanting("4g.24gb", Some(Term::ForMs(2 * HOUR_MS))),
        )
        .unwrap();
    }
    let refusal = ask(
        &node,
        "chen",
        &booking("1g.6gb", at(18, "11:00"), at(18, "12:00")),
    )
    .unwrap_err();
    assert!(refusal.remedy.contains("13:00 to 14:00"), "{refusal}");
}

#[test]
fn a_setting_that_breaks_a_booking_days_ahead_causes_a_warning_at_once() {
    let (rig, node) = start(&["a30"]);
    ask(
        &node,
        "ana",
        &booking("1g.6gb", at(25, "12:00"), at(25, "13:00")),
    )
    .unwrap();
    let gpu = node.sampler.latest_gpus().remove(0).id;
    node.leases
        .set_on_demand(&actor(Role::Admin), &gpu, false)
        .unwrap();
    advance_to(&node, at(18, "09:01"));
    assert!(
        rig.entries()
            .pop()
            .unwrap()
            .summary
            .ends_with("may not start on time")
    );
}
