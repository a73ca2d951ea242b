//! The harness itself: other tests prove nothing if its faults or its isolation do not work.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

#[tokio::test]
async fn control_plane_authorizes_records_schedules_and_survives_restarts() {
    let plane = ControlPlane::builder().audit().start().await;
    let history = plane.record_nodes().await;
    let _scheduler = plane.scheduler().spawn();
    let _contender = plane.controller_manager_on_lease("shared").spawn();

    let as_w1 = Api::<Node>::all(plane.kubelet("w1").client().await);
    let own = TestNode::new("w1").ip("127.0.0.2").with_images().initialized().build();
    as_w1.create(&Default::default(), &own).await.unwrap();
    as_w1.create(&Default::default(), &TestNode::new("w2").build()).await.unwrap_err();
    plane.heartbeat("w1").await;
    assert_eq!(history.versions("w1").await.len(), 2);
    let codes = || {
        plane
            .audit()
            .into_iter()
            .filter(|entry| entry.user == "system:node:w1")
            .map(|entry| entry.code)
    };
    eventually("both requests in the audit log", async || codes().eq([201, 403])).await;

    plane
        .apply::<Pod>("pod", json!({"spec": {"containers": [{"name": "app", "image": "app"}]}}))
        .await;
    plane.wait_event("pod", "Scheduled", "w1").await;
    let refusal = plane.kubectl().args(["logs", "-n", NAMESPACE, "pod"]).fails().await;
    assert!(refusal.contains("no-egress"), "the API server must not dial a node: {refusal}");
    eventually("kube-controller-manager to lead", async || plane.lease_holder("shared").await)
        .await;

    plane.restart_etcd().await;
    plane.accept_token("later");
    plane.restart_apiserver().await;
    let node = Api::<Node>::all(plane.bearer("later").client().await).get("w1").await.unwrap();
    assert_eq!(node.addresses(), ["InternalIP=127.0.0.2", "Hostname=w1"]);
}

#[tokio::test]
async fn proxy_delays_loses_and_refuses() {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::start(server.local_addr().unwrap()).await;
    let mut client = TcpStream::connect(proxy.address()).await.unwrap();
    let (mut peer, _) = server.accept().await.unwrap();

    proxy.fail(Fault::Freeze).await;
    client.write_u8(1).await.unwrap();
    tokio::time::timeout(Duration::from_millis(100), peer.read_u8()).await.unwrap_err();
    proxy.fail(Fault::LoseReplies).await;
    assert_eq!(peer.read_u8().await.unwrap(), 1);

    peer.write_u8(2).await.unwrap();
    tokio::time::timeout(Duration::from_millis(100), client.read_u8()).await.unwrap_err();
    proxy.fail(Fault::Refuse).await;
    client.read_u8().await.unwrap_err();
    TcpStream::connect(proxy.address()).await.unwrap_err();
    proxy.heal().await;
    TcpStream::connect(proxy.address()).await.unwrap();
}

#[tokio::test]
async fn isolated_test_has_no_route_out() {
    isolated(async {
        assert_eq!(tool("ip").args(["route", "show"]).ok().await, "");
        add_loopback_address("10.5.0.2/32").await;
        TcpListener::bind("10.5.0.2:50000").await.unwrap();
    })
    .await;
}
