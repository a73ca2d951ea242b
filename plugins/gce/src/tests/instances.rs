//! Finding machines, and telling a missing one from one that cannot be seen.

use std::slice;

use serde_json::json;
use wasm_ccm_sdk::{
    Diagnostics, Failure, FailureKind, Instance, Instances, Power, Purpose, Query, Verdict,
};
use wasm_ccm_sim::gce::Fault;

use super::*;

impl World {
    fn lookup(&self, nodes: &[Node]) -> Vec<Verdict> {
        self.plugin.lookup(&Query::new(Purpose::Describe), nodes).unwrap()
    }

    fn verdict(&self, node: &Node) -> Verdict {
        self.lookup(slice::from_ref(node)).remove(0)
    }

    fn instance(&self, node: &Node) -> Instance {
        match self.verdict(node) {
            Verdict::Found(instance) => instance,
            other => panic!("{other:?}"),
        }
    }

    fn failure(&self, node: &Node) -> Failure {
        match self.verdict(node) {
            Verdict::Failed(failure) => failure,
            other => panic!("{other:?}"),
        }
    }
}

fn kind(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Found(_) => "found",
        Verdict::Gone(_) => "gone",
        Verdict::Absent(absence) if absence.complete => "absent",
        Verdict::Absent(_) => "not seen",
        Verdict::NotMine => "not mine",
        Verdict::Failed(_) => "failed",
    }
}

/// The Node that a machine's kubelet registers this long after the machine's start.
fn registered(world: &World, vm: &Vm, after: Duration) -> Node {
    let started = world.cloud.get(&vm.path()).unwrap()["lastStartTimestamp"].clone();
    let started: jiff::Timestamp = started.as_str().unwrap().parse().unwrap();
    let created_ms = (started + after).as_millisecond().try_into().unwrap();
    Node { created_ms, ..Node::new(&vm.name) }
}

const BOOT: Duration = Duration::from_secs(90);

fn claiming(id: &str) -> Node {
    Node { provider_id: Some(id.into()), ..Node::new("w1") }
}

fn addresses(instance: &Instance) -> Vec<String> {
    instance
        .addresses
        .iter()
        .map(|a| format!("{:?}={}", a.kind, a.value).replace("AddressKind::", ""))
        .collect()
}

#[test]
fn a_machine_in_another_zone_is_described_without_any_setting() {
    let world = World::new("");
    let vm = world.cloud.add(Vm {
        labels: [("team".into(), "shop".into())].into(),
        alias_ranges: vec!["10.4.1.0/24".into()],
        internal_ipv6: Some("fd20:1:2:3:0:1:0:0".into()),
        ..Vm::new("w1", C)
    });
    let instance = world.instance(&Node::new("w1.example.com"));
    assert_eq!(instance.provider_id, "gce://demo-project/us-central1-c/w1");
    assert_eq!(instance.instance_id, Some(vm.id));
    let place = [&instance.zone, &instance.region, &instance.instance_type].map(Option::as_deref);
    assert_eq!(place, [Some(C), Some("us-central1"), Some("e2-medium")]);
    let expected = [
        format!("InternalIp={}", vm.internal_ip),
        format!("ExternalIp={}", vm.external_ip.unwrap()),
        "InternalIp=fd20:1:2:3:0:1::".into(),
    ];
    assert_eq!(addresses(&instance), expected);
    let offers: Vec<&str> = instance.pod_offers.iter().map(|offer| offer.cidr.as_str()).collect();
    assert_eq!(offers, ["10.4.1.0/24", "fd20:1:2:3:0:1::/112"]);
    assert_eq!(
        ["tags.team", "networkTags"].map(|key| instance.fact(key)),
        [Some("shop"), Some("w")]
    );
}

#[test]
fn addresses_follow_the_stack_type_and_are_never_empty() {
    let world = World::new("stack-type = IPV6");
    let vm = world.cloud.add(Vm { external_ipv6: Some("2001:db8::".into()), ..Vm::new("w1", B) });
    world.cloud.power_off(&vm);
    let ipv6 = ["InternalIp=2001:db8::".to_owned(), "ExternalIp=2001:db8::".into()];
    let instance = world.instance(&node_of(&vm));
    assert_eq!(
        addresses(&instance),
        [&ipv6[..], &[format!("InternalIp={}", vm.internal_ip)]].concat()
    );
    assert_eq!((instance.power, instance.evicted), (Power::Stopped, None));

    world.cloud.edit(&vm.path(), |vm| vm["networkInterfaces"][0]["networkIP"] = json!(""));
    assert_eq!(addresses(&world.instance(&node_of(&vm))), ipv6);
}

#[test]
fn settings_limit_or_widen_the_search_and_a_limit_proves_nothing() {
    for (settings, expected) in [
        ("", ["found", "found", "not seen", "absent"]),
        ("multizone = false", ["found", "not seen", "not seen", "absent"]),
        ("multizone = false\nregional = true", ["found", "found", "not seen", "absent"]),
        ("zones = us-central1-c", ["not seen", "found", "not seen", "absent"]),
        ("regions = *\nprojects = 42", ["found", "found", "found", "found"]),
    ] {
        let world = World::new(settings);
        world.cloud.add_project("second", "42");
        for (name, zone) in [("w1", B), ("w2", C), ("w3", "europe-west1-b")] {
            world.node(name, zone);
        }
        world.cloud.add(Vm { project: "second".into(), ..Vm::new("w4", A) });
        let verdicts = world.lookup(&["w1", "w2", "w3", "w4"].map(Node::new));
        assert_eq!(verdicts.iter().map(kind).collect::<Vec<_>>(), expected, "{settings}");
    }
}

#[test]
fn a_name_that_fits_several_machines_needs_more_evidence() {
    let world = World::new("");
    let (_, (second, _)) = (world.node("w1", B), world.node("w1", C));
    assert!(world.failure(&Node::new("w1")).message.contains("fits several machines"));
    let by_ip = Node { provided_ips: vec![second.internal_ip.clone()], ..Node::new("w1") };
    for node in [by_ip, Node::new("w1.us-central1-c.c.demo-project.internal"), node_of(&second)] {
        assert_eq!(world.instance(&node).provider_id, second.provider_id());
    }
}

#[test]
fn an_unreachable_zone_makes_only_its_own_nodes_unknown() {
    let world = World::new("");
    let ((new, _), (lost, claimed)) = (world.node("w1", B), world.node("w2", C));
    world.cloud.destroy(&lost);
    world.cloud.set_unreachable(C, true);
    let verdicts = world.lookup(&[registered(&world, &new, BOOT), Node::new("w2"), claimed]);
    assert_eq!(verdicts.iter().map(kind).collect::<Vec<_>>(), ["found", "failed", "failed"]);
}

#[test]
fn when_the_list_of_all_zones_hangs_the_zones_that_answer_go_on_and_only_one_call_waits() {
    let world = World::new("");
    let [(new, _), (destroyed, gone), (_, silent), (_, far)] =
        [("w1", B), ("w2", B), ("w3", C), ("w4", "europe-west1-b")].map(|(n, z)| world.node(n, z));
    world.cloud.destroy(&destroyed);
    world.hanging.replace(vec!["aggregated", C]);
    let nodes = [registered(&world, &new, BOOT), gone, silent, far, Node::new("w3")];
    for most_seconds in [4, 0] {
        world.host.advance(Duration::from_secs(1));
        let began_ms = clock::now_ms();
        let kinds: Vec<_> = world.lookup(&nodes).iter().map(kind).collect();
        assert_eq!(kinds, ["found", "gone", "failed", "found", "failed"]);
        assert!(clock::now_ms() - began_ms <= most_seconds * 1000);
    }
    world.hanging.take();
    world.host.advance(Duration::from_secs(60));
    assert_eq!(kind(&world.verdict(&Node::new("w3"))), "found");
    assert_eq!(kind(&world.verdict(&Node::new("w9"))), "absent");
}

#[test]
fn lists_that_are_merely_slow_are_waited_for() {
    let world = World::new("");
    let (_, node) = world.node("w1", B);
    world.list_time.set(Duration::from_secs(3));
    for node in [node, Node::new("w1")] {
        world.host.advance(Duration::from_secs(1));
        world.instance(&node);
    }
    world.host.advance(Duration::from_secs(1));
    assert_eq!(kind(&world.verdict(&Node::new("w9"))), "absent");
}

#[test]
fn a_doubtful_namesake_is_not_taken_while_a_zone_is_down() {
    let world = World::new("");
    let [(other, _), (real, _)] = [B, C].map(|zone| world.node("w1", zone));
    world.cloud.set_unreachable(C, true);
    let with_ip = Node { provided_ips: vec![real.internal_ip], ..Node::new("w1") };
    assert!(world.failure(&with_ip).message.contains(C));
    let long_after_its_start = registered(&world, &other, Duration::from_secs(3600));
    assert!(world.failure(&long_after_its_start).message.contains(C));
    let before_its_start = Node::new("w1");
    assert!(world.failure(&before_its_start).message.contains(C));
    let with_zone = Node::new("w1.us-central1-b.c.demo-project.internal");
    assert_eq!(world.instance(&with_zone).provider_id, other.provider_id());
    world.cloud.power_off(&other);
    assert!(world.failure(&registered(&world, &other, BOOT)).message.contains(C));
}

#[test]
fn a_name_alone_does_once_the_slow_zone_has_been_waited_for() {
    let world = World::new("");
    world.node("w1", B);
    world.hanging.replace(vec!["aggregated", C]);
    let (_, claimed) = world.node("w2", B);
    world.instance(&claimed);
    world.hanging.take();
    world.host.advance(Duration::from_secs(1));
    world.instance(&Node::new("w1"));
}

#[test]
fn a_renamed_machine_is_not_gone() {
    let world = World::new("");
    let (vm, node) = world.node("w1", B);
    let node = Node { instance_id: Some(vm.id.clone()), ..node };
    let renamed = world.cloud.rename(&vm, "db1");
    assert!(world.failure(&node).message.contains("renamed to db1"));
    world.cloud.destroy(&renamed);
    assert_eq!(kind(&world.verdict(&node)), "gone");
}

#[test]
fn a_node_that_is_labelled_unmanaged_is_left_alone() {
    let world = World::new("");
    for (value, expected) in [("true", "not mine"), ("false", "gone")] {
        let labels = vec![("components.gke.io/gke-unmanaged-node".into(), value.into())];
        let node = Node { labels, ..claiming("gce://demo-project/us-central1-b/w1") };
        assert_eq!(kind(&world.verdict(&node)), expected);
    }
}

#[test]
fn lists_of_single_zones_prove_no_absence_and_guess_no_name() {
    let world = World::new("");
    let [(_, first), _] = [A, C].map(|zone| world.node("w1", zone));
    world.cloud.inject(Fault::status(503).on("aggregated"));
    let query = Query { max_age_ms: 60_000, ..Query::new(Purpose::Describe) };
    let ask = |node: &Node| kind(&world.plugin.lookup(&query, slice::from_ref(node)).unwrap()[0]);
    assert_eq!(ask(&first), "found");
    assert_eq!(ask(&Node::new("w1")), "failed");
    assert_eq!(ask(&Node::new("w9")), "not seen");

    let (_, claimed) = world.node("w2", B);
    world.hanging.replace(vec!["zones"]);
    world.host.restart();
    assert_eq!([ask(&Node::new("w2")), ask(&claimed)], ["failed"; 2]);
}

#[test]
fn a_thousand_nodes_take_few_reads_zone_by_zone_too() {
    let world = World::new("");
    let machines = (0..1000).zip([A, B, B].into_iter().cycle());
    let nodes: Vec<Node> =
        machines.map(|(i, zone)| Node::new(world.node(&format!("w{i}"), zone).1.name)).collect();
    world.cloud.inject(Fault::status(500).on("aggregated"));
    assert!(world.lookup(&nodes).iter().all(|verdict| kind(verdict) == "found"));
    // The failed list, the zones' names, four zones, and a second page.
    assert_eq!(world.cloud.reads().len(), 7);
}

#[test]
fn a_machine_is_gone_only_when_its_own_zone_and_project_say_so() {
    let world = World::new("");
    let (vm, node) = world.node("w1", C);
    for (id, expected) in [
        ("gce://123456789012/us-central1-c/w1.example.com", "found"),
        ("gce://demo-project/us-central1-b/w1", "gone"),
        ("gce://demo-project/us-central9-z/w1", "failed"),
        ("gce://other-project/us-central1-c/w1", "failed"),
        ("gce://demo-project/w1", "failed"),
        ("hcloud://1", "not mine"),
    ] {
        assert_eq!(kind(&world.verdict(&claiming(id))), expected, "{id}");
    }
    world.cloud.set_lists_empty(true);
    assert_eq!(kind(&world.verdict(&node)), "found");
    assert_eq!(kind(&world.verdict(&Node::new("w1"))), "not seen");
    world.cloud.set_lists_empty(false);

    world.cloud.destroy(&vm);
    let faults = [401, 403, 404, 500].map(Fault::status).into_iter();
    for fault in faults.chain([Fault::error(404, "fromAProxy").on("instances/w1")]) {
        world.cloud.inject(fault.clone());
        assert_eq!(kind(&world.verdict(&node)), "failed", "{fault:?}");
        world.cloud.clear_faults();
    }
    assert_eq!(kind(&world.verdict(&node)), "gone");

    let misspelt = World::new("project-id = demo-projekt");
    assert_eq!(kind(&misspelt.verdict(&claiming("gce://demo-projekt/us-central1-c/w1"))), "failed");
}

#[test]
fn a_spot_machine_is_evicted_only_for_the_node_that_it_had_before() {
    let world = World::new("");
    let vm = world.cloud.add(Vm { spot: true, ..Vm::new("s1", B) });
    assert_eq!(world.instance(&node_of(&vm)).evicted, None);
    world.cloud.power_off(&vm);
    assert!(world.instance(&node_of(&vm)).evicted.is_some());
    world.cloud.power_on(&vm);
    world
        .cloud
        .edit(&vm.path(), |vm| vm["lastStopTimestamp"] = json!("1969-12-31T16:00:10.500-08:00"));
    let evicted = |created_ms| world.instance(&Node { created_ms, ..node_of(&vm) }).evicted;
    assert_eq!([9_000, 10_000, 11_000].map(|ms| evicted(ms).is_some()), [true, false, false]);
}

#[test]
fn a_thousand_nodes_take_one_paged_list_and_then_the_cache() {
    let world = World::new("");
    let names: Vec<String> =
        (0..1100).map(|i| format!("shop-production-pool-{}-{i:04x}", i % 3)).collect();
    for (name, zone) in names.iter().zip([A, B, C].into_iter().cycle()) {
        world.node(name, zone);
        world.node(&format!("other-{name}"), zone);
    }
    let nodes: Vec<Node> = names.iter().map(Node::new).collect();
    let query = Query { max_age_ms: 60_000, ..Query::new(Purpose::Describe) };
    for batch in [&nodes[..], &nodes[..7]] {
        assert!(world.plugin.lookup(&query, batch).unwrap().iter().all(|v| kind(v) == "found"));
        assert_eq!(world.cloud.reads().len(), 3);
    }
}

#[test]
fn a_new_node_never_gets_the_remembered_machine_of_its_name() {
    let world = World::new("");
    let (_, old) = world.node("w1", B);
    world.instance(&old);
    world.host.advance(Duration::from_secs(20));
    let (new, _) = world.node("w1", B);
    let node = Node { created_ms: clock::now_ms(), ..Node::new("w1") };
    let query = Query { max_age_ms: 60_000, ..Query::new(Purpose::Describe) };
    let verdict = world.plugin.lookup(&query, &[node]).unwrap().remove(0);
    assert!(matches!(verdict, Verdict::Found(found) if found.instance_id == Some(new.id)));
}

#[test]
fn throttling_pauses_the_whole_endpoint_for_longer_each_time() {
    for fault in [Fault::error(403, "rateLimitExceeded"), Fault::status(429)] {
        let world = World::new("");
        let (_, node) = world.node("w1", B);
        world.cloud.inject(fault.times(2));
        for (reads, pause_ms) in [(1, 2000), (2, 4000)] {
            let failure = world.failure(&node);
            assert_eq!(
                (failure.kind, failure.retry_after_ms),
                (FailureKind::Throttled, Some(pause_ms))
            );
            assert!(world.plugin.check().is_err());
            assert_eq!(world.cloud.reads().len(), reads);
            world.host.advance(Duration::from_millis(pause_ms.into()));
        }
        world.instance(&node);
    }
}

#[test]
fn only_the_missing_settings_are_asked_of_the_metadata_server() {
    let world = World::new("project-id = demo-project\nnetwork-name = default");
    let endpoints = world.plugin.setup().unwrap().endpoints;
    let urls: Vec<&str> = endpoints.iter().map(|endpoint| endpoint.urls[0].as_str()).collect();
    assert_eq!(
        urls,
        ["http://simulator/compute/v1/", "http://simulator/computeMetadata/v1/instance/zone"]
    );
    assert!(world.plugin.check().unwrap_err().message.contains("has no machines"));
    world.node("w1", C);
    assert!(
        world
            .plugin
            .check()
            .unwrap()
            .ends_with("every zone of us-central1 in project demo-project")
    );
}
