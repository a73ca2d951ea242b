//! What becomes of the GCP CCM's balancers when things are not as its defaults make them.

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use serde_json::{Value, json};
use wasm_ccm_sim::gce::{Connection, Vm};

use super::balancers::{
    CLUSTER_ID, REGION, address, as_upstream, assert_settled, balanced, balancer_name, members,
    service, three_zones,
};
use super::*;

const FLAGS: [&str; 3] =
    ["--controllers=service", "--leader-elect=false", "--service-resync-period=1s"];

/// Waits until the Service's condition has this text, and returns its status.
async fn condition(plane: &ControlPlane, name: &str, text: &str) -> Value {
    eventually(&format!("{name} to say {text:?}"), async || {
        let condition = service(plane, name).await["status"]["conditions"][0].clone();
        condition.to_string().contains(text).then(|| condition["status"].clone())
    })
    .await
}

/// Returns the balancer's name and IP.
async fn inherit(plane: &ControlPlane, gce: &Gce, vms: &[Vm], web: Value) -> (String, String) {
    plane.apply::<ConfigMap>("ingress-uid", json!({"data": {"uid": CLUSTER_ID}})).await;
    let web = plane.apply("web", web).await;
    let ip = as_upstream(gce, vms, &web, false);
    (balancer_name(&web), ip.as_str().unwrap().to_owned())
}

#[tokio::test]
async fn a_balancer_keeps_its_address_and_follows_the_nodes_whatever_is_wrong() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let vms = three_zones(&plane, &gce).await;
    let mut web = balanced("External", &[80]);
    web["metadata"]["annotations"]["cloud.google.com/network-tier"] = json!("standard");
    let (name, ip) = inherit(&plane, &gce, &vms, web.clone()).await;
    let firewall = format!("global/firewalls/k8s-fw-{name}");
    gce.edit(&firewall, |rule| rule["disabled"] = json!(true));
    let mut of_gke = Vec::new();
    for (finalizer, kind) in
        [("l4-ilb-v2", "Internal"), ("l4-netlb-v2", "External"), ("l4-netlb-v3", "External")]
    {
        let mut theirs = balanced(kind, &[80]);
        theirs["metadata"]["finalizers"] = json!([format!("gke.networking.io/{finalizer}")]);
        of_gke.push(balancer_name(&plane.apply(finalizer, theirs).await));
    }

    let before = gce.snapshot();
    let host = gce_host(&plane, &gce, "").args(FLAGS).start();
    assert_eq!(condition(&plane, "web", "write Standard").await, "True");
    plane.wait_event("web", "FirewallDisabled", "--no-disabled").await;
    assert_settled(&gce, &[&name, &of_gke[0], &of_gke[1], &of_gke[2]]).await;
    assert_eq!((gce.snapshot(), address(&plane, "web").await), (before, Some(ip.clone())));

    gce.forbid_balancers(true);
    plane.apply::<Service>("new", balanced("Internal", &[80])).await;
    assert_eq!(condition(&plane, "new", "organization policy").await, "False");
    plane.wait_event("new", "SyncLoadBalancerFailed", "restrictLoadBalancerCreation").await;

    web["spec"]["ports"] =
        json!([{"name": "p80", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    plane.apply::<Service>("web", web).await;
    assert_eq!(condition(&plane, "web", "one protocol").await, "False");
    host.terminate().await;

    // The next leader runs in another region.
    let _host = gce_host(&plane, &gce, "local-zone = europe-west1-b").args(FLAGS).start();
    let vm = gce.add(Vm::new("w4", B));
    plane.register(TestNode::new("w4").provider_id(&vm.provider_id()).initialized()).await;
    plane.delete_node("w1").await;
    let pool = format!("{REGION}/targetPools/{name}");
    eventually("the new members", async || members(gce.get(&pool)) == ["w2", "w3", "w4"]).await;
    assert_eq!(service(&plane, "web").await["status"]["loadBalancer"]["ingress"][0]["ip"], ip);
    assert_eq!(gce.get(&firewall).unwrap()["disabled"], true);

    for name in ["new", "web"] {
        plane.api::<Service>().delete(name, &Default::default()).await.unwrap();
        eventually("the Service to go", async || service(&plane, name).await.is_null()).await;
    }
    assert_eq!(gce.snapshot(), [].into());
}

#[tokio::test]
async fn the_deny_flag_closes_a_balancer_and_another_project_in_the_config_builds_no_second() {
    let (plane, gce) = (ControlPlane::start().await, Gce::start().await);
    let vms = three_zones(&plane, &gce).await;
    let mut web = balanced("External", &[80]);
    web["spec"]["loadBalancerSourceRanges"] = json!(["192.0.2.0/24"]);
    let (_, ip) = inherit(&plane, &gce, &vms, web).await;
    gce.insert("global/firewalls", json!({"name": "open", "allowed": [{"IPProtocol": "all"}]}));
    let admits = |from, port| gce.admits(&vms[0], &Connection { from, to: &ip, port });
    assert!(admits("203.0.113.9", 80));

    let host = gce_host(&plane, &gce, "").args(FLAGS).arg("--enable-l4-deny-firewall").start();
    assert_eq!(eventually("an address", async || address(&plane, "web").await).await, ip);
    assert!(admits("192.0.2.9", 80) && admits("35.191.0.1", 10256));
    assert!(!admits("203.0.113.9", 80) && !admits("192.0.2.9", 22));
    host.terminate().await;

    gce.add_project("second", "42");
    let before = gce.snapshot();
    let _host = gce_host(&plane, &gce, "project-id = second\nnode-tags = w").args(FLAGS).start();
    assert_eq!(condition(&plane, "web", "BalancerInOtherProject").await, "False");
    assert_eq!(service(&plane, "web").await["status"]["loadBalancer"]["ingress"][0]["ip"], ip);
    assert_eq!(gce.snapshot(), before);
}
