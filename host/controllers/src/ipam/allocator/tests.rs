//! The allocator's rules, one at a time.

use super::*;

fn net(text: &str) -> IpNet {
    text.parse().unwrap()
}

fn pool(prefix: &str, mask: u8) -> Pool {
    Pool { prefix: net(prefix), mask, exact: false }
}

fn observed(version: &str, ranges: &[&str]) -> ObservedNode {
    let ranges = ranges.iter().map(|range| net(range)).collect();
    ObservedNode { version: version.into(), ranges, addresses: Vec::new() }
}

/// Registers a Node at version 1 and gives its ranges, or the refusal.
fn join(allocator: &mut Allocator, name: &str, pools: &[Pool], services: &[IpNet]) -> String {
    allocator.observe(name, observed("1", &[]));
    let wanted: Vec<_> = pools.iter().map(|pool| vec![*pool]).collect();
    match allocator.reserve(name, "1", &wanted, services) {
        Ok(all) => all.iter().map(|one| one.range.to_string()).collect::<Vec<_>>().join(" "),
        Err(refusal) => refusal.to_string(),
    }
}

#[test]
fn a_range_whose_write_may_still_land_stays_with_its_node() {
    let (mut allocator, pools) = (Allocator::default(), [pool("10.0.0.0/23", 24)]);
    assert_eq!(join(&mut allocator, "w1", &pools, &[]), "10.0.0.0/24");
    assert_eq!(join(&mut allocator, "w2", &pools, &[]), "10.0.1.0/24");
    assert_eq!(join(&mut allocator, "w1", &pools, &[]), "10.0.0.0/24");
    assert!(join(&mut allocator, "w3", &pools, &[]).contains("no free /24"));

    assert!(!allocator.observe("w2", observed("2", &["10.0.1.0/24"])));
    assert!(allocator.observe("w1", observed("2", &[])));
    assert_eq!(allocator.reserve("w1", "1", &[pools.into()], &[]), Err(Refusal::Stale));
    assert_eq!(join(&mut allocator, "w3", &pools, &[]), "10.0.0.0/24");
}

#[test]
fn freed_ranges_are_reused_last_and_the_oldest_first() {
    let (mut allocator, pools) = (Allocator::default(), [pool("10.0.0.0/22", 24)]);
    for name in ["a", "b", "c"] {
        join(&mut allocator, name, &pools, &[]);
    }
    allocator.forget("c");
    allocator.forget("a");
    assert_eq!(
        ["d", "e", "f"].map(|name| join(&mut allocator, name, &pools, &[])),
        ["10.0.3.0/24", "10.0.2.0/24", "10.0.0.0/24"]
    );
}

#[test]
fn a_new_leader_leaves_gaps_for_last() {
    let (mut allocator, pools) = (Allocator::default(), [pool("10.0.0.0/22", 24)]);
    allocator.observe("old", observed("1", &["10.0.2.0/24"]));
    assert_eq!(
        ["a", "b"].map(|name| join(&mut allocator, name, &pools, &[])),
        ["10.0.3.0/24", "10.0.0.0/24"]
    );
}

#[test]
fn huge_pools_and_obstacles_cost_no_more_than_small_ones() {
    let mut allocator = Allocator::default();
    allocator.observe("old", observed("1", &["fd00:8000::/18"]));
    let ranges = join(&mut allocator, "a", &[pool("fd00::/8", 120)], &[net("fd00:c000::/18")]);
    assert_eq!(ranges, "fd01::/120");
    let last = [pool("255.255.255.0/24", 24), pool("ffff::/16", 16)];
    assert_eq!(join(&mut allocator, "b", &last, &[]), "255.255.255.0/24 ffff::/16");
    assert!(join(&mut allocator, "c", &last, &[]).contains("no free"));
}

#[test]
fn one_full_family_reserves_nothing_of_the_other() {
    let mut allocator = Allocator::default();
    let pools = [pool("10.0.0.0/16", 24), pool("fd00::/64", 64)];
    join(&mut allocator, "a", &pools, &[]);
    assert!(join(&mut allocator, "b", &pools, &[]).starts_with("fd00::/64 has no free /64"));
    assert_eq!(join(&mut allocator, "c", &pools[..1], &[]), "10.0.1.0/24");
}

#[test]
fn no_cut_range_contains_a_known_address() {
    let (mut allocator, pools) = (Allocator::default(), [pool("2001:db8::/64", 80)]);
    let addresses = vec!["2001:db8::1".parse().unwrap()];
    allocator.observe("a", ObservedNode { addresses, ..observed("1", &[]) });
    allocator.describe("a", vec!["2001:db8:0:0:1::9".parse().unwrap()]);
    assert_eq!(join(&mut allocator, "b", &pools, &[]), "2001:db8:0:0:2::/80");

    let exact = [Pool { exact: true, ..pool("2001:db8::/112", 112) }];
    assert_eq!(join(&mut allocator, "a", &exact, &[]), "2001:db8::/112");
}

#[test]
fn an_exact_range_waits_for_the_node_that_holds_it() {
    let mut allocator = Allocator::default();
    let exact = [Pool { exact: true, ..pool("10.0.0.0/24", 24) }];
    allocator.observe("old", observed("1", &["10.0.0.128/25"]));
    assert!(join(&mut allocator, "new", &exact, &[]).contains("that of Node old"));
    allocator.forget("old");
    assert!(join(&mut allocator, "new", &exact, &[net("10.0.0.0/8")]).contains("--service"));
    assert_eq!(join(&mut allocator, "new", &exact, &[]), "10.0.0.0/24");
}
