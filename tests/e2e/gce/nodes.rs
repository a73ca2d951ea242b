//! Initializing GCE nodes: zones, credentials, cost, and company.

use std::time::{Duration, Instant};

use futures::StreamExt;
use serde_json::{Value, json};
use wasm_ccm_sim::gce::{Fault, SUBJECT_TOKEN, Vm};
use wasm_ccm_sim::talos::{Machine, Talos};

use super::*;

/// The origin of the token in the newest Compute request.
fn token_origin(gce: &Gce) -> String {
    let last = gce.reads().pop().unwrap().request;
    let token = last.header("authorization").unwrap().strip_prefix("Bearer ").unwrap();
    let is_jwt = token.starts_with("ey");
    if is_jwt { "signed" } else { token.split('-').next().unwrap() }.to_owned()
}

#[tokio::test]
async fn nodes_open_with_each_kind_of_credential_and_after_a_token_is_revoked() {
    const DEFAULT: &str = "token-url = nil";
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let key: Value = serde_json::from_str(&service_account_key(&gce).await).unwrap();
    let subject = plane.write_file("token", format!("{SUBJECT_TOKEN}\r\n"));
    let external = gce.external_account(json!({"file": subject}));
    let with = |file: &Value, field: &str, value: &str| {
        let mut file = file.clone();
        file[field] = json!(value);
        file
    };
    let impersonating =
        |file: &Value| with(file, "service_account_impersonation_url", &gce.impersonation_url());
    let chained = json!({"type": "impersonated_service_account", "source_credentials": key});
    let exchange = gce.token_url_config();
    let cases = [
        ("metadata", "", key.clone()),
        ("key", DEFAULT, key.clone()),
        ("exchanged", &exchange, key.clone()),
        ("impersonated", DEFAULT, impersonating(&external)),
        ("federated", DEFAULT, external),
        ("impersonated", DEFAULT, impersonating(&chained)),
        ("signed", DEFAULT, with(&key, "universe_domain", "cloud.example")),
    ];
    for (case, (origin, settings, file)) in cases.into_iter().enumerate() {
        let key = plane.write_file("key.json", file.to_string());
        let host = gce_host(&plane, &gce, settings).args(["--leader-elect=false", "--v=6"]);
        let host = host.env("GOOGLE_APPLICATION_CREDENTIALS", &key).start();
        for name in [format!("first-{case}"), format!("second-{case}")] {
            gce.add(Vm::new(&name, C));
            plane.register(TestNode::new(&name)).await;
            plane.wait_open(&name).await;
            assert_eq!(token_origin(&gce), origin);
            gce.revoke_tokens();
        }
        let token =
            gce.reads().pop().unwrap().request.header("authorization").unwrap()[7..].to_owned();
        let logs = host.logs();
        assert!([&*token, "clusterId", SUBJECT_TOKEN].iter().all(|secret| !logs.contains(secret)));
        host.terminate().await;
    }
}

#[tokio::test]
async fn a_hanging_zone_holds_up_no_node_of_another() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    for (name, zone) in [("w1", B), ("w2", C), ("w3", A)] {
        gce.add(Vm::new(name, zone));
    }
    for path in ["aggregated/instances", C] {
        gce.inject(Fault::delay(Duration::from_secs(3600)).on(path));
    }
    let grants = format!(
        "grants: {{gce: {{trust: [builtin:gce], roles: [instances], urls: [{}], \
         credentials: [metadata:google], env: [GCE_METADATA_HOST], limits: {{deadline: 10m}}}}}}",
        gce.url()
    );
    // Under this deadline, waiting for either list would outlast the test's patience.
    plane.apply_plugin("gce", "source: builtin:gce", &gce.config(), None).await;
    plane.set_host_config(&grants).await;
    for name in ["w1", "w2"] {
        plane.register(TestNode::new(name)).await;
    }
    let _host =
        host(&plane).host_config_map().env("GCE_METADATA_HOST", gce.metadata_host()).start();
    plane.wait_open("w1").await;
    plane.register(TestNode::new("w3")).await;
    plane.wait_open("w3").await;
    assert!(!plane.node("w2").await.is_open());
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
