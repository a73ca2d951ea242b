//! Credentials that come from the cluster, or need a key made outside this workspace.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use http::Response;
use k8s_openapi::api::core::v1::Service;
use serde_json::json;
use wasm_ccm_config::grant::Grant;
use wasm_ccm_contract::Access;
use wasm_ccm_contract::{Credential, Endpoint, FailureKind, HttpRequest, Secret};
use wasm_ccm_egress::Connector;
use wasm_ccm_sim::gce::{Gce, PROJECT};

use crate::fixtures;
use crate::sandbox::server::Server;
use crate::services::{balanced, delete, patch, wait_condition, wait_gone};
use crate::support::*;
use crate::talos_cluster::{TALOS_GRANT, TalosCluster};

async fn rsa_key() -> String {
    let script = "
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import rsa
key = rsa.generate_private_key(65537, 2048)
print(key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()).decode())";
    python().args(["-c", script]).ok().await
}

#[tokio::test]
async fn a_google_key_file_signs_in_and_its_replacement_is_picked_up() {
    let (gce, scratch) = (Gce::start().await, Scratch::create());
    let retired = gce.service_account_key(&rsa_key().await);
    let current = gce.service_account_key(&rsa_key().await);
    let sources = vec![format!("file:{}", scratch.write("key.json", retired).display())];
    let secrets = vec![Secret { name: "key".into(), sources }];
    let endpoint = Endpoint {
        name: "compute".into(),
        urls: vec![format!("{}/compute/v1", gce.url())],
        credential: Some(Credential { kind: "google".into(), secrets, options: Vec::new() }),
        options: Vec::new(),
    };
    let connector = Connector::new(None, NAMESPACE.into());
    let compute = connector.open("gce", &[endpoint], &Grant::unrestricted()).unwrap();
    let request = HttpRequest {
        endpoint: "compute".into(),
        method: "GET".into(),
        path: format!("projects/{PROJECT}/global/routes"),
        query: Vec::new(),
        headers: Vec::new(),
        body: Vec::new(),
        changes: false,
        timeout_ms: None,
    };
    let status = async || compute.http(request.clone(), &Access::Read).await.map(|it| it.status);

    let failure = status().await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::Unauthorized, "{failure:?}");
    scratch.write("key.json", format!("\u{feff}{current}\r\n"));
    assert_eq!(eventually("the new key to be used", status).await, 200);
    gce.revoke_tokens();
    assert_eq!(status().await, Ok(200));
}

/// Everything that the host needs, but no Secret.
const ROLE_WITHOUT_SECRETS: &str = "
kind: ClusterRole
apiVersion: rbac.authorization.k8s.io/v1
metadata: {name: ccm}
rules:
  - {apiGroups: [''], resources: [nodes, nodes/status, services, configmaps, events], verbs: ['*']}
  - {apiGroups: [coordination.k8s.io, events.k8s.io], resources: ['*'], verbs: ['*']}
---
kind: ClusterRoleBinding
apiVersion: rbac.authorization.k8s.io/v1
metadata: {name: ccm}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ccm}
subjects: [{kind: User, name: ccm}]
";

#[tokio::test]
async fn a_plugin_waits_for_its_role_and_secret_but_is_refused_for_a_wrong_token() {
    let (cluster, code) = tokio::join!(TalosCluster::start(), fixtures::component("unruly"));
    let server = Server::start(|request| {
        let is_known =
            request.headers().get("authorization").is_some_and(|it| it == "Bearer right");
        Response::builder().status(if is_known { 200 } else { 401 }).body(String::new()).unwrap()
    })
    .await;
    let grant = |secret: &str| json!({"trust": ["any"], "urls": [server.url], "secrets": {"env:TOKEN": secret}});
    let (late, wrong) = (grant("late/token"), grant("wrong/token"));
    let private = json!({"trust": ["any"], "registries": ["127.0.0.1:1"], "pullSecret": "pull"});
    let grants = format!("{TALOS_GRANT}  late: {late}\n  wrong: {wrong}\n  private: {private}\n");
    cluster.set_host_config(&grants).await;
    cluster.apply_plugin("talos", "source: builtin:talos", "", None).await;
    cluster.kubectl().args(["apply", "-f", "-"]).stdin(ROLE_WITHOUT_SECRETS).ok().await;
    let _host = cluster.host().identity(cluster.user("ccm", "ccm")).host_config_map().start();
    cluster.join_and_open("w1").await;

    let source = format!("source: oci://127.0.0.1:1/a@sha256:{}", "0".repeat(64));
    cluster.apply_plugin("private", &source, "", None).await;
    cluster.wait_event("private", "PluginDeferred", "forbidden").await;
    cluster.delete_plugin("private").await;

    let config = format!("url={}\ntoken=env:TOKEN\ndo=fetch machines\nvalue=late", server.url);
    cluster.apply_plugin("late", "", &config, Some(&code)).await;
    cluster.wait_event("late", "PluginDeferred", "forbidden").await;
    for command in [
        "create role secrets --verb=get --resource=secrets",
        "create rolebinding secrets --role=secrets --user=ccm",
    ] {
        cluster.kubectl().args(["-n", NAMESPACE]).args(command.split(' ')).ok().await;
    }
    cluster.wait_event("late", "PluginDeferred", "provide key token of the Secret late").await;
    cluster.apply_secret("late", &[("token", "right")]).await;
    cluster.wait_label("w1", "example.com/unruly", "late").await;
    let events = cluster.events("late").await;
    assert!(events.iter().all(|event| event.reason.as_deref() != Some("PluginRefused")));

    cluster.apply_secret("wrong", &[("token", "wrong")]).await;
    cluster.apply_plugin("wrong", "", &config, Some(&code)).await;
    cluster.wait_event("wrong", "PluginRefused", "HTTP 401").await;
}

#[tokio::test]
async fn a_third_partys_cloud_needs_no_change_to_the_host() {
    let (plane, code) = tokio::join!(ControlPlane::start(), fixtures::component("stranger"));
    let is_built = Arc::new(AtomicBool::new(false));
    let built = is_built.clone();
    let cloud = Server::start(move |request| {
        let header = |name| request.headers().get(name).map_or("", |it| it.to_str().unwrap());
        let reply = match request.uri().path() {
            "/login"
                if (header("authorization"), header("x-passphrase"))
                    == ("Basic bWU6aHVudGVyMQ==", "hunter2") =>
            {
                Response::builder().header("x-token", "token")
            }
            _ if header("x-auth-token") != "token" => Response::builder().status(401),
            "/catalog" => return Response::new(format!(r#""http://{}/lb""#, header("host"))),
            _ => Response::builder().status(if built.load(SeqCst) { 200 } else { 202 }),
        };
        reply.body(String::new()).unwrap()
    })
    .await;
    let url = &cloud.url;
    let grant = json!({"trust": ["any"], "roles": ["load-balancers"], "urls": [url],
        "logins": [format!("{url}/login")], "files": ["file:/account"],
        "secrets": {"file:/account": "cloud/account"}});
    let config = format!("url: {url}\nfile: file:/account\npassphrase: hunter2 # was hunter0\n");
    plane.apply_plugin("cloud", "", &config, Some(&code)).await;
    let host = host(&plane).host_config(&json!({"grants": {"cloud": grant}}).to_string());
    let _host = host.args(["--controllers=service", "--leader-elect=false"]).start();
    plane.wait_event("cloud", "PluginDeferred", "the file is missing").await;
    plane.apply_secret("cloud", &[("account", "user: me\npassword: hunter1\n")]).await;

    plane.apply::<Service>("first", balanced(&[80])).await;
    let first = wait_condition(&plane, "first", "InProgress", "building").await;
    for key in ["wasm-ccm.io/load-balancer-record", "example.com/balancer"] {
        assert_eq!(first["metadata"]["annotations"][key], "first", "{key}");
    }
    is_built.store(true, SeqCst);
    for name in ["second", "third"] {
        let mut service = balanced(&[81]);
        service["metadata"] = json!({"annotations": {"example.com/balancer": "first"}});
        plane.apply::<Service>(name, service).await;
        wait_condition(&plane, name, "Ready", "").await;
    }
    let has_seen = |request: &str| cloud.seen().iter().any(|seen| seen.starts_with(request));
    patch(&plane, "second", json!({"metadata": {"labels": {"team": "a"}}})).await;
    eventually("the label", async || has_seen("PUT /lb/first?service=second&team=a&others=2"))
        .await;

    delete(&plane, "first").await;
    wait_gone(&plane, "first").await;
    assert!(has_seen("DELETE /lb/first?service=first&team=&others=2"), "{:?}", cloud.seen());
    tokio::join!(delete(&plane, "second"), delete(&plane, "third"));
    tokio::join!(wait_gone(&plane, "second"), wait_gone(&plane, "third"));
    let seen = cloud.seen();
    let last = seen.last().unwrap();
    assert!(last.starts_with("DELETE /lb/first") && last.ends_with("others=0"), "{seen:?}");
    assert_eq!(seen.iter().filter(|request| *request == "POST /login").count(), 1);
}
