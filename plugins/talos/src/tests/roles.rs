//! Claiming nodes, lifecycle, cluster ranges and diagnostics.

use super::*;

#[test]
fn beside_other_providers_only_talos_nodes_are_claimed() {
    let host = Machine::on("metal").install();
    let query = Query { alone: false, ..Query::new(Purpose::Describe) };
    let running = |image: &str| Node { os_image: image.into(), ..node(&["10.0.0.5"]) };
    assert_eq!(ask("", &query, &running("Ubuntu 24.04")), Verdict::NotMine);
    assert!(host.grpc_requests().is_empty());
    assert!(matches!(ask("", &query, &running("Talos (v1.12.0)")), Verdict::Found(_)));
}

#[test]
fn only_a_not_ready_gcp_spot_node_counts_as_evicted() {
    let _host = FakeHost::install();
    let preempted = Node {
        provider_id: Some("gce://p/z/s1".into()),
        labels: vec![
            (describe::PLATFORM_LABEL.into(), "gcp".into()),
            (describe::LIFECYCLE_LABEL.into(), "spot".into()),
        ],
        taints: vec![Taint::new("node.kubernetes.io/not-ready", "", Effect::NoExecute)],
        initialized: true,
        created_ms: clock::now_ms() - 30_000,
        ..Node::new("s1")
    };
    let is_evicted = |node: &Node| match ask("", &Query::new(Purpose::Lifecycle), node) {
        Verdict::Found(instance) => instance.evicted.is_some(),
        Verdict::Absent(absence) if !absence.complete => false,
        other => panic!("{other:?}"),
    };
    assert!(is_evicted(&preempted));
    let differences: [fn(&mut Node); 8] = [
        |node| node.provider_id = None,
        |node| node.labels[0].1 = "aws".into(),
        |node| node.labels.truncate(1),
        |node| node.taints[0].effect = Effect::NoSchedule,
        |node| node.taints[0].key = "node.kubernetes.io/unreachable".into(),
        |node| node.initialized = false,
        |node| node.ready = true,
        |node| node.created_ms += 1000,
    ];
    for (index, difference) in differences.iter().enumerate() {
        let mut node = preempted.clone();
        difference(&mut node);
        assert!(!is_evicted(&node), "difference {index}");
    }
}

#[test]
fn cluster_ranges_come_from_the_endpoint_itself() {
    let host = Machine::on("metal").install();
    let Ranges { pods, services } = Talos::new("").unwrap().ranges().unwrap();
    let ipv6 = "fd00::/56 node-mask-size=64 former-node-mask-size=80";
    assert_eq!(pods, ["10.32.0.0/12 node-mask-size=25", ipv6]);
    assert_eq!(services, ["10.200.0.0/22"]);
    assert_eq!(host.grpc_requests()[0].metadata, []);
}

#[test]
fn an_ipv6_range_is_cut_as_by_the_talos_ccm_where_talos_gives_no_usable_size() {
    for (range, size, option) in [
        ("fd00::/56", 0, " node-mask-size=80"),
        ("fd00::/64", 64, " node-mask-size=80"),
        ("fd00::/96", 0, ""),
        ("fd00::/56", 72, " node-mask-size=72"),
    ] {
        let config = ControllerManagerConfig { node_mask_size_ipv6: size, ..Default::default() };
        assert_eq!(crate::with_mask_size(&config, range), format!("{range}{option}"));
    }
}

#[test]
fn the_check_says_what_it_reached_or_how_to_enable_access() {
    let host = Machine::on("metal").install();
    let talos = Talos::new("").unwrap();
    assert!(talos.check().unwrap().starts_with("reached Talos v1.12.0 on w1"));
    for reply in [
        Err(Failure::unauthorized("no talosconfig")),
        Err(Failure::retryable("cannot resolve talos.default")),
        Ok(status(code::PERMISSION_DENIED, "not authorized")),
    ] {
        host.on_grpc(move |_| reply.clone());
        assert!(talos.check().unwrap_err().message.contains("kubernetesTalosAPIAccess"));
    }
    let failure = describe("", &node(&["10.0.0.5", "fd00::5"])).unwrap_err();
    assert_eq!(failure.kind, FailureKind::Unauthorized);
    assert_eq!(failure.message.matches("kubernetesTalosAPIAccess").count(), 1);
}
