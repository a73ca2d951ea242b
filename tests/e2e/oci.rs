//! Plugins pushed to a real registry, and pulled from it by the host and by another client.

mod signed;

use std::os::unix::fs::PermissionsExt;

use oci_client::client::{Client, ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::secrets::RegistryAuth;
use serde_json::{Value, json};
use wasm_ccm_config::grant::Grant;
use wasm_ccm_egress::Connector;

use crate::fixtures::component;
use crate::support::*;
use crate::talos_cluster::TalosCluster;

fn push(scratch: &Scratch, destination: &str) -> Cmd {
    wasm_ccm()
        .env("DOCKER_CONFIG", scratch.path())
        .args(["plugin", "push"])
        .arg(scratch.path().join("plugin.wasm"))
        .arg(destination)
}

#[tokio::test]
async fn a_pushed_plugin_runs_once_its_registry_is_granted_and_its_secret_exists() {
    let (registry, scratch) = (Registry::with_password().await, Scratch::create());
    scratch.write("plugin.wasm", component("unruly").await);
    let destination = format!("oci://{}/team/labels:v1", registry.host());
    let refusal = push(&scratch, &destination).fails().await;
    assert!(refusal.contains("401") && refusal.contains("docker login"), "{refusal}");
    scratch.write("config.json", registry.docker_config());
    let source = push(&scratch, &destination).ok().await;

    let plane = TalosCluster::start().await;
    plane.join("w1").await;
    plane.set_host_config("").await;
    let host = plane
        .host()
        .cloud("talos", "")
        .arg(format!("--plugin-namespace={NAMESPACE}"))
        .host_config_map()
        .start();
    plane.wait_open("w1").await;
    let config = "value=registry";

    plane.apply_plugin("pulled", &format!("source: {destination}"), config, None).await;
    plane.wait_event("pulled", "PluginRefused", "a tag can be moved").await;
    plane.apply_plugin("pulled", &format!("source: {source}"), config, None).await;
    plane.wait_event("pulled", "PluginRefused", "grants.pulled.registries").await;

    let grant = json!({"trust": ["any"], "registries": [format!("{}/team", registry.host())], "pullSecret": "pull"});
    plane.set_host_config(&json!({"grants": {"pulled": grant}}).to_string()).await;
    plane.wait_event("pulled", "PluginDeferred", "there is no Secret pull").await;
    plane.apply_secret("pull", &[(".dockerconfigjson", &registry.docker_config())]).await;
    plane.wait_label("w1", "example.com/unruly", "registry").await;
    assert!(!host.logs().contains(Registry::LOGIN.1));
}

#[tokio::test]
async fn artifacts_are_exchanged_with_another_client() {
    let (registry, scratch) = (Registry::with_password().await, Scratch::create());
    let code = component("unruly").await;
    scratch.write("plugin.wasm", &code);
    let (user, password) = Registry::LOGIN;
    let login = json!({"Username": user, "Secret": password});
    let helper =
        scratch.write("docker-credential-test", format!("#!/bin/sh\nread -r _\necho '{login}'\n"));
    std::fs::set_permissions(helper, PermissionsExt::from_mode(0o755)).unwrap();
    scratch.write("config.json", r#"{"credsStore": "test"}"#);
    let push = async || {
        let command = push(&scratch, &format!("oci://{}/labels", registry.host()))
            .env("PATH", scratch.path());
        serde_json::from_str::<Value>(&command.args(["-o", "json"]).ok().await).unwrap()
    };
    let pushed = push().await;
    assert_eq!(push().await, pushed);

    #[expect(deprecated, reason = "loopback needs no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::new(ClientConfig { protocol: ClientProtocol::Http, ..Default::default() });
    let latest = format!("{}/labels:latest", registry.host()).parse().unwrap();
    let login = RegistryAuth::Basic(user.into(), password.into());
    let image = client.pull(&latest, &login, vec!["application/wasm"]).await.unwrap();
    assert_eq!(
        pushed["source"],
        format!("oci://{}/labels@{}", registry.host(), image.digest.unwrap())
    );
    assert_eq!(pushed["digest"], image.layers[0].sha256_digest());
    assert_eq!(image.config.media_type, "application/vnd.wasm.config.v0+json");
    let config: Value = serde_json::from_slice(&image.config.data).unwrap();
    assert_eq!(config["layerDigests"], json!([pushed["digest"]]));
    let exports = config["component"]["exports"].as_array().unwrap();
    assert!(exports.contains(&"wasm-ccm:plugin/policy@1.0.0".into()), "{config}");

    let open = Registry::start().await;
    let theirs = format!("{}/theirs:v1", open.host()).parse().unwrap();
    let layer = ImageLayer::new(code.clone(), "application/wasm".into(), None);
    let config = Config::new(image.config.data, image.config.media_type, None);
    client.push(&theirs, &[layer], config, &RegistryAuth::Anonymous, None).await.unwrap();
    let digest = client.fetch_manifest_digest(&theirs, &RegistryAuth::Anonymous).await.unwrap();
    let source = format!("oci://{}/theirs@{digest}", open.host()).parse().unwrap();
    let grant = Grant { registries: vec![open.host()], ..Grant::default() };
    let pulled =
        wasm_ccm_egress::oci::pull("p", &source, &grant, &Connector::new(None, NAMESPACE.into()))
            .await;
    assert!(pulled.unwrap() == code);
}
