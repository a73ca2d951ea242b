//! The Proxmox simulator against the real proxmoxer, and the Proxmox plugin alone and beside Talos.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use wasm_ccm_sim::proxmox::{
    HostState, Membership, PASSWORD, Proxmox, Rights, TOKEN_ID, TOKEN_SECRET, USER, VisibleVms, Vm,
};
use wasm_ccm_sim::talos::Machine;

use crate::support::*;
use crate::talos_cluster::{TALOS_GRANT, TalosCluster};

const ZONE: &str = "topology.kubernetes.io/zone";
const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";
const TYPE: &str = "node.kubernetes.io/instance-type";
const OWN_ZONE: &str = "topology.proxmox.sinextra.dev/zone";
const OWN_REGION: &str = "topology.proxmox.sinextra.dev/region";

/// Creates the VM, and gives the Node that its kubelet would register under this name.
fn boot(proxmox: &Proxmox, name: &str, vm: Vm) -> TestNode {
    let node = TestNode::new(name).system_uuid(&vm.uuid).ip(&format!("10.0.0.{}", vm.id));
    proxmox.add(vm);
    node
}

#[tokio::test]
async fn proxmoxer_reads_the_simulator() {
    isolated(async {
        let proxmox = Proxmox::start().await.unwrap();
        proxmox.add(Vm::new(100, "w1", "pve1").sku("c1.large").agent_address("eth0", "10.0.0.5"));
        proxmox.update(100, |vm| vm.pool = Some("k8s".into()));
        proxmox.add(Vm::new(101, "on-dead-host", "pve2"));
        proxmox.add(Vm::new(102, "hidden", "pve1"));
        proxmox.set_host("pve2", HostState::Down);
        {
            let mut cluster = proxmox.cluster();
            cluster.rights.vm_audit = VisibleVms::AllBut(vec![102]);
            cluster.dead_host_delay = Duration::ZERO;
            cluster.major_version = 9;
            cluster.ha_groups.insert("rack1".into(), "pve1:2,pve2".into());
        }
        let scratch = Scratch::create();
        let client = python()
            .arg("tests/clients/proxmox_client.py")
            .arg(proxmox.address().port().to_string())
            .arg(scratch.write("ca.pem", proxmox.ca_pem()))
            .args([PASSWORD, TOKEN_SECRET]);
        assert_eq!(client.ok().await.trim(), "proxmoxer agrees");
    })
    .await;
}

#[tokio::test]
async fn nodes_join_despite_dead_hosts_and_follow_their_vms() {
    let plane = ControlPlane::builder().audit().start().await;
    let (lab, edge) = (Proxmox::start().await.unwrap(), Proxmox::start().await.unwrap());
    lab.cluster().ha_groups.insert("rack1".into(), "pve1:2".into());
    edge.cluster().major_version = 9;
    edge.cluster().ha_groups.insert("shed".into(), "box".into());
    // Longer than any test waits, so that a node which waited for these hosts would never open.
    lab.cluster().dead_host_delay = Duration::from_secs(3600);
    for (name, id, host, state) in
        [("off", 103, "pve3", HostState::Down), ("dying", 104, "pve4", HostState::JustDied)]
    {
        plane.register(boot(&lab, name, Vm::new(id, name, host))).await;
        lab.set_host(host, state);
    }
    let vm = Vm::new(101, "w1", "pve1").agent_address("eth0", "10.0.0.101");
    let w1 = boot(&lab, "w1", vm.agent_address("eth1", "203.0.113.1"));
    plane.register(w1.label("example.com/team", "a")).await;
    let vm = Vm::new(110, "unlike-its-node", "box").sku("c1.large");
    plane.register(boot(&edge, "far", vm.agent_address("eth0", "10.0.0.110"))).await;

    let by_password = json!({
        "url": edge.url(), "region": "edge", "insecure": true, "username": USER, "password": PASSWORD,
    });
    let config = format!(
        "{}- {by_password}\nfeatures: {{network: {{mode: auto, external_ip_cidrs: 203.0.113.0/24}}}}",
        lab.config("lab")
    );
    let start = |config: &str| {
        host(&plane).cloud("proxmox", config).arg("--node-status-update-frequency=1s").start()
    };
    let host = start(&config);

    let w1 = plane.wait_open("w1").await;
    assert_eq!((w1.provider_id(), w1.label(ZONE)), (Some("proxmox://lab/101"), Some("pve1")));
    assert_eq!(w1.label("group.topology.proxmox.sinextra.dev/rack1"), Some(""));
    assert_eq!(w1.addresses(), ["InternalIP=10.0.0.101", "Hostname=w1", "ExternalIP=203.0.113.1"]);
    let far = plane.wait_open("far").await;
    assert_eq!(
        (far.provider_id(), far.label(TYPE)),
        (Some("proxmox://edge/110"), Some("c1.large"))
    );
    assert_eq!(far.label("group.topology.proxmox.sinextra.dev/shed"), Some(""));
    for name in ["off", "dying"] {
        plane.wait_event(name, "WaitingForProvider", "is incomplete").await;
        assert!(!plane.node(name).await.is_open());
    }

    edge.cluster().tickets.clear();
    edge.update(110, |vm| vm.sku = Some("c1.xlarge".into()));
    plane.wait_label("far", TYPE, "c1.xlarge").await;

    lab.update(101, |vm| (vm.cpus, vm.memory_mib, vm.host) = (8, 16384, "pve2".into()));
    plane.patch_node("w1", json!({"metadata": {"labels": {OWN_REGION: null}}})).await;
    let followed = |node: &Node| {
        [TYPE, OWN_ZONE, OWN_REGION].map(|key| node.label(key))
            == ["8VCPU-16GB", "pve2", "lab"].map(Some)
            && node.label("group.topology.proxmox.sinextra.dev/rack1").is_none()
    };
    let w1 = plane.wait_node("w1", "resized and migrated", followed).await;
    assert_eq!((w1.label(ZONE), w1.label("example.com/team")), (Some("pve1"), Some("a")));

    let writes = || {
        let entries = plane.audit().into_iter();
        entries.filter(|it| it.is_write() && it.resource.starts_with("nodes")).count()
    };
    let refreshes = || lab.requests().iter().filter(|it| it.contains("/101/config")).count();
    let wait_refreshes = async || {
        let before = refreshes();
        eventually("three more refreshes", async || refreshes() >= before + 3).await;
    };
    wait_refreshes().await;
    let settled = writes();
    wait_refreshes().await;
    assert_eq!(writes(), settled);
    assert!(!host.logs().contains(TOKEN_SECRET) && !host.logs().contains(PASSWORD));

    host.terminate().await;
    lab.set_host("pve3", HostState::Up);
    let _host = start(&config.replace("features: {", "features: {force_update_labels: true, "));
    plane.wait_label("w1", ZONE, "pve2").await;
    assert_eq!(plane.wait_open("off").await.label(ZONE), Some("pve3"));
}

#[tokio::test]
async fn a_takeover_with_an_old_token_and_config_deletes_only_what_is_gone() {
    let (plane, lab) = (ControlPlane::start().await, Proxmox::start().await.unwrap());
    let history = plane.record_nodes().await;
    lab.cluster().ha_groups =
        [("rack1".into(), "pve1".into()), ("web".into(), "pve1".into())].into();
    lab.cluster().unused_ha_groups.insert("rack1".into());
    lab.cluster().major_version = 9;
    // As the Proxmox CCM left them on version 8.
    const RACK: &str = "group.topology.proxmox.sinextra.dev/rack1";
    for (id, name, host) in [(101, "w1", "pve1"), (102, "w2", "pve2"), (103, "w3", "pve2")] {
        let vm = Vm { is_name_listed: id != 103, ..Vm::new(id, name, host).sku("c1.large") };
        let node = boot(&lab, name, vm).provider_id(&format!("proxmox://lab/{id}")).initialized();
        let node = node.label(OWN_ZONE, host).label(TYPE, "2VCPU-4GB");
        plane.register(if id == 101 { node.label(RACK, "") } else { node }).await;
    }
    let host = host(&plane)
        .cloud("proxmox", &format!("{}features: {{provider: proxmox}}", lab.config("lab")))
        .host_config("lifecycle: {gracePeriod: 0s, confirmAfter: 0s}")
        .args(["--node-monitor-period=100ms", "--node-status-update-frequency=1s"])
        .start();
    host.wait_log("features.provider").await;
    host.wait_ready().await;
    let w1 = plane.wait_label("w1", "group.topology.proxmox.sinextra.dev/web", "").await;
    assert_eq!((w1.label(RACK), w1.label(TYPE)), (Some(""), Some("2VCPU-4GB")));
    plane.wait_label("w3", OWN_REGION, "lab").await;

    // The first host's copy of the cluster is from before the VM was made.
    lab.cluster().membership = Membership::CorosyncDown;
    let living = lab.cluster().vms.remove(&102).unwrap();
    plane.set_ready("w2", false).await;
    let expect_kept = async |text: &str| {
        eventually(&format!("w2 to be kept with {text:?}, or deleted"), async || {
            let mut messages = plane.events("w2").await.into_iter().filter_map(|it| it.message);
            messages.any(|it| it.contains(text)) || !history.deleted().await.is_empty()
        })
        .await;
        assert_eq!(history.deleted().await, []);
    };
    expect_kept("corosync").await;
    lab.cluster().rights.sys_audit = false;
    expect_kept("without Sys.Audit").await;

    lab.add(living);
    lab.cluster().membership = Membership::Quorate;
    lab.destroy(103);
    plane.set_ready("w3", false).await;
    plane.wait_deleted("w3").await;
    assert_eq!(history.deleted().await.len(), 1);
    assert_eq!(plane.node("w1").await.label(RACK), Some(""));
}

/// Talos describes the nodes, and Proxmox gives their provider IDs, zones and lifecycle.
struct Chained {
    cluster: TalosCluster,
    proxmox: Proxmox,
    _host: Host,
}

impl Chained {
    async fn start() -> Self {
        let (cluster, proxmox) = (TalosCluster::start().await, Proxmox::start().await.unwrap());
        let (ca, token) = (
            cluster.write_file("pve.pem", proxmox.ca_pem()),
            cluster.write_file("token", TOKEN_SECRET),
        );
        let grant = json!({
            "trust": ["builtin:proxmox"], "roles": ["lifecycle"], "urls": [proxmox.url()],
            "credentials": [format!("file:{}/*", cluster.dir().display())],
        });
        let lifecycle = "lifecycle: {gracePeriod: 100ms, confirmAfter: 100ms}";
        cluster.set_host_config(&format!("{TALOS_GRANT}  proxmox: {grant}\n{lifecycle}")).await;
        let config = json!({"clusters": [{
            "region": "lab", "url": proxmox.url(), "ca_file": ca,
            "token_id": TOKEN_ID, "token_secret_file": token,
        }]});
        cluster
            .apply_plugin("talos", "{source: 'builtin:talos', roles: [instances]}", "", None)
            .await;
        cluster.apply_plugin("proxmox", "source: builtin:proxmox", &config.to_string(), None).await;
        let _host = cluster.host().host_config_map().arg("--node-monitor-period=100ms").start();
        Self { cluster, proxmox, _host }
    }

    fn boot(&self, name: &str, vm: Vm, ip: &str) -> TestNode {
        self.cluster.talos.add(Machine::new(name).platform("nocloud").uuid(&vm.uuid).ip(ip));
        boot(&self.proxmox, name, vm).talos().ip(ip)
    }

    /// What the cluster sees of any machine that stops, for whatever reason.
    async fn fall_silent(&self, name: &str) {
        self.cluster.talos.remove(name);
        self.cluster.set_ready(name, false).await;
    }

    /// Waits for more reads of the list than the host needs to confirm that a VM is gone.
    async fn wait_until_asked_again(&self) {
        let reads = || self.proxmox.requests().iter().filter(|it| it.contains("resources")).count();
        let before = reads();
        eventually("the VM list to be read again", async || reads() >= before + 3).await;
    }
}

#[tokio::test]
async fn beside_talos_only_the_nodes_of_destroyed_vms_are_deleted() {
    let chained = Chained::start().await;
    let Chained { cluster, proxmox, .. } = &chained;
    let history = cluster.record_nodes().await;
    let names = ["cp1", "cp2", "cp3", "w1", "w2", "w3", "w4", "w5"];
    let host_of = |id: u32| if id.is_multiple_of(2) { "pve1" } else { "pve2" };
    for (name, id) in names.into_iter().zip(100..) {
        let vm = Vm::new(id, name, host_of(id));
        cluster.register(chained.boot(name, vm, &format!("10.0.0.{id}"))).await;
    }
    let db1 = chained.boot("db1", Vm::new(142, "rack-a", "pve1"), "10.0.0.142");
    cluster.register(db1.provider_id("proxmox://lab/142")).await;
    for (name, id) in names.into_iter().zip(100..).chain([("db1", 142)]) {
        let node = cluster.wait_open(name).await;
        assert_eq!(node.provider_id(), Some(format!("proxmox://lab/{id}").as_str()));
        assert_eq!(node.label(ZONE), Some(host_of(id)));
        assert_eq!(node.label("node.cloudprovider.kubernetes.io/platform"), Some("nocloud"));
    }

    // Renamed, and rebooted.
    let is_shut_down = |node: &Node| node.taint(SHUTDOWN_TAINT).is_some();
    proxmox.update(142, |vm| (vm.name, vm.running) = ("rack-b".into(), false));
    chained.fall_silent("db1").await;
    cluster.wait_node("db1", "tainted as shut down", is_shut_down).await;
    proxmox.update(142, |vm| vm.running = true);
    cluster.wait_node("db1", "no longer shut down", |node| !is_shut_down(node)).await;
    cluster.set_ready("db1", true).await;

    // The credentials fail in three ways while w1 runs unseen and w2 is really destroyed.
    proxmox.cluster().token_secret = "revoked".into();
    proxmox.destroy(104);
    chained.fall_silent("w1").await;
    chained.fall_silent("w2").await;
    let expect_kept = async |text: &str| {
        for name in ["w1", "w2"] {
            let message = cluster.wait_event(name, "MachineUnknown", text).await;
            assert!(message.contains("credentials"), "{message}");
        }
        chained.wait_until_asked_again().await;
        assert_eq!(history.deleted().await, []);
    };
    expect_kept("401").await;
    proxmox.cluster().failing_with = Some(403);
    proxmox.cluster().token_secret = TOKEN_SECRET.into();
    expect_kept("HTTP 403").await;
    proxmox.cluster().rights = Rights::NONE;
    proxmox.cluster().failing_with = None;
    expect_kept("would not see it").await;
    proxmox.cluster().rights = Rights::ALL;
    cluster.wait_deleted("w2").await;
    cluster.wait_event("w2", "DeletingNode", "confirms that the ID is free").await;

    // A host is switched off, and on the other one a new VM takes the ID of a destroyed one.
    proxmox.set_host("pve2", HostState::Down);
    for name in ["cp2", "w3", "w5"] {
        chained.fall_silent(name).await;
        cluster.wait_event(name, "MachineUnknown", "pve2 does not report").await;
    }
    chained.fall_silent("w4").await;
    cluster.register(chained.boot("w6", Vm::new(106, "w6", "pve1"), "10.0.0.206")).await;
    assert_eq!(cluster.wait_open("w6").await.provider_id(), Some("proxmox://lab/106"));
    cluster.wait_deleted("w4").await;

    let deleted = history.deleted().await;
    assert_eq!(deleted.iter().map(NodeView::name).collect::<Vec<_>>(), ["w2", "w4"]);
    let versions = history.versions("w4").await;
    assert!(versions.iter().all(|node| node.addresses()[0] == "InternalIP=10.0.0.106"));

    // Proxmox leaves out the pools without a word, so the doctor says it.
    proxmox.cluster().rights.pool_audit = false;
    let doctor = cluster.command(wasm_ccm()).args(["doctor", "--timeout=60s", "--patience=0"]);
    let report = doctor.run().await.stdout;
    assert!(report.contains("Pool.Audit"), "{report}");
}
