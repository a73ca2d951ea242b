use k8s_openapi::api::core::v1::Service;
use wasm_ccm_sim::hcloud::Network;

use super::*;
use crate::hcloud::{NETWORK, server};
use crate::services::balanced;

const CONFIG: &str = "HCLOUD_NETWORK: pods";
const ROUTES: [&str; 2] = ["--controllers=route", CLUSTER_CIDR];

impl Site {
    async fn wait_routed(&self, ids: impl IntoIterator<Item = u64>) {
        let is_routed = |node: &k8s_openapi::api::core::v1::Node| {
            node.condition("NetworkUnavailable").is_some_and(|it| it.status == "False")
        };
        for id in ids {
            self.plane.wait_node(&format!("w{id}"), "its route", is_routed).await;
        }
    }

    /// How many of the routes of `w1` to `w8` are as they were made at first.
    fn untouched(&self) -> usize {
        let routes = self.cloud.routes(NETWORK);
        (1..=8).filter(|id| routes.get(&range(*id)) == Some(&format!("10.0.1.{id}"))).count()
    }
}

#[tokio::test]
async fn a_cloud_answer_takes_the_routes_of_only_a_quarter_of_the_nodes_until_it_is_approved() {
    let site = Site::start(8).await;
    site.apply("", CONFIG).await;
    let host = site.host(&ROUTES);
    site.wait_routed(1..=8).await;
    host.kill();

    // Every route now seems to lead nowhere.
    for id in 1..=8 {
        site.cloud.add_server(server(id).attached(NETWORK, &format!("10.0.2.{id}")));
    }
    let host = site.host(&ROUTES);
    let id = site.wait_held(6, || site.untouched() < 6).await;
    host.kill();

    let _host = site.host(&ROUTES);
    site.join(9).await;
    site.wait_routed([9]).await;
    assert_eq!((site.untouched(), site.cloud.routes(NETWORK).len()), (6, 9));

    site.set_approvals(&[&id]).await;
    let is_moved = || site.untouched() == 0 && site.cloud.routes(NETWORK).len() == 9;
    eventually("the other routes to move", async || is_moved()).await;
}

#[tokio::test]
async fn the_route_of_a_node_that_no_host_saw_go_is_deleted_although_its_server_lives() {
    let site = Site::start(3).await;
    site.apply("", CONFIG).await;
    let host = site.host(&ROUTES);
    site.wait_routed(1..=3).await;
    host.kill();

    site.plane.delete_node("w1").await;
    let host = site.host(&ROUTES);
    eventually("its route to go", async || site.untouched() == 2).await;
    host.kill();

    site.plane.delete_node("w2").await;
    site.plane.delete_node("w3").await;
    let _host = site.host(&ROUTES);
    eventually("the last Nodes' routes to go", async || site.untouched() == 0).await;
}

#[tokio::test]
async fn another_clusters_route_outlives_a_node_that_only_wanted_its_range() {
    let site = Site::start(2).await;
    site.cloud.add_server(server(9));
    site.cloud.add_network(Network::new(NETWORK, "pods").route(&range(2), "10.0.1.9"));
    site.cloud.edit_server(2, |server| server.private.clear());
    site.apply("", CONFIG).await;
    let _host = site.host(&ROUTES);
    site.plane.wait_event("w2", "FailedToCreateRoute", "not attached").await;

    site.plane.delete_node("w2").await;
    // A pass deletes before it creates.
    site.join(3).await;
    site.wait_routed([3]).await;
    assert_eq!(site.cloud.routes(NETWORK).get(&range(2)).map(String::as_str), Some("10.0.1.9"));
}

#[tokio::test]
async fn routes_that_cannot_be_matched_close_only_a_quarter_of_the_nodes() {
    let site = Site::start(8).await;
    site.apply("", CONFIG).await;
    let host = site.host(&ROUTES);
    site.wait_routed(1..=8).await;
    host.kill();

    for id in 1..=7 {
        site.cloud.edit_server(id, |server| server.private.clear());
    }
    let _host = site.host(&ROUTES);
    site.plane.wait_event("w7", "FailedToCreateRoute", "not attached").await;
    let unavailable = async || {
        let nodes = site.plane.nodes().list(&Default::default()).await.unwrap();
        nodes
            .iter()
            .filter(|it| it.condition("NetworkUnavailable").unwrap().status == "True")
            .count()
    };
    site.wait_held(5, || false).await;
    eventually("a quarter to be closed", async || unavailable().await == 2).await;
    assert_eq!(site.untouched(), 8);
}

#[tokio::test]
async fn routes_do_not_move_to_another_network_of_the_same_name_until_that_is_approved() {
    let site = Site::start(4).await;
    site.apply("", CONFIG).await;
    let host = site.host(&ROUTES);
    site.wait_routed(1..=4).await;
    host.kill();

    site.cloud.edit(|project| project.networks.get_mut(&NETWORK).unwrap().name = "old".into());
    site.cloud.add_network(Network::new(8, "pods"));
    (1..=4).for_each(|id| site.cloud.add_server(server(id).attached(8, &format!("10.0.2.{id}"))));
    let _host = site.host(&ROUTES);
    let id = site.wait_held(3, || !site.cloud.routes(8).is_empty()).await;
    site.set_approvals(&[&id]).await;
    eventually("the routes in the new network", async || site.cloud.routes(8).len() == 4).await;
}

#[tokio::test]
async fn a_version_that_would_give_up_routes_in_use_is_refused() {
    let site = Site::start(2).await;
    site.cloud.add_network(Network::new(8, "other"));
    site.apply("", CONFIG).await;
    let _host = site.host(&ROUTES);
    site.wait_routed(1..=2).await;

    site.assert_refused("", "HCLOUD_NETWORK: other", "would make another").await;
    let selector = "nodeSelector: kubernetes.io/hostname=w1";
    site.assert_refused(selector, CONFIG, "stop keeping the route to 10.244.2.0/24").await;
    site.assert_refused("", "", "stop keeping the route to 10.244.1.0/24").await;
}

#[tokio::test]
async fn a_node_or_service_that_gets_no_care_is_told_why() {
    let site = Site::start(1).await;
    let plane = &site.plane;
    site.apply("", CONFIG).await;
    plane.apply::<Service>("web", balanced(&[80])).await;
    let mut foreign = balanced(&[80]);
    foreign["spec"]["loadBalancerClass"] = json!("example.com/other");
    plane.apply::<Service>("foreign", foreign).await;

    let host = site.host(&["--controllers=route"]);
    plane.wait_event("w1", "RouteNotManaged", "there is no --cluster-cidr").await;
    plane.wait_event("web", "LoadBalancerNotManaged", "add service to --controllers").await;
    host.kill();

    let taken_over =
        json!({"type": "NetworkUnavailable", "status": "False", "reason": "RouteCreated"});
    plane.set_condition("w1", taken_over).await;
    site.apply("", &format!("{CONFIG}\nHCLOUD_LOAD_BALANCERS_ENABLED: false")).await;
    let _host = site.host(&["--controllers=service", CLUSTER_CIDR]);
    plane.wait_event("w1", "RouteNotManaged", "the route controller is off").await;
    plane.wait_event("web", "LoadBalancerNotManaged", "off in the config of plugin cloud").await;
    assert_eq!(plane.events("foreign").await, []);
}

#[tokio::test]
async fn a_short_period_does_not_list_routes_more_often_than_the_cloud_can_afford() {
    let site = Site::start(1).await;
    site.cloud.edit(|project| (project.rate_limit, project.remaining) = (3600, 3600.0));
    site.apply("", crate::services::CONFIG).await;
    site.plane.apply::<Service>("web", balanced(&[80])).await;
    let periods = ["--route-reconciliation-period=200ms", "--service-resync-period=1s"];
    let host = site.host(&[&["--controllers=route,service", CLUSTER_CIDR], &periods[..]].concat());
    site.wait_routed([1]).await;

    // Passes over the Service show that many of the periods have gone by.
    let count = async |metric: &str| host.metrics().await.sum(metric, &[]);
    let (routes, services) = ("route_controller_route_sync_total", "wasm_ccm_service_syncs_total");
    let began = std::time::Instant::now();
    let before = (count(routes).await, count(services).await);
    eventually("five passes", async || count(services).await >= before.1 + 5.0).await;
    let lists = count(routes).await - before.0;
    assert!(lists <= 2.0 + began.elapsed().as_secs_f64() / 10.0, "{lists} lists");
}
