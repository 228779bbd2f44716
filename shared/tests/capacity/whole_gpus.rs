//! Which whole GPUs a request gets, and its place in the queue.

use migdeck_shared::capacity::*;
use migdeck_shared::{Memory, Mig, Mode};

use crate::node::{Node, person};

/// GPUs with MIG off, and NVLinks between these pairs.
fn node(count: usize, links: &[(usize, usize)]) -> Node {
    let mut node = Node::new(&vec![""; count]);
    for gpu in &mut node.gpus {
        gpu.pci_bus_id = Some(format!("bus {}", gpu.id.index));
        gpu.mig = Some(Mig::settled(Mode::Off));
        gpu.telemetry.memory = Some(Memory {
            used_mib: 0,
            total_mib: 24_576,
        });
    }
    for &(left, right) in links {
        node.gpus[left].nvlink_peers.push(format!("bus {right}"));
        node.gpus[right].nvlink_peers.push(format!("bus {left}"));
    }
    node
}

fn ask(node: &mut Node, user: &str, count: usize) {
    node.ask(user, WHOLE_GPU).owners = vec![person(user); count];
}

/// Grants the next request, and returns the indices of its GPUs.
fn grant_next(node: &mut Node) -> Vec<u32> {
    let Some((request, grants)) = node.decide().next else {
        return Vec::new();
    };
    let id = request.id.clone();
    node.ledger.waiting.retain(|request| request.id != id);
    for grant in &grants {
        node.add_lease(&id, grant.clone());
    }
    grants.iter().map(|grant| grant.gpu.index).collect()
}

#[test]
fn linked_gpus_are_preferred_and_a_single_one_leaves_pairs_whole() {
    let mut node = node(5, &[(0, 3), (1, 4)]);
    for (user, count, expected) in [
        ("ana", 1, &[2][..]),
        ("bo", 2, &[0, 3]),
        ("chen", 2, &[1, 4]),
    ] {
        ask(&mut node, user, count);
        assert_eq!(grant_next(&mut node), expected);
    }
}

#[test]
fn small_requests_do_not_starve_one_for_several_gpus() {
    let mut node = node(2, &[]);
    ask(&mut node, "ana", 1);
    assert_eq!(grant_next(&mut node), [0]);
    ask(&mut node, "bo", 2);
    ask(&mut node, "chen", 1);
    assert_eq!(grant_next(&mut node), [0; 0]);
    assert_eq!(node.shortage(1), Shortage::EarlierRequest);
    node.ledger.leases.clear();
    assert_eq!(grant_next(&mut node), [0, 1]);
}
