//! The order of the queue, and what waiting requests and queued changes reserve.

use migdeck_shared::api::{Actor, Channel, GpuRequest};
use migdeck_shared::capacity::*;
use migdeck_shared::{Hold, Owner};
use serde_json::json;

use crate::node::{HOUR_MS, Node};
use crate::support;

#[test]
fn the_earliest_request_goes_first() {
    let mut node = Node::new(&[""]);
    node.ask("ana", "1g.6gb").asked_at_ms = 5;
    node.ask("ben", "1g.6gb").asked_at_ms = 4;
    assert!(node.next().starts_with("ben"));
}

#[test]
fn a_small_request_passes_a_large_one_only_outside_its_claim() {
    let mut node = Node::new(&["1g.6gb@0", "2g.12gb@0 1g.6gb@2"]);
    node.lease("eva", 0, 0);
    node.lease("eva", 1, 0);
    node.lease("eva", 1, 2);
    node.ask("ana", "4g.24gb");
    node.ask("ben", "2g.12gb");
    node.ask("cem", "1g.6gb");
    assert_eq!(node.next(), "cem: 1g.6gb@3 on GPU 1");
    assert_eq!(node.shortage(1), Shortage::EarlierRequest);

    let reason = node.reason(0);
    assert_eq!(
        reason.to_string(),
        "There is no room. It is first in line for slices 0–3 of GPU 0."
    );
    assert_eq!(
        reason.without_reservation().to_string(),
        "There is no room."
    );
}

#[test]
fn a_request_behind_a_pin_reserves_nothing() {
    let mut node = Node::new(&["1g.6gb@0"]);
    let owner = Owner::Pin {
        by: "eva".into(),
        note: Default::default(),
    };
    node.gpus[0].instances[0]
        .holds
        .push(Hold::Reservation { owner });
    node.ask("ana", "4g.24gb");
    node.ask("ben", "1g.6gb");
    assert!(node.next().starts_with("ben"));
    let reason = node.reason(0).without_reservation().to_string();
    assert!(reason.contains("is held by eva's pin"), "{reason}");
}

#[test]
fn a_queued_change_keeps_out_only_the_leases_that_would_delay_it() {
    let mut node = Node::new(&["1g.6gb@0"]);
    let target = support::exactly(&[("4g.24gb", 0)]);
    node.ledger.queued.push(QueuedChange {
        id: "q1".into(),
        actor: Actor::migdeck(Channel::Api),
        gpus: vec![GpuRequest::new(&node.gpus[0].id, target)],
        edits: Vec::new(),
        moves: Vec::new(),
        per_gpu: false,
        summary: String::new(),
        reason: None,
        not_before_ms: HOUR_MS,
        gives_up_at_ms: u64::MAX,
        waits_for: String::new(),
    });
    node.ask("ana", "1g.6gb").term = Term::ForMs(HOUR_MS + 1);
    node.ask("ben", "1g.6gb");
    assert_eq!(node.shortage(0), Shortage::QueuedChanges(vec!["q1".into()]));
    assert!(node.next().starts_with("ben"));
}

#[test]
fn a_ledger_of_an_earlier_release_loads_and_is_written_back_the_same() {
    let stored = json!({
        "on_demand": [], "shares": [], "quotas": [], "leases": [], "queued": [], "mps_groups": [],
        "rests": [{"gpu": "GPU-0", "until_ms": 1, "cause": "Broken."}],
        "waiting": [{
            "id": "r1", "actor": Actor::migdeck(Channel::Api), "owners": [],
            "size": {"profile": "1g.6gb"}, "way": "instance", "sm_percent": null,
            "existing_only": false, "term": {"for_ms": 1}, "reason": null, "tether": null,
            "asked_at_ms": 0, "gives_up_at_ms": 1, "waits_for": "There is no room."
        }]
    });
    let ledger: Ledger = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::to_value(ledger).unwrap(), stored);
}

#[test]
fn requests_of_one_size_each_get_their_own_reason() {
    let mut node = Node::new(&["2g.12gb@0 2g.12gb@2"]);
    node.lease("eva", 0, 0);
    node.lease("eva", 0, 2);
    node.ledger.quotas.push(Quota {
        subject: Subject::User { name: "eva".into() },
        share_mib: None,
        max_mib: Some(24_000),
    });
    for user in ["ana", "ben", "eva", "cem"] {
        node.ask(user, "2g.12gb");
    }
    let waiting = node.decide().waiting;
    let reasons: Vec<String> = waiting.iter().map(|(_, why)| why.to_string()).collect();
    assert!(reasons[0].contains("first in line"), "{reasons:?}");
    assert!(reasons[2].contains("eva would have 36 GB"), "{reasons:?}");
    assert_eq!([&reasons[1], &reasons[3]], ["There is no room."; 2]);
}
