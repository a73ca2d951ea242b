//! Pulls from registries that use token services, redirect, or misbehave.

use serde_json::json;
use wasm_ccm_testing::scripted;

use super::*;
use crate::testing::{Behavior, Server, connector, header, in_cluster, reply, skip};

const COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

fn manifest(media_type: &str, size: usize) -> String {
    json!({"layers": [{"mediaType": media_type, "digest": digest_of(COMPONENT), "size": size}]})
        .to_string()
}

fn good_manifest() -> String {
    manifest(layout::LAYER, COMPONENT.len())
}

fn reference(registry: &Server, manifest: &str) -> Reference {
    let (_, host) = registry.url.split_once("://").unwrap();
    format!("oci://{host}/team/a@{}", digest_of(manifest.as_bytes())).parse().unwrap()
}

fn granted(entry: &str) -> Grant {
    Grant { registries: vec![entry.into()], ..Grant::default() }
}

async fn registry(manifest: String, blob: impl Fn() -> Behavior + Send + Sync + 'static) -> Server {
    Server::start(move |request| {
        if request.uri().path().contains("/manifests/") {
            reply(200, &[], manifest.clone())
        } else {
            blob()
        }
    })
    .await
}

#[tokio::test]
async fn a_pull_secret_buys_a_token_that_the_blob_store_never_sees() {
    let tokens = Server::start(|_| reply(200, &[], r#"{"access_token": "issued"}"#)).await;
    let store = Server::start(|_| reply(200, &[], COMPONENT)).await;
    let challenge = format!(r#"Bearer realm="{}/token",service="a, b",scope="other""#, tokens.url);
    let location = store.url.clone();
    let registry = Server::start(move |request| match header(request, "authorization") {
        "Bearer issued" if request.uri().path().contains("/blobs/") => {
            reply(307, &[("location", &location)], "")
        }
        "Bearer issued" => reply(200, &[], good_manifest()),
        _ => reply(401, &[("www-authenticate", &challenge)], ""),
    })
    .await;
    let (client, mut cluster) = scripted::server();
    let config =
        json!({"auths": {&registry.url: {"username": "me", "password": "pw"}}}).to_string();
    let secret = k8s_openapi::ByteString(config.into());
    tokio::spawn(async move {
        cluster
            .next()
            .await
            .reply(200, &json!({"metadata": {}, "data": {".dockerconfigjson": secret}}));
    });
    let grant = Grant { pull_secret: Some("pull".into()), ..granted("*") };
    let connector = in_cluster(connector(&[]), client);
    let pulled = pull("p", &reference(&registry, &good_manifest()), &grant, &connector).await;

    assert_eq!(pulled.unwrap(), COMPONENT);
    let [asked] = &tokens.seen()[..] else { panic!("{:?}", tokens.seen()) };
    assert_eq!(asked.uri(), "/token?scope=repository%3Ateam%2Fa%3Apull&service=a%2C+b");
    assert_eq!(header(asked, "authorization"), "Basic bWU6cHc=");
    assert_eq!(header(&store.seen()[0], "authorization"), "");
}

#[tokio::test]
async fn nothing_is_asked_of_a_registry_outside_the_grant() {
    let registry = registry(good_manifest(), || reply(200, &[], COMPONENT)).await;
    let reference = reference(&registry, &good_manifest());
    let refusal = pull("p", &reference, &granted("*/other"), &connector(&[])).await.unwrap_err();
    assert!(refusal.to_string().contains("/team/a\" to grants.p.registries"), "{refusal}");
    assert!(registry.seen().is_empty());
}

#[tokio::test]
async fn only_the_bytes_that_the_digest_names_are_accepted() {
    type Blob = fn() -> Behavior;
    let honest: Blob = || reply(200, &[], COMPONENT);
    let same = |manifest: String| (manifest.clone(), manifest);
    let cases: [((String, String), Blob, &str); 8] = [
        ((good_manifest(), good_manifest() + " "), honest, "its manifest: the registry sent bytes"),
        (same(good_manifest()), || reply(200, &[], "other"), "its layer: the registry sent bytes"),
        (same(good_manifest()), || reply(200, &[], vec![0; 2 << 20]), "larger than"),
        (same(" ".repeat(2 << 20)), honest, "larger than"),
        (same(manifest(layout::LAYER, 65 << 20)), honest, "the limit is 64 MiB"),
        (same(manifest("application/vnd.oci.image.layer.v1.tar", 8)), honest, "plugin push"),
        (same(good_manifest()), || reply(302, &[("location", "again")], ""), "redirects too often"),
        (same(good_manifest()), || reply(302, &[("location", "file:///a")], ""), "not HTTPS"),
    ];
    for ((wanted, served), blob, problem) in cases {
        let reference = reference(&registry(served, blob).await, &wanted);
        let refusal = pull("p", &reference, &granted("*"), &connector(&[])).await.unwrap_err();
        assert!(refusal.to_string().contains(problem), "{problem}: {refusal}");
    }
}

#[tokio::test]
async fn a_registry_is_left_alone_for_as_long_as_it_asks() {
    for status in [429, 502] {
        let registry = Server::start(move |_| reply(status, &[("retry-after", "120")], "")).await;
        let (reference, connector) = (reference(&registry, ""), connector(&[]));
        for (seconds, requests) in [(0, 1), (60, 1), (61, 2)] {
            skip(seconds).await;
            let refusal = pull("p", &reference, &granted("*"), &connector).await.unwrap_err();
            assert!(matches!(refusal, LoadError::Unavailable(_)), "{refusal}");
            assert_eq!(registry.seen().len(), requests);
        }
    }
}

#[tokio::test]
async fn plain_http_beyond_loopback_needs_the_operators_word() {
    // It stands in for the network as a proxy, and cannot tunnel TLS.
    let proxy = registry(good_manifest(), || reply(200, &[], COMPONENT)).await;
    let connector = connector(&[("HTTP_PROXY", &proxy.url), ("HTTPS_PROXY", &proxy.url)]);
    let reference =
        format!("oci://r.invalid/a@{}", digest_of(good_manifest().as_bytes())).parse().unwrap();

    assert!(pull("p", &reference, &granted("r.invalid"), &connector).await.is_err());
    assert!(proxy.seen().iter().all(|request| request.method() == "CONNECT"));
    let pulled = pull("p", &reference, &granted("http://r.invalid"), &connector).await;
    assert_eq!(pulled.unwrap(), COMPONENT);
}

#[tokio::test]
async fn a_bad_certificate_on_loopback_is_no_reason_to_drop_tls() {
    let registry = Server::with_tls(|_| reply(200, &[], "")).await;
    let refusal = pull("p", &reference(&registry, ""), &granted("*"), &connector(&[])).await;
    assert!(refusal.unwrap_err().to_string().contains("invalid peer certificate"));
}
