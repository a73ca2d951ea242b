//! Pulls from registries that use token services, redirect, or misbehave.

use base64::prelude::{BASE64_STANDARD, Engine};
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

/// The Secret has the login me:pw for that registry.
fn with_pull_secret(registry: &Server) -> (Grant, Connector) {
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
    (grant, in_cluster(connector(&[]), client))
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
    let (grant, connector) = with_pull_secret(&registry);
    let pulled = pull("p", &reference(&registry, &good_manifest()), &grant, &connector).await;

    assert_eq!(pulled.unwrap(), COMPONENT);
    let [asked] = &tokens.seen()[..] else { panic!("{:?}", tokens.seen()) };
    assert_eq!(asked.uri(), "/token?scope=other&scope=repository%3Ateam%2Fa%3Apull&service=a%2C+b");
    assert_eq!(header(asked, "authorization"), "Basic bWU6cHc=");
    assert_eq!(header(&store.seen()[0], "authorization"), "");
}

/// Serves the component to whoever has a token for `scope` from a service of its own, which is returned too.
async fn guarded_registry(scope: &'static str) -> (Server, Server) {
    let tokens = Server::start(move |request| {
        let query = request.uri().query().unwrap_or_default().as_bytes();
        let scopes: Vec<_> = url::form_urlencoded::parse(query).map(|(_, it)| it).collect();
        let is_enough = scope.split(' ').all(|it| scopes.contains(&it.into()));
        reply(200, &[], json!({"token": if is_enough { "enough" } else { "weak" }}).to_string())
    })
    .await;
    let challenge = format!(r#"Bearer realm="{}",scope="{scope}""#, tokens.url);
    let registry = Server::start(move |request| match header(request, "authorization") {
        "Bearer enough" if request.uri().path().contains("/blobs/") => reply(200, &[], COMPONENT),
        "Bearer enough" => reply(200, &[], good_manifest()),
        _ => reply(401, &[("www-authenticate", &challenge)], ""),
    })
    .await;
    (registry, tokens)
}

/// Redirects whoever has the login me:pw.
async fn front_of(backend: &Server) -> Server {
    let backend = backend.url.clone();
    Server::start(move |request| match header(request, "authorization") {
        "Basic bWU6cHc=" => reply(307, &[("location", &format!("{backend}{}", request.uri()))], ""),
        _ => reply(401, &[("www-authenticate", r#"Basic realm="front""#)], ""),
    })
    .await
}

#[tokio::test]
async fn a_token_is_asked_for_every_scope_that_the_challenge_names() {
    let (registry, _) = guarded_registry("repository:mirror/team/a:pull aws").await;
    let reference = reference(&registry, &good_manifest());
    assert_eq!(pull("p", &reference, &granted("*"), &connector(&[])).await.unwrap(), COMPONENT);
}

#[tokio::test]
async fn a_challenge_after_a_redirect_is_answered_without_the_first_hosts_login() {
    let (backend, tokens) = guarded_registry("repository:moved/a:pull").await;
    let front = front_of(&backend).await;
    let (grant, connector) = with_pull_secret(&front);
    let pulled = pull("p", &reference(&front, &good_manifest()), &grant, &connector).await;

    assert_eq!(pulled.unwrap(), COMPONENT);
    let shown = |server: &Server| -> Vec<String> {
        server.seen().iter().map(|it| header(it, "authorization").to_owned()).collect()
    };
    assert_eq!(shown(&tokens), [""]);
    assert_eq!(shown(&backend), ["", "Bearer enough", "Bearer enough"]);
    assert_eq!(shown(&front), ["", "Basic bWU6cHc=", "Basic bWU6cHc="]);
}

#[tokio::test]
async fn another_host_that_asks_for_the_password_is_named_and_gets_none() {
    let backend = Server::start(|_| reply(401, &[("www-authenticate", "Basic realm=a")], "")).await;
    let front = front_of(&backend).await;
    let (grant, connector) = with_pull_secret(&front);
    let refusal = pull("p", &reference(&front, ""), &grant, &connector).await.unwrap_err();

    assert!(refusal.to_string().contains(&format!("redirects to {}", backend.url)), "{refusal}");
    assert!(backend.seen().iter().all(|request| header(request, "authorization").is_empty()));
}

#[tokio::test]
async fn a_token_service_that_redirects_to_another_host_takes_the_password_no_further() {
    let tokens = Server::start(|_| reply(200, &[], r#"{"token": "issued"}"#)).await;
    let challenge = format!(r#"Bearer realm="{}""#, front_of(&tokens).await.url);
    let registry = Server::start(move |request| match header(request, "authorization") {
        "Bearer issued" if request.uri().path().contains("/blobs/") => reply(200, &[], COMPONENT),
        "Bearer issued" => reply(200, &[], good_manifest()),
        _ => reply(401, &[("www-authenticate", &challenge)], ""),
    })
    .await;
    let (grant, connector) = with_pull_secret(&registry);
    let pulled = pull("p", &reference(&registry, &good_manifest()), &grant, &connector).await;

    assert_eq!(pulled.unwrap(), COMPONENT);
    assert_eq!(header(&tokens.seen()[0], "authorization"), "");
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

/// What the real cosign made for [`SIGNED`], with the key of [`trusting`].
const BUNDLE: &str = include_str!("../../../../tests/frozen/signed/cosign-bundle.json");
const SIGNED: &str = "sha256:159f2830fb514ed6e5d6398de9122c41e730277862f22cb012e98d86afd07042";

fn trusting() -> Grant {
    let config = include_str!("../../../../tests/frozen/signed/host-config.yaml");
    Grant::clone(&wasm_ccm_config::HostConfig::parse(config).unwrap().grant("signed"))
}

async fn signer_at(registry: &Server, digest: &str) -> Result<SigningKey, LoadError> {
    let reference = format!("{}/a@{digest}", registry.url.replace("http:", "oci:"));
    signer("p", &reference.parse().unwrap(), &trusting(), &connector(&[])).await
}

/// Has the referrers API, which the end-to-end tests' registry lacks. The first page lists SBOMs and
/// `deleted` signatures that are gone, and the second `bundle`.
async fn registry_with_referrer(bundle: String, deleted: usize) -> Server {
    const KIND: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
    let manifest = json!({"layers": [Descriptor::of(KIND, bundle.as_bytes())]}).to_string();
    let entry = |kind: &str, manifest: &str| {
        let digest = digest_of(manifest.as_bytes());
        json!({"mediaType": layout::MANIFEST, "artifactType": kind, "digest": digest, "size": 1})
    };
    let first = [vec![entry("application/spdx+json", ""); 200], vec![entry(KIND, ""); deleted]];
    let (first, second) = (first.concat(), [entry(KIND, &manifest)]);
    Server::start(move |request| match request.uri().path().split('/').collect::<Vec<_>>()[3..] {
        ["referrers", _] if request.uri().query().is_none() => {
            let link = [("link", r#"<?page=2>; rel="next""#)];
            reply(200, &link, json!({"manifests": first}).to_string())
        }
        ["referrers", _] => reply(200, &[], json!({"manifests": second}).to_string()),
        ["manifests", _] if request.method() == "HEAD" => reply(200, &[], ""),
        ["manifests", name] if name == second[0]["digest"] => reply(200, &[], manifest.clone()),
        ["blobs", _] => reply(200, &[], bundle.clone()),
        _ => reply(404, &[], ""),
    })
    .await
}

#[tokio::test]
async fn a_bundle_counts_only_as_it_was_signed_and_for_its_own_digest() {
    let registry = registry_with_referrer(BUNDLE.into(), 1).await;
    assert_eq!([signer_at(&registry, SIGNED).await.unwrap()], trusting().signing_keys()[..]);

    let other = digest_of(b"other");
    let mut rewritten: serde_json::Value = serde_json::from_str(BUNDLE).unwrap();
    let payload = &mut rewritten["dsseEnvelope"]["payload"];
    let statement = String::from_utf8(BASE64_STANDARD.decode(payload.as_str().unwrap()).unwrap());
    *payload = BASE64_STANDARD.encode(statement.unwrap().replace(&SIGNED[7..], &other[7..])).into();
    for (bundle, digest, why) in [
        (BUNDLE.to_owned(), &*other, "its signature is for another digest"),
        (rewritten.to_string(), &other, "not with a trusted key"),
        (BUNDLE.replace(r#"[{"sig""#, r#"[], "x": [{"sig""#), SIGNED, "not with a trusted key"),
        (BUNDLE.replace("in-toto+json", "other"), SIGNED, "it is not signed"),
        (BUNDLE[..100].to_owned(), SIGNED, "it is not signed"),
        ("[7]".to_owned(), SIGNED, "it is not signed"),
    ] {
        let refusal =
            signer_at(&registry_with_referrer(bundle, 0).await, digest).await.unwrap_err();
        assert!(
            matches!(&refusal, LoadError::Unsigned(it) if it.contains(why)),
            "{why}: {refusal}"
        );
    }
}

#[tokio::test]
async fn a_registry_that_cannot_say_is_not_taken_for_one_without_a_signature() {
    for (status, why) in [(500, "its signatures"), (404, "its manifest"), (401, "pullSecret")] {
        let registry = Server::start(move |_| reply(status, &[], "")).await;
        let refusal = signer_at(&registry, SIGNED).await.unwrap_err();
        assert!(matches!(&refusal, LoadError::Unavailable(it) if it.contains(why)), "{refusal}");
    }
}

#[tokio::test]
async fn a_search_for_signatures_is_bounded() {
    let registry = registry_with_referrer("{}".into(), 500).await;
    let refusal = signer_at(&registry, SIGNED).await.unwrap_err();
    assert!(refusal.to_string().contains("after 100 downloads"), "{refusal}");
    assert!(registry.seen().len() < 110);
}
