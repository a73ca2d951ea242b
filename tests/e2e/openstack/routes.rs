//! Routes on a Neutron router, and the address pairs on the Nodes' ports.

use std::collections::BTreeMap;

use serde_json::json;

use super::*;

fn routes(router: &Value) -> BTreeMap<&str, &str> {
    let all = router["routes"].as_array().unwrap().iter();
    all.map(|it| (it["destination"].as_str().unwrap(), it["nexthop"].as_str().unwrap())).collect()
}

async fn pairs(project: &Project, server: &Value) -> Vec<String> {
    let port = project.port_of(server).await;
    let pairs = port["allowed_address_pairs"].as_array().unwrap().iter();
    let mut ranges: Vec<_> =
        pairs.map(|it| it["ip_address"].as_str().unwrap().to_owned()).collect();
    ranges.sort();
    ranges
}

#[tokio::test]
#[ignore = "needs ./dev openstack"]
async fn routes_and_address_pairs_follow_the_nodes_and_those_of_others_stay() {
    let cluster = Cluster::start().await;
    let Cluster { project, front, .. } = &cluster;
    let network = project.network().await;
    let (w1, w2) = tokio::join!(project.boot(&network, "w1"), project.boot(&network, "w2"));
    let (ip1, ip2) = (address_of(&w1), address_of(&w2));
    let neighbour = json!({"network_id": network.id, "fixed_ips": [{"ip_address": "10.0.0.254"}]});
    project.create("network/ports", neighbour).await;
    let router = format!("network/routers/{}", network.router);
    let inherited = [
        ("10.244.1.0/24", ip1),
        ("10.244.8.0/24", "10.0.0.253"),
        ("10.244.9.0/24", "10.0.0.254"),
        ("192.168.0.0/24", "10.0.0.253"),
    ];
    let inherited = inherited.map(|(range, hop)| json!({"destination": range, "nexthop": hop}));
    project.call("PUT", &router, json!({"router": {"routes": inherited}})).await;
    let by_hand = json!({"port": {"allowed_address_pairs": [{"ip_address": "10.0.0.200"}]}});
    project
        .call("PUT", &format!("network/ports/{}", id(&project.port_of(&w1).await)), by_hand)
        .await;
    cluster.register(node_of(&w1).pod_cidrs(&["10.244.1.0/24"])).await;
    cluster.register(node_of(&w2).pod_cidrs(&["10.244.2.0/24"])).await;
    let section = format!("[Route]\nrouter-id = {}", network.router);
    let start = async |project: &Project| {
        let config = project.login().await + &section;
        cluster.host(&config).arg("--cluster-cidr=10.244.0.0/16").start()
    };

    let stranger = start(&Project::new().await).await;
    stranger.wait_log("has no router").await;
    stranger.terminate().await;
    assert_eq!(front.writes(), [""; 0]);

    let _host = start(project).await;
    let others = [("10.244.9.0/24", "10.0.0.254"), ("192.168.0.0/24", "10.0.0.253")];
    let with = |own: &[(&'static str, _)]| BTreeMap::from_iter(own.iter().chain(&others).copied());
    let both = with(&[("10.244.1.0/24", ip1), ("10.244.2.0/24", ip2)]);
    project.wait(&router, "to route both Nodes", |it| routes(it) == both).await;
    for name in ["w1", "w2"] {
        let is_routed = |node: &k8s_openapi::api::core::v1::Node| {
            node.condition("NetworkUnavailable").is_some_and(|it| it.status == "False")
        };
        cluster.wait_node(name, "its route", is_routed).await;
    }
    assert_eq!(pairs(project, &w1).await, ["10.0.0.200", "10.244.1.0/24"]);
    assert_eq!(pairs(project, &w2).await, ["10.244.2.0/24"]);
    assert_eq!(front.writes().len(), 4, "{:#?}", front.writes());

    // The server lives on, and must lose the right to send from the range.
    cluster.delete_node("w1").await;
    let second = with(&[("10.244.2.0/24", ip2)]);
    project.wait(&router, "to lose the first route", |it| routes(it) == second).await;
    assert_eq!(pairs(project, &w1).await, ["10.0.0.200"]);

    project.destroy(&w2).await;
    cluster.delete_node("w2").await;
    project.wait(&router, "to lose the second route", |it| routes(it) == with(&[])).await;
}
