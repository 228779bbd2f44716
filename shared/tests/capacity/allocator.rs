//! Where a lease is placed.

use migdeck_shared::capacity::*;
use migdeck_shared::{Code, Place};

use crate::node::{HOUR_MS, Node, person};

#[test]
fn an_idle_instance_is_preferred_to_a_new_one() {
    let mut node = Node::new(&["", "1g.6gb@2"]);
    node.ask("ana", "1g.6gb");
    assert_eq!(node.next(), "ana: 1g.6gb@2 on GPU 1");
}

#[test]
fn a_new_instance_leaves_the_most_room_for_large_ones() {
    let mut node = Node::new(&["", "1g.6gb@2!"]);
    node.ask("ana", "1g.6gb");
    assert_eq!(node.next(), "ana: 1g.6gb@3 on GPU 1");
}

#[test]
fn a_gpu_that_is_not_on_demand_offers_only_its_instances() {
    let mut node = Node::new(&["2g.12gb@2"]);
    node.gpus[0].on_demand = false;
    node.ask("ana", "").size = Size::MemoryMib(1000);
    assert_eq!(node.next(), "ana: 2g.12gb@2 on GPU 0");
    node.ask("ben", "4g.24gb");
    assert_eq!(node.admit_last().unwrap_err().code, Code::DoesNotFit);
}

#[test]
fn a_request_gets_all_its_leases_or_none() {
    let mut node = Node::new(&["1g.6gb@0!"]);
    node.ask("ana", "1g.6gb").owners = vec![person("ana"); 4];
    assert_eq!(
        node.shortage(0),
        Shortage::Partial {
            available: 3,
            wanted: 4
        }
    );
}

#[test]
fn a_lease_holds_its_instance_until_it_expires() {
    let mut node = Node::new(&["4g.24gb@0"]);
    node.lease("ana", 0, 0);
    node.ask("ben", "4g.24gb");
    node.now_ms = HOUR_MS - 1;
    assert_eq!(node.shortage(0), Shortage::Full);
    node.now_ms = HOUR_MS;
    assert_eq!(node.next(), "ben: 4g.24gb@0 on GPU 0");
}

#[test]
fn a_gpu_is_not_reshaped_during_its_cooldown() {
    let mut node = Node::new(&[""]);
    node.ledger.rests.push(Cooldown {
        gpu: "GPU-0".into(),
        until_ms: 10,
        cause: "Broken.".into(),
    });
    node.ask("ana", "4g.24gb");
    assert_eq!(
        node.shortage(0),
        Shortage::Cooldown {
            cause: "Broken.".into()
        }
    );
    node.now_ms = 10;
    assert_eq!(node.next(), "ana: 4g.24gb@0 on GPU 0");
}

#[test]
fn excluded_gpus_and_places_are_not_allocated() {
    let mut node = Node::new(&["", ""]);
    node.ask("ana", "2g.12gb");
    let mut allocator = Allocator::now(&node.gpus, &node.ledger, 0);
    allocator.exclude_gpu(&"GPU-0".into());
    allocator.exclude_place(&"GPU-1".into(), &Place::new("1g.6gb", 1));
    let (_, grants) = choose_next_request(allocator, &node.ledger, 0)
        .next
        .unwrap();
    assert!(grants[0].is_on(&"GPU-1".into(), Some(&Place::new("2g.12gb", 2))));
}

#[test]
fn a_shared_device_is_full_when_its_seats_or_its_memory_are_taken() {
    for (seats, memory_mib) in [(2, 1000), (8, 10_000)] {
        let mut node = Node::new(&["4g.24gb@0"]);
        node.ledger.shares.push(Share {
            gpu: "GPU-0".into(),
            place: Some(Place::new("4g.24gb", 0)),
            way: SharingMode::TimeSlicing,
            seats,
        });
        let request = node.ask("ana", "");
        request.size = Size::MemoryMib(memory_mib);
        request.way = SharingMode::TimeSlicing;
        let seat = node.decide().next.unwrap().1.remove(0);
        for has_room in [true, false] {
            node.add_lease("ben", seat.clone());
            assert_eq!(node.decide().next.is_some(), has_room);
            assert_eq!(
                node.ledger.has_seat(&node.gpus, &seat, &person("ana"), 0),
                has_room
            );
        }
    }
}

#[test]
fn an_exact_name_on_any_gpu_beats_a_near_one_even_while_it_is_busy() {
    for (a30, expected) in [
        ("1g.6gb@0", "ana: 1g.6gb@0 on GPU 1"),
        ("4g.24gb@0!", "nobody"),
    ] {
        let mut node = Node::new(&["a100-40gb: 1g.5gb@0", a30]);
        node.ask("ana", "1g.6gb");
        assert_eq!(node.next(), expected);
    }
    let mut node = Node::new(&["a100-40gb: 1g.5gb@0"]);
    node.ask("ana", "1g.6gb");
    assert_eq!(node.next(), "ana: 1g.5gb@0 on GPU 0");
}

#[test]
fn a_profile_id_is_served_unless_it_is_unknown_or_has_several_meanings() {
    let mut node = Node::new(&["", "a100-40gb: 1g.5gb@0"]);
    node.ask("ana", "19");
    assert_eq!(node.admit_last(), Ok(SharingMode::Instance));
    assert_eq!(node.next(), "ana: 1g.5gb@0 on GPU 1");
    node.ask("ben", "14");
    assert_eq!(
        node.admit_last().unwrap_err().remedy,
        "Ask for 1g.6gb or 2g.10gb by name."
    );
    node.ask("cem", "99");
    assert_eq!(node.admit_last().unwrap_err().code, Code::UnknownProfile);
}

#[test]
fn an_idle_compute_instance_is_leased_beside_a_busy_one_and_only_once() {
    let mut node = Node::new(&["4g.24gb@0[1,1,1,1]", "4g.24gb@0[2,1!,1]"]);
    node.ask("ana", "1c.4g.24gb").owners = vec![person("ana"); 5];
    let grants = node.decide().next.unwrap().1;
    let chosen: Vec<(u32, u8)> = grants
        .iter()
        .map(|grant| (grant.gpu.index, grant.compute.unwrap().start))
        .collect();
    assert_eq!(chosen, [(1, 3), (0, 0), (0, 1), (0, 2), (0, 3)]);
    node.add_lease("ben", grants[0].clone());
    assert_eq!(
        node.shortage(0),
        Shortage::Partial {
            available: 4,
            wanted: 5
        }
    );
}
