//! Which provider gets a Node, and whose provider ID it is given.

use wasm_ccm_contract::Absence;

use super::*;

fn absent() -> Cached<Lookup> {
    Cached::Ready(Lookup::Absent(Box::new(Absence { detail: "looked".into(), complete: true })))
}

#[test]
fn only_not_mine_and_absent_pass_a_node_on() {
    for (first, expected) in [
        (Cached::Ready(Lookup::NotMine), Some("second://1")),
        (absent(), Some("second://1")),
        (found("first://1", |_| {}), Some("first://1")),
        (failed(), None),
        (Cached::Pending, None),
        (Cached::Ready(Lookup::Gone("404".into())), None),
    ] {
        let mut world = World::without_plugins();
        world.provider("first", &[Role::Instances, Role::Lifecycle], first);
        world.provider("second", &[Role::Instances, Role::Lifecycle], found("second://1", |_| {}));
        assert_eq!(world.step(), expected.is_some());
        assert_eq!(
            (world.node.provider_id.as_deref(), world.node.is_initialized()),
            (expected, expected.is_some())
        );
    }
}

#[test]
fn an_unclaimed_node_is_left_alone_by_policies_too() {
    let mut world = World::new();
    world.provider("cloud", &[Role::Instances], Cached::Ready(Lookup::NotMine));
    world.policy("a", labels("a=1"));
    assert!(!world.step());
    assert_eq!(world.reasons, ["WaitingForProvider"]);
}

#[test]
fn the_provider_id_is_the_lifecycle_providers_or_the_node_waits() {
    let mut world = World::without_plugins();
    world.provider("talos", &[Role::Instances], found("talos://1", |_| {}));
    for reply in [absent(), failed()] {
        world.provider("vm", &[Role::Lifecycle], reply);
        assert!(!world.step());
        assert_eq!(world.reasons, ["WaitingForProvider"]);
    }
    world.provider(
        "vm",
        &[Role::Lifecycle],
        found("vm://1", |machine| machine.zone = Some("host-a".into())),
    );
    world.step();
    assert_eq!(
        (world.node.provider_id.as_deref(), world.node.label(keys::ZONE[0])),
        (Some("vm://1"), Some("host-a"))
    );

    world.provider("vm", &[Role::Lifecycle], Cached::Ready(Lookup::NotMine));
    world.step();
    assert_eq!(world.reasons, ["ForeignProviderID"]);
}

#[test]
fn a_node_takes_nothing_from_a_machine_that_replaced_its_own() {
    let machine = |id: &'static str| {
        found("cloud://1", move |machine| {
            (machine.instance_id, machine.labels) = (Some(id.into()), map(&format!("from={id}")))
        })
    };
    let mut world = World::new();
    world.provider("cloud", &[Role::Instances], machine("first"));
    world.expect("from=first");
    world.provider("cloud", &[Role::Instances], machine("second"));
    world.expect("from=first");
    assert_eq!(world.reasons, ["MachineReplaced"]);
    world.by_hand(&format!("{}:NoSchedule", keys::UNINITIALIZED_TAINT), Some(""));
    world.expect("from=second");
}

#[test]
fn what_follows_from_a_lifecycle_provider_stays_while_it_cannot_be_heard() {
    let vm = || found("vm://1", |machine| machine.labels = map("host=a"));
    for (other, own) in [(failed(), vm()), (absent(), failed()), (absent(), absent())] {
        let mut world = World::without_plugins();
        world.provider("talos", &[Role::Instances], found("talos://1", |_| {}));
        world.provider("other", &[Role::Lifecycle], absent());
        world.provider("vm", &[Role::Lifecycle], vm());
        world.policy("rules", labels("rack=1"));
        world.expect("host=a rack=1");

        world.provider("other", &[Role::Lifecycle], other);
        world.provider("vm", &[Role::Lifecycle], own);
        // What the rules would say without the facts of the VM.
        world.policy("rules", labels(""));
        world.expect("host=a rack=1");

        world.provider("other", &[Role::Lifecycle], absent());
        world.provider("vm", &[Role::Lifecycle], vm());
        world.expect("host=a");
    }
}
