//! The host outlasts whatever is down, and stops only for a wrong setting.

use std::net::TcpListener;

use crate::support::*;
use crate::talos_cluster::{TALOS_GRANT, TalosCluster};

async fn assert_alive_but_not_ready(host: &Host, reason: &str) {
    host.wait_not_ready(reason).await;
    for path in ["/healthz", "/livez"] {
        assert_eq!(host.get(path).await.status, 200, "{path}");
    }
}

#[tokio::test]
async fn the_host_waits_out_an_api_server_that_hangs_refuses_or_rejects_it() {
    let plane = TalosCluster::start().await;
    let proxy = Proxy::start(plane.address()).await;
    let node = "w1";
    plane.join(node).await;
    proxy.fail(Fault::Freeze).await;
    let host = plane
        .host()
        .cloud("talos", "")
        .identity(plane.bearer("not-yet-valid"))
        .via(proxy.address())
        .start();
    let unreachable = format!("cannot reach the API server at {}", proxy.address());
    assert_alive_but_not_ready(&host, &format!("{unreachable}: no answer")).await;

    proxy.fail(Fault::Refuse).await;
    assert_alive_but_not_ready(&host, &format!("{unreachable}: Connection refused")).await;

    proxy.heal().await;
    assert_alive_but_not_ready(&host, "answered 401").await;

    plane.accept_token("not-yet-valid");
    plane.restart_apiserver().await;
    host.wait_ready().await;
    plane.wait_open(node).await;
    assert!(!host.logs().contains("not-yet-valid"));
}

#[tokio::test]
async fn a_taken_port_and_a_silent_connection_do_not_stop_the_work() {
    let plane = TalosCluster::start().await;
    let proxy = Proxy::start(plane.address()).await;
    let port = Port::reserve();
    let squatter = TcpListener::bind(port.address()).unwrap();
    let flag = format!("--secure-port={}", port.number());
    let host = plane.host().cloud("talos", "").arg(flag).via(proxy.address()).start();
    host.wait_log(&format!("cannot listen on {}", port.address())).await;
    plane.join_and_open("w1").await;
    drop(squatter);
    host.wait_ready().await;

    let before = proxy.connections();
    proxy.silence_open_connections();
    plane.join_and_open("w2").await;
    assert!(proxy.connections() > before);
    host.wait_ready().await;
}

#[tokio::test]
async fn a_wrong_setting_stops_the_host_at_once_and_is_named() {
    let scratch = Scratch::create();
    let junk = scratch.write("junk", "]");
    for (command, code, text) in [
        (wasm_ccm().arg("--leader-elct=false"), 2, "did you mean --leader-elect?"),
        (wasm_ccm().arg("--secure-port=0"), 1, "pass --kubeconfig"),
        (wasm_ccm().arg("--secure-port=0").path_flag("--kubeconfig", &junk), 1, "--kubeconfig: /"),
    ] {
        let output = command.run().await;
        assert_eq!(output.status.code(), Some(code), "{}", output.stderr);
        assert!(output.stderr.contains(text), "{}", output.stderr);
    }
    assert!(wasm_ccm().arg("--help").ok().await.contains("--cloud-provider <NAME>"));
    assert!(wasm_ccm().args(["completions", "bash"]).ok().await.contains("--leader-elect"));
}

#[tokio::test]
async fn every_cache_goes_back_with_a_restored_etcd() {
    let plane = TalosCluster::start().await;
    let rules = |value| format!("transformations: [{{labels: {{example.com/era: {value}}}}}]");
    plane.set_host_config(TALOS_GRANT).await;
    plane.apply_plugin("talos", "source: builtin:talos", "", None).await;
    plane.apply_plugin("rules", "source: builtin:rules", &rules("old"), None).await;
    // A new term lists everything anyway, and without an election there is none.
    let host = plane.host().host_config_map().arg("--leader-elect=false").start();
    plane.join("w1").await;
    plane.wait_label("w1", "example.com/era", "old").await;
    let snapshot = plane.snapshot_etcd().await;

    for _ in 0..200 {
        plane.heartbeat("w1").await;
    }
    plane.apply_plugin("rules", "source: builtin:rules", &rules("lost"), None).await;
    plane.wait_label("w1", "example.com/era", "lost").await;
    plane.restore_etcd(&snapshot).await;

    plane.join_and_open("w2").await;
    plane.wait_label("w2", "example.com/era", "old").await;
    plane.apply_plugin("rules", "source: builtin:rules", &rules("new"), None).await;
    for node in ["w1", "w2"] {
        plane.wait_label(node, "example.com/era", "new").await;
    }
    host.wait_ready().await;
}

#[tokio::test]
async fn a_rotated_authority_and_client_certificate_need_no_restart() {
    let plane = TalosCluster::start().await;
    let by_certificate = plane.host().cloud("talos", "").start();
    plane.join_and_open("w1").await;
    // As in the chart's pods: the kubeconfig stays, and the file that it names changes.
    plane.accept_token("pod-token");
    let kubeconfig = serde_json::json!({
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
        "users": [{"name": "pod", "user": {"tokenFile": plane.write_file("token", "pod-token")}}],
        "clusters": [{"name": "pod", "cluster": {
            "server": format!("https://{}", plane.address()),
            "certificate-authority": plane.dir().join("ca.crt"),
        }}],
    });
    let kubeconfig = plane.write_file("pod-kubeconfig", kubeconfig.to_string());
    let flag = format!("--kubeconfig={}", kubeconfig.display());
    let by_file = plane.host().cloud("talos", "").arg(flag).start();
    by_file.wait_not_ready("answered 401").await;

    plane.rotate_ca().await;
    by_file.wait_ready().await;
    by_certificate.wait_ready().await;
    plane.join_and_open("w2").await;
    eventually("the secure port to check its callers again", async || {
        by_certificate.get_with_token("/metrics", "pod-token").await.status == 200
    })
    .await;
}
