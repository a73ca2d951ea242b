//! Nodes and routes on Hetzner.

mod balancers;

use std::time::{Duration, Instant};

use serde_json::json;
use wasm_ccm_sim::hcloud::{Fault, Hcloud, Network, Project, Server, TOKEN};

use crate::support::*;
use crate::talos_cluster::{TALOS_GRANT, TalosCluster};

pub const NETWORK: u64 = 7;
const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
/// Deletes at the first chance, so that a Node which stays is not just waiting.
const HASTY: &str = "lifecycle: {gracePeriod: 0s, confirmAfter: 0s}\n";
const QUICK_ROUNDS: &str = "--node-monitor-period=100ms";

/// A project with the network `pods` and the servers `w1` to `wN`.
pub async fn project(servers: u64) -> Hcloud {
    let cloud = Hcloud::start().await;
    // The budget sets how often routes are read, and tests want that quick.
    cloud.edit(|project| (project.rate_limit, project.remaining) = (360_000, 360_000.0));
    cloud.add_network(Network::new(NETWORK, "pods"));
    (1..=servers).for_each(|id| cloud.add_server(server(id)));
    cloud
}

pub fn server(id: u64) -> Server {
    Server::new(id, &format!("w{id}")).attached(NETWORK, &format!("10.0.1.{id}"))
}

/// The open Node of `server(id)`.
pub fn member(id: u64) -> TestNode {
    TestNode::new(&format!("w{id}")).provider_id(&format!("hcloud://{id}")).initialized()
}

/// A host whose only Hetzner is the simulator.
pub fn host_for<'a>(plane: &'a ControlPlane, cloud: &Hcloud) -> HostBuilder<'a> {
    cloud.env().into_iter().fold(host(plane), |host, (name, value)| host.env(name, value))
}

async fn wait_routed(plane: &ControlPlane, name: &str) {
    plane
        .wait_node(name, "its route", |node| {
            node.condition("NetworkUnavailable").is_some_and(|it| it.status == "False")
        })
        .await;
}

#[tokio::test]
async fn a_dual_stack_node_gets_both_addresses_and_only_its_ipv4_route() {
    let (plane, cloud) = tokio::join!(ControlPlane::start(), project(1));
    cloud.add_server(Server { ipv6: "2a01:4f8:c013:1a2b::".parse().ok(), ..server(8) });
    cloud.add_network(Network::new(NETWORK, "pods").route("10.245.1.0/24", "10.0.2.1"));
    let history = plane.record_nodes().await;
    plane.register(TestNode::new("w8").ip("10.0.1.8,2a01:4f8:c013:1a2b::1")).await;

    let host = host_for(&plane, &cloud).cloud("hcloud", "").start();
    let node = plane.wait_open("w8").await;
    let addresses = ["InternalIP=10.0.1.8", "ExternalIP=2a01:4f8:c013:1a2b::1"];
    assert_eq!(node.addresses()[..2], addresses);
    assert_eq!(node.provider_id(), Some("hcloud://8"));
    assert_eq!(node.label("topology.kubernetes.io/zone"), Some("fsn1-dc14"));
    assert_eq!(node.label("instance.hetzner.cloud/provided-by"), Some("cloud"));
    host.terminate().await;

    let host = host_for(&plane, &cloud)
        .cloud("hcloud", "")
        .env("HCLOUD_NETWORK", "pods")
        .args(["--allocate-node-cidrs", "--controllers=*,node-ipam-controller"])
        .args([
            "--cluster-cidr=10.244.0.0/16,fd00:10:244::/56",
            "--route-reconciliation-period=500ms",
        ])
        .start();
    plane.register(TestNode::new("w1")).await;
    wait_routed(&plane, "w8").await;
    wait_routed(&plane, "w1").await;
    let node = plane.node("w8").await;
    let [ipv4, _ipv6] = node.pod_cidrs().try_into().unwrap();
    assert_eq!(node.addresses()[..2], addresses);
    assert_eq!(cloud.routes(NETWORK)[ipv4], "10.0.1.8");

    cloud.destroy_server(1);
    plane.delete_node("w1").await;
    eventually("its route to go", async || cloud.routes(NETWORK).len() == 2).await;
    let passes = async || host.metrics().await.sum("route_controller_route_sync_total", &[]);
    let before = passes().await;
    eventually("more passes", async || passes().await >= before + 3.0).await;

    assert!(cloud.routes(NETWORK).keys().eq([ipv4, "10.245.1.0/24"]));
    assert_eq!(cloud.writes().len(), 3, "{:?}", cloud.writes());
    assert_eq!(host.logs().matches("cannot route IPv6").count(), 1);
    let versions = history.all().await;
    let mut conditions = versions.iter().filter_map(|node| node.condition("NetworkUnavailable"));
    assert!(conditions.all(|condition| condition.status == "False"));
}

#[tokio::test]
async fn a_node_outlives_new_names_wrong_tokens_and_a_transfer_but_not_its_server() {
    let (plane, cloud) = tokio::join!(ControlPlane::start(), project(1));
    cloud.add_server(Server::new(42, "rack-a"));
    plane.register(member(1)).await;
    let uid = plane.register(TestNode::new("db1").provider_id("hcloud://42")).await.metadata.uid;
    let token_file = plane.write_file("token", format!("{TOKEN}\r\n"));
    let host = host(&plane)
        .cloud("hcloud", "")
        .env("HCLOUD_ENDPOINT", cloud.url())
        .env("HCLOUD_TOKEN_FILE", token_file)
        .host_config(HASTY)
        .arg(QUICK_ROUNDS)
        .start();
    plane.wait_open("db1").await;
    plane.wait_event("db1", "PluginWarning", "rack-a").await;

    cloud.edit_server(42, |it| (it.name, it.status) = ("rack-b".into(), "off".into()));
    plane.set_ready("db1", false).await;
    plane.wait_node("db1", "the shutdown taint", |node| node.taint(SHUTDOWN).is_some()).await;

    cloud.add_project(TOKEN, Project::default());
    plane.wait_event("db1", "MachineUnknown", "for the cluster's project").await;
    cloud.rotate_token(TOKEN);
    cloud.rotate_token("rotated-token");
    plane.wait_event("db1", "MachineUnknown", "HTTP 401").await;

    plane.write_file("token", "rotated-token\n");
    cloud.edit_server(42, |server| server.status = "running".into());
    plane.wait_node("db1", "the taint to go", |node| node.taint(SHUTDOWN).is_none()).await;
    assert_eq!(plane.node("db1").await.metadata.uid, uid);

    let transferred = cloud.transfer_server(42);
    eventually("the Node to be kept or deleted", async || {
        let is_kept = |reason: &Option<String>| reason.as_deref() == Some("NodeKept");
        plane.events("db1").await.iter().any(|event| is_kept(&event.reason))
            || plane.nodes().get_opt("db1").await.unwrap().is_none()
    })
    .await;
    assert_eq!(plane.node("db1").await.metadata.uid, uid);
    plane.wait_event("db1", "NodeKept", "transferred to another project").await;

    cloud.add_server(transferred);
    cloud.destroy_server(42);
    plane.wait_deleted("db1").await;
    assert!(!host.logs().contains(TOKEN) && !host.logs().contains("rotated-token"));
}

#[tokio::test]
async fn talos_describes_a_node_whose_id_and_lifecycle_are_hetzners() {
    let (cluster, cloud) = tokio::join!(TalosCluster::start(), project(1));
    let grant = json!({"trust": ["builtin:hcloud"], "roles": ["lifecycle"], "urls": [cloud.url()],
        "env": ["HCLOUD_*", "ROBOT_*"], "secrets": {"env:HCLOUD_TOKEN": "hcloud/token"}});
    cluster.apply_secret("hcloud", &[("token", TOKEN)]).await;
    cluster.set_host_config(&format!("{HASTY}{TALOS_GRANT}  hcloud: {grant}\n")).await;
    cluster.apply_plugin("talos", "source: builtin:talos\nroles: [instances]", "", None).await;
    let config = format!("HCLOUD_ENDPOINT: {}", cloud.url());
    cluster
        .apply_plugin("hcloud", "source: builtin:hcloud\nroles: [lifecycle]", &config, None)
        .await;
    let old = cluster.boot("old", |machine| machine).provider_id("talos://metal/10.0.0.9");
    cluster.register(old.initialized().not_ready()).await;
    cluster.join("w1").await;
    cluster.join("w2").await;
    let _host = cluster.host().host_config_map().arg(QUICK_ROUNDS).start();

    let node = cluster.wait_open("w1").await;
    assert_eq!(node.provider_id(), Some("hcloud://1"));
    assert_eq!(node.label("topology.kubernetes.io/region"), Some("fsn1"));
    assert!(node.label("node.cloudprovider.kubernetes.io/platform").is_some());
    cluster.wait_event("old", "ForeignProviderID", "hcloud cannot judge").await;

    cluster.wait_event("w2", "WaitingForProvider", "no Hetzner server is named").await;
    assert_eq!(cluster.node("w2").await.provider_id(), None);
    cloud.add_server(server(2));
    assert_eq!(cluster.wait_open("w2").await.provider_id(), Some("hcloud://2"));

    cloud.destroy_server(2);
    cluster.set_ready("w2", false).await;
    cluster.wait_deleted("w2").await;
    assert!(cluster.nodes().get_opt("old").await.unwrap().is_some());
}

#[tokio::test]
async fn an_idle_cluster_spends_little_and_sits_out_a_rate_limit() {
    let (plane, cloud) = tokio::join!(ControlPlane::start(), project(51));
    let mut network = Network::new(NETWORK, "pods");
    for id in 1..=50 {
        let range = format!("10.244.{id}.0/24");
        network = network.route(&range, &format!("10.0.1.{id}"));
        let node = member(id).pod_cidrs(&[&range]);
        plane.register(if id > 45 { node.not_ready() } else { node }).await;
    }
    cloud.add_network(network);
    // Time runs fifty times as fast. The routes' period is the 30 s of the Hetzner CCM's chart.
    cloud.edit(|project| project.rate_limit = 50 * 3600);
    let host = host_for(&plane, &cloud)
        .cloud("hcloud", "HCLOUD_NETWORK: pods")
        .host_config(HASTY)
        .args([
            QUICK_ROUNDS,
            "--node-status-update-frequency=6s",
            "--route-reconciliation-period=600ms",
        ])
        .arg("--cluster-cidr=10.244.0.0/16")
        .start();
    wait_routed(&plane, "w50").await;
    plane.wait_label("w50", "topology.kubernetes.io/region", "fsn1").await;

    let passes = async || host.metrics().await.sum("route_controller_route_sync_total", &[]);
    let first = passes().await;
    eventually("the start to be over", async || passes().await >= first + 2.0).await;
    cloud.clear_log();
    let (began, first) = (Instant::now(), passes().await);
    eventually("ten passes", async || passes().await >= first + 10.0).await;
    let per_hour = cloud.requests().len() as f64 * 3600.0 / (began.elapsed().as_secs_f64() * 50.0);
    assert!(per_hour < 360.0, "{per_hour} requests an hour");
    // A pass takes up to three requests, and passes may have a twentieth of the budget.
    let reads = cloud.requests().iter().filter(|it| it.path == "/v1/networks").count();
    let scaled_minutes = began.elapsed().as_secs_f64() * 50.0 / 60.0;
    assert!(reads as f64 <= scaled_minutes + 2.0, "{reads} passes in {scaled_minutes} minutes");

    cloud.clear_log();
    cloud.edit(|project| project.rate_limit = 3600);
    cloud.fail(Fault::new("", 429, "rate_limit_exceeded"));
    let span = |requests: &[wasm_ccm_sim::hcloud::Request]| {
        Some(requests.last()?.at - requests.first()?.at)
    };
    eventually("a long run of refusals", async || {
        span(&cloud.requests()) > Some(Duration::from_secs(10))
    })
    .await;
    let refused = cloud.requests();
    assert!(refused.len() as u64 <= 4 + span(&refused).unwrap().as_secs() / 2, "{refused:?}");

    cloud.heal();
    cloud.clear_log();
    plane.register(TestNode::new("w51").pod_cidrs(&["10.244.51.0/24"])).await;
    wait_routed(&plane, "w51").await;
    let requests = cloud.requests();
    let at_once = requests.iter().filter(|it| it.at - requests[0].at < Duration::from_secs(1));
    assert!(at_once.count() <= 6, "{requests:?}");
    assert_eq!(cloud.writes(), ["POST /v1/networks/7/actions/add_route"]);
    assert_eq!(plane.nodes().list(&Default::default()).await.unwrap().items.len(), 51);
}
