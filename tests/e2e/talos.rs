//! The Talos simulator against the real talosctl, and what is particular to the Talos plugin.

use std::net::SocketAddr;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use serde_json::{Value, json};
use wasm_ccm_sim::talos::{Account, Encoding, Fault, ListenerState, Machine, Talos};

use crate::support::*;
use crate::talos_cluster::TalosCluster;

const LABELS: &str = "node.cloudprovider.kubernetes.io";

#[tokio::test]
async fn talosctl_reads_the_simulator() {
    isolated(async {
        let talos = Talos::start().await.unwrap();
        let machine = Machine::new("w1").platform("openstack").zone("z03").sku_number("c4");
        talos.add(machine.ip("10.0.0.5").ip("2001:db8::5").external_ip("203.0.113.5"));
        let scratch = Scratch::create();
        let config = scratch.path().join("talosconfig");
        talos.write_talosconfig(&config).unwrap();
        let get = |node: &str, resource: &str| {
            tool("talosctl").path_flag("--talosconfig", &config).args(["-n", node, "get", resource])
        };
        let spec = async |resource: &str| {
            let printed = get("10.0.0.5", resource).args(["-o", "json"]).ok().await;
            serde_json::from_str::<Value>(&printed).unwrap()["spec"].take()
        };

        assert_eq!(spec("platformmetadata").await["zone"], "z03");
        assert_eq!(spec("systeminformation").await["skuNumber"], "c4");
        assert_eq!(spec("nodename").await["nodename"], "w1");
        let table = get("2001:db8::5", "addresses").ok().await;
        for id in ["eth0/10.0.0.5/24", "eth0/2001:db8::5/64", "external/203.0.113.5/32"] {
            assert!(table.contains(id), "{table}");
        }
        assert!(get("10.0.0.5", "addresses").arg("eth9").fails().await.contains("doesn't exist"));
        assert!(get("10.0.0.9", "addresses").fails().await.contains("Unavailable"));

        let watch = get("10.0.0.5", "platformmetadata").args(["--watch", "-o", "yaml"]).spawn();
        watch.wait_log("z03").await;
        talos.update("w1", |machine| machine.metadata_mut().zone = "z04".into());
        watch.wait_log("z04").await;

        let weak = Account { roles: vec!["os:etcd:backup".into()], ..Account::default() };
        talos.write_talosconfig_for(&weak, &config).unwrap();
        assert!(get("10.0.0.5", "addresses").fails().await.contains("PermissionDenied"));
        talos.rotate_ca().unwrap();
        assert!(get("10.0.0.5", "addresses").fails().await.contains("certificate"));
    })
    .await;
}

#[tokio::test]
async fn each_node_gets_only_what_its_own_machine_says() {
    let (plane, talos) = (ControlPlane::start().await, Talos::start().await.unwrap());
    let old = Machine::new("dual").encoding(Encoding::WithZeroFields).platform("nocloud").spot();
    talos.add(old.hostname("dual.example").ip("10.0.0.5").ip("fd00::5").ip("2001:db8::5"));
    talos.add(Machine::new("six").ip("fd00::6"));
    talos.add(Machine::new("frozen").ip("10.0.0.7"));
    talos.inject(Fault::hang().on_machine("frozen"));
    talos.add(Machine::new("gpu-1").hostname("").ip("10.0.0.8"));
    talos.add(Machine::new("gpu-2").without_metadata().ip("10.0.0.9"));
    talos.add(Machine::new("booting").platform("aws").without_metadata().ip("10.0.0.10"));
    talos.add(Machine::new("greedy").ip("10.0.0.11"));
    talos.add(Machine::new("no-id").platform("hcloud").provider_id("").ip("10.0.0.12"));
    talos.add(Machine::new("half-id").platform("hcloud").provider_id("hcloud://").ip("10.0.0.13"));
    for (name, ip) in [
        ("no-id", "10.0.0.12"),
        ("half-id", "10.0.0.13"),
        ("frozen", "10.0.0.7"),
        ("dual", "10.0.0.5,fd00::5"),
        ("six", "fd00::6"),
        ("impostor", "10.0.0.5"),
        ("gpu-1", "10.0.0.8"),
        ("gpu-2", "10.0.0.9"),
        ("booting", "10.0.0.10"),
        ("greedy", "10.0.0.11,fd00::5"),
    ] {
        plane.register(TestNode::new(name).talos().ip(ip)).await;
    }
    let talosconfig = plane.dir().join("talosconfig");
    talos.write_talosconfig(&talosconfig).unwrap();
    let config = "global: {clusterName: prod}
transformations:
- nodeSelector: [{matchExpressions: [{key: hostname, operator: Regexp, values: ['^gpu-']}]}]
  labels: {example.com/gpu: 'true'}
";
    let _host = host(&plane).cloud("talos", config).env("TALOSCONFIG", &talosconfig).start();

    let dual = plane.wait_open("dual").await;
    assert_eq!(dual.provider_id(), Some("talos://nocloud/10.0.0.5"));
    assert_eq!(
        dual.addresses(),
        [
            "InternalIP=10.0.0.5",
            "InternalIP=fd00::5",
            "ExternalIP=2001:db8::5",
            "Hostname=dual",
            "InternalDNS=dual.example"
        ]
    );
    for (key, value) in [("platform", "nocloud"), ("lifecycle", "spot"), ("clustername", "prod")] {
        assert_eq!(dual.label(&format!("{LABELS}/{key}")), Some(value));
    }
    assert_eq!(plane.wait_open("six").await.provider_id(), Some("talos://metal/fd00::6"));
    for name in ["gpu-1", "gpu-2"] {
        assert_eq!(plane.wait_open(name).await.label("example.com/gpu"), Some("true"));
    }

    for name in ["no-id", "half-id"] {
        assert_eq!(plane.node(name).await.provider_id(), None);
    }
    for (name, reason, text) in [
        ("no-id", "WaitingForProvider", "no provider ID yet"),
        ("half-id", "WaitingForProvider", "no provider ID yet"),
        ("impostor", "WaitingForProvider", r#"is the Node "dual", not "impostor""#),
        ("booting", "WaitingForProvider", "no PlatformMetadata"),
        ("greedy", "InvalidNodeIP", "fd00::5"),
        ("frozen", "WaitingForProvider", "10.0.0.7:50000"),
    ] {
        plane.wait_event(name, reason, text).await;
        let node = plane.node(name).await;
        assert!(!node.is_open() && node.provider_id().is_none(), "{name}");
    }
    assert!(
        talos.requests().iter().all(|request| request.node.is_none() || request.machine.is_some())
    );

    talos.clear_faults();
    talos.add(Machine::new("booting").platform("aws").provider_id("aws:///a/i-1").ip("10.0.0.10"));
    assert_eq!(plane.wait_open("booting").await.provider_id(), Some("aws:///a/i-1"));
    plane.wait_open("frozen").await;
    talos.update("no-id", |machine| machine.metadata_mut().provider_id = "hcloud://12".into());
    assert_eq!(plane.wait_open("no-id").await.provider_id(), Some("hcloud://12"));
}

#[tokio::test]
async fn pod_ranges_have_the_sizes_that_the_machine_config_sets() {
    let cluster = TalosCluster::start().await;
    cluster.talos.set_cluster_ranges(&["10.32.0.0/12", "fd00:10:32::/56"], &["10.96.0.0/12"]);
    cluster.talos.set_node_mask_sizes(26, 72);
    let flags = ["--allocate-node-cidrs", "--controllers=cloud-node,node-ipam-controller"];
    let host = cluster.host().cloud("talos", "").args(flags).start();
    cluster.join("w1").await;
    assert_eq!(cluster.wait_open("w1").await.pod_cidrs(), ["10.32.0.0/26", "fd00:10:32::/72"]);
    host.terminate().await;

    // Talos's default, which gives way to the Talos CCM's in a cluster that has that.
    cluster.talos.set_node_mask_sizes(26, 64);
    let host = cluster.host().cloud("talos", "").args(flags).start();
    cluster.join("w2").await;
    assert_eq!(cluster.wait_open("w2").await.pod_cidrs()[1], "fd00:10:32:1::/64");
    host.terminate().await;
    let ranges = ["10.32.9.0/26", "fd00:10:32:9::/80"];
    cluster.register(TestNode::new("old").pod_cidrs(&ranges)).await;
    let _host = cluster.host().cloud("talos", "").args(flags).start();
    cluster.join("w3").await;
    assert!(cluster.wait_open("w3").await.pod_cidrs()[1].ends_with("/80"));
}

/// Adds a machine and its Node, and waits until that is initialized.
async fn join(plane: &ControlPlane, talos: &Talos, number: u16) {
    let (name, ip) = (format!("w{number}"), format!("10.1.{}.{}", number / 256, number % 256));
    talos.add(Machine::new(&name).ip(&ip));
    plane.register(TestNode::new(&name).talos().ip(&ip)).await;
    plane.wait_open(&name).await;
}

#[tokio::test]
async fn nodes_keep_joining_through_dead_endpoints_and_renewed_certificates() {
    let (plane, talos) = (ControlPlane::start().await, Talos::with_listeners(3).await.unwrap());
    let talosconfig = plane.dir().join("talosconfig");
    let unused = Port::reserve();
    let account = Account {
        endpoints: Some(vec![unused.address().to_string()]),
        cluster: Some("staging".into()),
        ..Account::default()
    };
    let endpoints: Vec<String> = talos.endpoints().iter().map(ToString::to_string).collect();
    let host = host(&plane)
        .cloud("talos", "global:\n  PreferIPv6: true\n")
        .env("TALOSCONFIG", &talosconfig)
        .env("TALOS_ENDPOINTS", endpoints.join(","))
        .start();

    talos.add(Machine::new("first").ip("10.0.1.1").ip("fd00::1"));
    plane.register(TestNode::new("first").talos().ip("10.0.1.1,fd00::1")).await;
    plane.wait_event("first", "WaitingForProvider", "kubernetesTalosAPIAccess").await;
    talos.write_talosconfig_for(&account, &talosconfig).unwrap();
    let first = plane.wait_open("first").await;
    assert_eq!(first.provider_id(), Some("talos://metal/fd00::1"));
    assert_eq!(first.label(&format!("{LABELS}/clustername")), Some("staging"));

    talos.set_listener(0, ListenerState::Down);
    talos.set_listener(1, ListenerState::Silent);
    join(&plane, &talos, 1).await;
    talos.set_listener(0, ListenerState::Up);
    talos.set_listener(2, ListenerState::Down);
    join(&plane, &talos, 2).await;
    assert_eq!(talos.requests().last().unwrap().listener, 0);
    talos.set_listener(1, ListenerState::Up);

    // Nothing fails with the old certificate, so only reading the file again can bring the new one.
    talos.write_talosconfig_for(&account, &talosconfig).unwrap();
    let mut numbers = 10..u16::MAX;
    eventually("the renewed certificate to be used", async || {
        join(&plane, &talos, numbers.next().unwrap()).await;
        talos.requests().last().unwrap().certificate == 2
    })
    .await;

    talos.rotate_server_certificate().unwrap();
    join(&plane, &talos, 3).await;
    talos.rotate_ca().unwrap();
    talos.write_talosconfig_for(&account, &talosconfig).unwrap();
    join(&plane, &talos, 4).await;
    host.assert_running();
}

#[tokio::test]
async fn without_dns_the_api_is_found_through_its_endpoint_slices() {
    isolated(async {
        let plane = ControlPlane::start().await;
        add_loopback_address("10.5.0.0/24").await;
        let addresses: [SocketAddr; 2] = ["10.5.0.2:50000", "10.5.0.3:50000"].map(|it| it.parse().unwrap());
        let talos = Talos::listen_on(&addresses).await.unwrap();
        let talosconfig = plane.dir().join("talosconfig");
        let account = Account { endpoints: Some(vec!["talos.default".into()]), ..Account::default() };
        talos.write_talosconfig_for(&account, &talosconfig).unwrap();

        let slices: Api<EndpointSlice> = Api::namespaced(plane.client(), "default");
        let publish = async |ip: &str| {
            let slice = json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
                "metadata": {"name": "talos-ipv4", "labels": {"kubernetes.io/service-name": "talos"}},
                "addressType": "IPv4",
                "ports": [{"name": "apid", "port": 50000, "protocol": "TCP"}],
                "endpoints": [{"addresses": [ip], "conditions": {"ready": true}}],
            });
            let params = kube::api::PatchParams::apply("talos");
            slices.patch("talos-ipv4", &params, &kube::api::Patch::Apply(slice)).await.unwrap();
        };
        publish("10.5.0.2").await;
        let _host = host(&plane).cloud("talos", "").env("TALOSCONFIG", &talosconfig).start();
        join(&plane, &talos, 1).await;

        publish("10.5.0.3").await;
        talos.set_listener(0, ListenerState::Down);
        join(&plane, &talos, 2).await;
        assert_eq!(talos.requests().last().unwrap().listener, 1);
    })
    .await;
}
