//! Maximums and fair shares.

use migdeck_shared::{Code, names};

use migdeck_shared::capacity::*;

use crate::node::{HOUR_MS, Node, person};

/// Enough for one 1g.6gb, and not for two.
const ONE_INSTANCE_MIB: u64 = 7000;

fn maximum(subject: Subject, mib: u64) -> Quota {
    Quota {
        subject,
        share_mib: None,
        max_mib: Some(mib),
    }
}

fn user(name: &str) -> Subject {
    Subject::User { name: name.into() }
}

fn node_where_ana_has_a_lease() -> Node {
    let mut node = Node::new(&["1g.6gb@0"]);
    node.lease("ana", 0, 0);
    node
}

#[test]
fn a_request_over_the_maximum_waits_for_a_lease_to_end_and_blocks_nobody() {
    let mut node = node_where_ana_has_a_lease();
    node.ledger
        .quotas
        .push(maximum(Subject::Default {}, ONE_INSTANCE_MIB));
    node.ask("ana", "1g.6gb");
    node.ask("ben", "1g.6gb");
    assert!(
        matches!(node.reason(0), WaitReason::OverQuota(excess) if excess.subject == user("ana"))
    );
    assert!(node.next().starts_with("ben"));
    node.now_ms = HOUR_MS;
    assert!(node.next().starts_with("ana"));
}

#[test]
fn a_request_that_alone_exceeds_the_maximum_is_refused() {
    let mut node = Node::new(&[""]);
    node.ledger
        .quotas
        .push(maximum(user("ana"), ONE_INSTANCE_MIB));
    node.ask("ana", "2g.12gb");
    assert_eq!(node.admit_last().unwrap_err().code, Code::OverQuota);
}

#[test]
fn a_users_own_quota_replaces_the_default_but_not_the_groups() {
    let mut node = node_where_ana_has_a_lease();
    node.ledger.quotas = vec![
        maximum(Subject::Default {}, 1),
        maximum(user("ben"), 50_000),
    ];
    node.ask("ben", "1g.6gb");
    assert!(node.next().starts_with("ben"));

    let lab = Subject::Group { name: "lab".into() };
    node.ledger
        .quotas
        .push(maximum(lab.clone(), ONE_INSTANCE_MIB));
    assert!(matches!(node.reason(0), WaitReason::OverQuota(excess) if excess.subject == lab));
}

#[test]
fn a_fair_share_decides_the_order_and_refuses_nobody() {
    let mut node = node_where_ana_has_a_lease();
    node.ledger.quotas.push(Quota {
        subject: Subject::Default {},
        share_mib: Some(1000),
        max_mib: None,
    });
    node.ask("ana", "1g.6gb");
    assert!(node.next().starts_with("ana"));
    node.ask("ben", "1g.6gb");
    assert!(node.next().starts_with("ben"));
}

#[test]
fn a_profile_counts_as_the_size_in_its_name() {
    let profile = |name: &str| Size::Profile(name.into());
    for (quota, size, count, is_admitted) in [
        ("20G", names::parse_size("20G").unwrap(), 1, true),
        ("80G", profile("7g.80gb"), 1, true),
        ("80G", profile("1g.10gb"), 8, true),
        ("80G", profile("1g.10gb"), 9, false),
        ("79G", profile("7g.80gb"), 1, false),
    ] {
        let mut node = Node::new(&["h100-80gb-sxm:"; 2]);
        node.ledger.quotas = vec![maximum(user("ana"), names::parse_quota(quota).unwrap())];
        let request = node.ask("ana", "");
        request.size = size.clone();
        request.owners = vec![person("ana"); count];
        assert_eq!(node.admit_last().is_ok(), is_admitted, "{count} × {size}");
        assert_eq!(
            node.decide().next.is_some(),
            is_admitted,
            "{count} × {size}"
        );
    }
}

#[test]
fn an_excess_is_reported_in_the_unit_of_the_quota() {
    let mut node = Node::new(&[""]);
    node.ledger.quotas = vec![maximum(user("ana"), names::parse_quota("20G").unwrap())];
    node.ask("ana", "4g.24gb");
    assert_eq!(
        node.admit_last().unwrap_err().message,
        "With this request, ana would have 24 GB, but the quota's maximum is 20 GB."
    );
    assert_eq!(Quota::format_amount(20 * 1024), "20 GiB");
}
