//! Initializing GCE nodes: zones, credentials, cost, and company.

use std::time::Instant;

use futures::StreamExt;
use wasm_ccm_sim::gce::Vm;
use wasm_ccm_sim::talos::{Machine, Talos};

use super::*;

/// The origin of the token in the newest Compute request.
fn token_origin(gce: &Gce) -> String {
    let last = gce.reads().pop().unwrap().request;
    last.header("authorization").unwrap().split([' ', '-']).nth(1).unwrap().to_owned()
}

#[tokio::test]
async fn nodes_open_with_each_kind_of_credential_and_after_a_token_is_revoked() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let key = plane.write_file("key.json", service_account_key(&gce).await);
    let exchange = gce.token_url_config();
    for (origin, settings) in
        [("metadata", ""), ("key", "token-url = nil"), ("exchanged", &exchange)]
    {
        let host = gce_host(&plane, &gce, settings).args(["--leader-elect=false", "--v=6"]);
        let host = host.env("GOOGLE_APPLICATION_CREDENTIALS", &key).start();
        for name in [format!("{origin}-1"), format!("{origin}-2")] {
            gce.add(Vm::new(&name, C));
            plane.register(TestNode::new(&name)).await;
            plane.wait_open(&name).await;
            assert_eq!(token_origin(&gce), origin);
            gce.revoke_tokens();
        }
        let token =
            gce.reads().pop().unwrap().request.header("authorization").unwrap()[7..].to_owned();
        assert!(!host.logs().contains(&token) && !host.logs().contains("clusterId"));
        host.terminate().await;
    }
}

#[tokio::test]
async fn one_host_serves_talos_and_gce_nodes_each_through_its_own_plugin() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let talos = Talos::start().await.unwrap();
    let talosconfig = plane.dir().join("talosconfig");
    talos.write_talosconfig(&talosconfig).unwrap();
    let (url, metadata) = (gce.url(), format!("{}/computeMetadata/v1", gce.url()));
    let grants = format!(
        "grants:
  gce:
    trust: [builtin:gce]
    roles: [instances, lifecycle]
    urls: [{url}/compute/v1, {metadata}/project/project-id, {metadata}/instance/zone, {metadata}/instance/network-interfaces/0/network]
    credentials: [metadata:google]
    env: [GCE_METADATA_HOST]"
    );
    plane.apply_plugin("gce", "source: builtin:gce", &gce.config(), None).await;
    plane.set_host_config(&grants).await;
    let host = host(&plane).cloud("talos", "").host_config_map().env("TALOSCONFIG", &talosconfig);
    let _host = host.env("GCE_METADATA_HOST", gce.metadata_host()).start();

    talos.add(
        Machine::new("metal-1")
            .ip("10.0.0.5")
            .platform("openstack")
            .provider_id("openstack:///1")
            .zone("z01"),
    );
    let vm = gce.add(Vm::new("cloud-1", C));
    plane.register(TestNode::new("metal-1").talos().ip("10.0.0.5")).await;
    plane.register(TestNode::new("cloud-1").ip(&vm.internal_ip)).await;
    for (name, id, zone) in
        [("metal-1", "openstack:///1", "z01"), ("cloud-1", &vm.provider_id(), C)]
    {
        let node = plane.wait_open(name).await;
        assert_eq!((node.provider_id(), node.label(ZONE_LABEL)), (Some(id), Some(zone)));
    }
}

#[tokio::test]
async fn a_thousand_waiting_nodes_cost_a_few_reads_and_so_does_each_refresh() {
    const NODES: usize = 1000;
    const REFRESH_SECONDS: u64 = 5;
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let zones = [A, B, C].into_iter().cycle();
    let vms: Vec<Vm> = (0..NODES)
        .zip(zones)
        .map(|(i, zone)| gce.add(Vm::new(&format!("shop-pool-{i:04}"), zone)))
        .collect();
    let registrations =
        futures::stream::iter(&vms).map(|vm| plane.register(TestNode::new(&vm.name)));
    registrations.buffer_unordered(16).count().await;

    let host = gce_host(&plane, &gce, "").start();
    let labelled = async |selector: &str| {
        let params = kube::api::ListParams::default().labels(selector);
        plane.nodes().list_metadata(&params).await.unwrap().items.len()
    };
    plane.wait_open(&vms[NODES - 1].name).await;
    eventually("all nodes to open", async || labelled(&format!("!{ZONE_LABEL}")).await == 0).await;
    assert_eq!(labelled(&format!("{ZONE_LABEL}={C}")).await, NODES / 3);
    println!("reads to initialize: {}", gce.reads().len());
    assert!(gce.reads().len() <= 20);
    host.terminate().await;

    // A resize shows when a refresh has reached a node.
    let resize = async |vm: &Vm, size: &str| {
        gce.edit(&vm.path(), |vm| vm["machineType"] = format!("machineTypes/{size}").into());
        plane.wait_label(&vm.name, "node.kubernetes.io/instance-type", size).await;
    };
    let period = format!("--node-status-update-frequency={REFRESH_SECONDS}s");
    let _host = gce_host(&plane, &gce, "").arg(period).start();
    resize(&vms[0], "n2-standard-4").await;
    gce.clear_log();
    let began = Instant::now();
    resize(&vms[0], "n2-standard-8").await;
    let (reads, refreshes) =
        (gce.reads().len() as u64, began.elapsed().as_secs() / REFRESH_SECONDS + 1);
    println!("reads for at most {refreshes} refreshes: {reads}");
    // At the default of one refresh in five minutes, two reads a minute allow ten for each.
    assert!(reads <= 10 * refreshes);
}
