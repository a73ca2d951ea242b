//! What a record on a Node is trusted for, and whose it is.

use wasm_ccm_kube::install::Install;

use super::ownership::{may_taint, tainting};
use super::*;

const RESTRICTED: &str = "node-restriction.kubernetes.io/x";

impl World {
    fn as_kubelet(&mut self, annotation: &str, value: &str) {
        let keys = [((Kind::Annotation, annotation.into()), Some(value.into()))].into();
        self.write(&Update { keys, ..Update::default() });
    }
}

#[test]
fn nothing_that_a_kubelet_writes_removes_a_taint_or_a_restricted_label_within_a_grant() {
    let mut world = World::new();
    let grant = Grant { taints: vec!["*".into()], labels: vec!["*".into()], ..Grant::default() };
    world.granted_policy("a", grant.clone(), tainting(true));
    world.step();
    let once_true = world.node.annotations.get(keys::MANAGED).unwrap().clone();
    world.granted_policy("a", grant, |_| labels(""));
    world.step();
    assert!(world.node.taints.is_empty());

    world.by_hand("gpu:NoSchedule", Some(""));
    world.by_hand(RESTRICTED, Some("1"));
    world.exceptions.forgotten.insert("gone".into());
    let forged =
        format!(r#"{{"a":{{"labels":["{RESTRICTED}"]}},"gone":{{"taints":["gpu:NoSchedule"]}}}}"#);
    for record in [&*once_true, &forged] {
        for annotation in
            [keys::MANAGED.to_owned(), keys::MANAGED.to_owned() + &Install::default().suffix()]
        {
            world.as_kubelet(&annotation, record);
            world.expect(&format!("{RESTRICTED}=1"));
            assert!(world.node.has_taint("gpu"), "{record}");
        }
    }
}

#[test]
fn a_record_without_a_seal_is_sealed_for_what_its_plugin_still_wants() {
    let mut world = World::new();
    world.step();
    world.by_hand("gpu:NoSchedule", Some(""));
    world.as_kubelet(keys::MANAGED, r#"{"a":{"taints":["gpu:NoSchedule"]}}"#);
    world.granted_policy("a", may_taint(), tainting(false));
    world.expect("");
    world.plugins.retain(|entry| entry.name != "a");
    world.exceptions.forgotten.insert("a".into());
    world.expect("");
    assert!(world.node.taints.is_empty() && world.node.labels.is_empty());
}

#[test]
fn two_installs_leave_each_others_keys_alone_and_a_renamed_one_keeps_its_own() {
    let install = |names: &str, keys: &str| {
        let mut world = World::new();
        world.plugins.install = Install::named(names);
        world.exceptions.forgotten = ["one".into(), "two".into()].into();
        world.policy(&names[..3], labels(keys));
        world.policy("both", labels(&format!("both={}", &names[..3])));
        world
    };
    let (mut one, mut two) = (install("one lease-1", "a=1 same=1"), install("two", "b=2 same=1"));
    one.expect("a=1 same=1 both=one");
    two.node = one.node.clone();
    two.expect("a=1 b=2 same=1 both=one");
    two.policy("two", labels("b=3"));
    two.expect("a=1 b=3 same=1 both=one");
    one.node = two.node.clone();
    assert!(!one.step());

    one.plugins.install = Install::named("one lease-2");
    one.policy("one", labels(""));
    one.expect("b=3 both=one");
}

#[test]
fn a_stored_seal_still_vouches_for_its_record() {
    let mut world = World::new();
    world.plugins.install = Install::named("kube-system/cloud-controller-manager");
    let stored = include_str!("../../../../../tests/frozen/sealed-node.json");
    world.node = serde_json::from_str(stored).unwrap();
    world.policy("a", labels(""));
    world.expect("");
    assert!(world.node.taints.is_empty());
}
