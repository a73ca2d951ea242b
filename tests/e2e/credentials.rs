//! Credentials that come from the cluster, or need a key made outside this workspace.

use http::Response;
use serde_json::json;
use wasm_ccm_config::grant::Grant;
use wasm_ccm_contract::Access;
use wasm_ccm_contract::{Credential, Endpoint, FailureKind, HttpRequest, Secret};
use wasm_ccm_egress::Connector;
use wasm_ccm_sim::gce::{Gce, PROJECT};

use crate::fixtures;
use crate::sandbox::server::Server;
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
