//! Credential files, against issuers on loopback.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wasm_ccm_config::grant::Grant;

use super::*;
use crate::credentials::source::Found;
use crate::testing::{Seen, Server, connector, header, reply};

fn material(key: &Value, from_plugin: bool) -> Material {
    let found = Found { text: Some(key.to_string()), label: "the test".into(), from_plugin };
    Material([("key".to_owned(), found)].into())
}

fn granted(urls: &[&str]) -> GrantedUrls {
    let urls = urls.iter().map(|url| url.to_string()).collect();
    GrantedUrls::new("cloud", &Grant { urls, ..Grant::unrestricted() }).unwrap()
}

/// The `Authorization` header, or why there is none.
async fn log_in(key: &Value, from_plugin: bool, urls: &[&str]) -> Result<String, String> {
    let token = token(&connector(&[]), &material(key, from_plugin), None, &granted(urls)).await;
    let token = token.map_err(|failure| failure.message)?;
    Ok(token.headers[header::AUTHORIZATION].to_str().unwrap().to_owned())
}

async fn google() -> Server {
    Server::start(|request| match request.uri().path() {
        "/subject" => reply(200, &[], r#"{"value": "outside"}"#),
        "/token" => reply(200, &[], r#"{"access_token": "first"}"#),
        "/iam" => {
            reply(200, &[], r#"{"accessToken": "second", "expireTime": "2100-01-01T00:00:00Z"}"#)
        }
        _ => reply(404, &[], ""),
    })
    .await
}

fn external(server: &Server, source: Value) -> Value {
    json!({
        "type": "external_account", "audience": "pool", "subject_token_type": "jwt",
        "token_url": format!("{}/token", server.url), "credential_source": source,
    })
}

fn form(request: &Seen) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(request.body().as_bytes()).into_owned().collect()
}

#[tokio::test]
async fn an_external_account_trades_the_token_from_its_url() {
    let server = google().await;
    let source = json!({
        "url": format!("{}/subject?audience=pool", server.url), "headers": {"Metadata": "True"},
        "format": {"type": "json", "subject_token_field_name": "value"},
    });
    let mut key = external(&server, source);
    key["workforce_pool_user_project"] = json!("42");
    assert_eq!(log_in(&key, false, &[]).await.unwrap(), "Bearer first");
    let [subject, exchange] = &server.seen()[..] else { panic!("{:?}", server.seen()) };
    assert_eq!(header(subject, "metadata"), "True");
    let sent = form(exchange);
    assert_eq!([&sent["subject_token"], &sent["options"]], ["outside", r#"{"userProject":"42"}"#]);
    assert!(sent["scope"].ends_with("/compute"));
}

#[tokio::test]
async fn a_source_that_cannot_be_used_says_why_and_nothing_is_posted() {
    let server = google().await;
    let (folder, subject) = (tempfile::tempdir().unwrap(), format!("{}/subject", server.url));
    let (empty, missing) = (folder.path().join("empty"), folder.path().join("missing"));
    std::fs::write(&empty, "\r\n").unwrap();
    for (source, expected) in [
        (json!({"executable": {"command": "true"}}), "the host runs no executable"),
        (json!({"environment_id": "aws1", "url": subject}), "AWS"),
        (json!({"certificate": {}}), "name a file or url"),
        (json!({"file": missing}), "there is no file"),
        (json!({"file": empty}), "the token is empty"),
        (json!({"file": folder.path()}), "not a regular file"),
        (json!({"url": subject, "format": {"type": "json"}}), "no JSON with the field"),
        (json!({"url": format!("{}/gone?key=hidden", server.url)}), "it answered 404"),
    ] {
        let why = log_in(&external(&server, source), false, &[]).await.unwrap_err();
        assert!(why.contains(expected) && !why.contains("hidden"), "{why}");
    }
    assert!(server.seen().iter().all(|request| request.method() == "GET"));
}

#[tokio::test]
async fn a_file_from_the_plugin_reaches_nothing_that_its_grant_lacks() {
    let server = google().await;
    let impersonating = |source: Value| {
        json!({
            "type": "impersonated_service_account", "source_credentials": source,
            "service_account_impersonation_url": format!("{}/iam", server.url),
            "delegates": ["between"],
        })
    };
    let reading = external(&server, json!({"url": format!("{}/subject", server.url)}));
    for key in [reading.clone(), impersonating(reading)] {
        let why = log_in(&key, true, &[&server.url]).await.unwrap_err();
        assert!(why.contains("must come from a file or a Secret"), "{why}");
    }
    assert!(server.seen().is_empty());

    let issuer = format!("{}/token", server.url);
    let key = impersonating(json!({
        "type": "external_account_authorized_user", "token_url": issuer, "refresh_token": "r",
        "client_id": "a", "client_secret": "b",
    }));
    assert!(log_in(&key, true, &[&issuer]).await.unwrap_err().contains("not granted"));
    assert_eq!(log_in(&key, false, &[]).await.unwrap(), "Bearer second");
    let [_, refresh, iam] = &server.seen()[..] else { panic!("{:?}", server.seen()) };
    let proofs = [refresh, iam].map(|request| header(request, "authorization"));
    assert_eq!(proofs, ["Basic YTpi", "Bearer first"]);
    assert!(iam.body().contains(r#""delegates":["between"]"#));
}

#[test]
fn googles_urls_move_to_the_keys_universe_if_the_grant_allows() {
    let asked = ["https://compute.googleapis.com/compute/v1/", "https://notgoogleapis.com/"];
    let moved = |universe: &str, grant: &[&str]| {
        let key = material(&json!({"source_credentials": {"universe_domain": universe}}), false);
        match urls(&key, &asked.map(|url| url.parse().unwrap()), &granted(grant)) {
            Ok(urls) => Ok(urls.iter().map(Url::to_string).collect::<Vec<_>>()),
            Err(failure) => Err(failure.message),
        }
    };
    assert_eq!(moved("googleapis.com", &asked).unwrap(), asked);
    let other = "https://compute.cloud.example/compute/v1";
    assert_eq!(moved("cloud.example", &[other]).unwrap(), [&format!("{other}/"), asked[1]]);
    assert!(moved("cloud.example", &asked).unwrap_err().contains(other));
    assert!(moved("a.example/b", &["*"]).unwrap_err().contains("must be a domain"));
}
