//! Each credential kind, and how it is kept current.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use wasm_ccm_testing::scripted;

use super::*;

/// Answers 401 to every `Authorization` but this one.
async fn guarded(expected: &'static str) -> Server {
    Server::start(move |request| {
        reply(if header(request, "authorization") == expected { 200 } else { 401 }, &[], "")
    })
    .await
}

/// Hands out `token-1`, `token-2` and so on, each good for an hour.
async fn issuer() -> Server {
    let count = AtomicUsize::new(1);
    Server::start(move |_| {
        let token = format!("token-{}", count.fetch_add(1, SeqCst));
        reply(200, &[], json!({"access_token": token, "expires_in": 3600}).to_string())
    })
    .await
}

fn on_gce(metadata: &Server) -> Connector {
    connector(&[("GCE_METADATA_HOST", metadata.url.trim_start_matches("http://"))])
}

fn last_authorization(server: &Server) -> String {
    header(server.seen().last().unwrap(), "authorization").to_owned()
}

#[tokio::test]
async fn fixed_credentials_are_sent_in_their_format() {
    let server = ok_server().await;
    for (kind, secrets, expected) in [
        ("basic", [("username", "value:me"), ("password", "env:P")], "Basic bWU6cHc="),
        ("proxmox-token", [("id", "value:k@pve!c"), ("secret", "env:P")], "PVEAPIToken=k@pve!c=pw"),
    ] {
        let api =
            open(&connector(&[("P", "pw\n")]), with_credential(&[&server.url], kind, &secrets));
        get(&api, "").await.unwrap();
        assert_eq!(last_authorization(&server), expected);
    }
}

#[tokio::test]
async fn a_file_that_is_missing_and_then_wrong_heals_without_a_restart() {
    let (server, home) = (guarded("Bearer right").await, tempfile::tempdir().unwrap());
    let wanted = with_credential(&[&server.url], "bearer", &[("token", "env:T|file:~/token")]);
    let api = open(&connector(&[("HOME", home.path().to_str().unwrap())]), wanted);
    assert_fails(get(&api, "").await, FailureKind::Unauthorized, "provide env:T or file:~/token");
    assert!(get(&api, "").await.unwrap_err().lacks_credential());

    std::fs::write(home.path().join("token"), "wrong").unwrap();
    skip(2).await;
    assert_eq!(get(&api, "").await.unwrap().status, 401);
    assert_eq!(server.seen().len(), 1, "the same token is not tried twice");

    std::fs::write(home.path().join("token"), "\u{feff}right\r\n").unwrap();
    skip(2).await;
    assert_eq!(get(&api, "").await.unwrap().status, 200);
}

#[tokio::test]
async fn a_key_file_cannot_be_sent_as_a_password() {
    let server = ok_server().await;
    for document in ["context: a\ncontexts: {}", r#"{"private_key":"x"}"#] {
        let secrets = [("username", "value:me"), ("password", "env:KEY")];
        let api = open(
            &connector(&[("KEY", document)]),
            with_credential(&[&server.url], "basic", &secrets),
        );
        assert_fails(get(&api, "").await, FailureKind::Unauthorized, "password from env:KEY");
        assert!(!get(&api, "").await.unwrap_err().lacks_credential());
    }
    assert!(server.seen().is_empty());
}

#[tokio::test]
async fn a_secret_is_read_again_after_a_401_and_outlasts_the_api_server() {
    let server = guarded("Bearer new").await;
    let (client, mut cluster) = scripted::server();
    let script = tokio::spawn(async move {
        for token in ["old", "new"] {
            let call = cluster.next().await;
            assert_eq!(call.uri, "/api/v1/namespaces/ccm/secrets/hcloud");
            call.reply(
                200,
                &json!({"metadata": {}, "data": {"key": BASE64_STANDARD.encode(token)}}),
            );
        }
        cluster.next().await.fail(500);
        cluster.next().await.fail(404);
    });
    let grant = Grant {
        urls: vec![server.url.clone()],
        secrets: [("env:T".into(), "hcloud/key".into())].into(),
        ..Grant::default()
    };
    let wanted = with_credential(&[&server.url], "bearer", &[("token", "env:T")]);
    let api =
        in_cluster(connector(&[("T", "unused")]), client).open("cloud", &[wanted], &grant).unwrap();

    assert_eq!(get(&api, "").await.unwrap().status, 200);
    skip(11).await;
    assert_eq!(get(&api, "").await.unwrap().status, 200);
    skip(11).await;
    assert_fails(get(&api, "").await, FailureKind::Unauthorized, "key key of the Secret hcloud");
    script.await.unwrap();
}

#[tokio::test]
async fn many_requests_share_one_token_which_is_renewed_before_it_ends() {
    let (metadata, server) = (issuer().await, ok_server().await);
    let wanted =
        with_credential(&[&server.url], "google", &[("key", "env-file:KEY|metadata:google")]);
    let api = open(&on_gce(&metadata), wanted);
    futures::future::try_join_all((0..20).map(|_| get(&api, ""))).await.unwrap();
    let [asked] = &metadata.seen()[..] else { panic!("{:?}", metadata.seen()) };
    assert_eq!(asked.uri(), "/computeMetadata/v1/instance/service-accounts/default/token");
    assert_eq!(header(asked, "metadata-flavor"), "Google");

    for (seconds, token) in [(3000, "Bearer token-1"), (400, "Bearer token-2")] {
        skip(seconds).await;
        get(&api, "").await.unwrap();
        assert_eq!(last_authorization(&server), token);
    }
}

#[tokio::test]
async fn a_token_is_used_to_its_end_while_the_issuer_is_down() {
    let calls = AtomicUsize::new(0);
    let metadata = Server::start(move |_| match calls.fetch_add(1, SeqCst) {
        0 => reply(200, &[], r#"{"access_token": "only", "expires_in": 3600}"#),
        _ => reply(503, &[], ""),
    })
    .await;
    let server = ok_server().await;
    let api = open(
        &on_gce(&metadata),
        with_credential(&[&server.url], "google", &[("key", "metadata:google")]),
    );
    for seconds in [0, 3400] {
        skip(seconds).await;
        assert_eq!(get(&api, "").await.unwrap().status, 200);
    }
    skip(201).await;
    assert_fails(get(&api, "").await, FailureKind::Retryable, "503");
}

#[tokio::test]
async fn an_issuer_is_left_alone_for_as_long_as_it_asks() {
    let metadata = Server::start(|_| reply(502, &[("retry-after", "120")], "")).await;
    let server = ok_server().await;
    let wanted = with_credential(&[&server.url], "google", &[("key", "metadata:google")]);
    let api = open(&on_gce(&metadata), wanted);
    for (seconds, requests) in [(0, 1), (60, 1), (61, 2)] {
        skip(seconds).await;
        assert_fails(get(&api, "").await, FailureKind::Retryable, "502");
        assert_eq!(metadata.seen().len(), requests);
    }
}

#[tokio::test]
async fn a_revoked_token_is_replaced_at_once_but_not_over_and_over() {
    let wanted =
        |server: &Server| with_credential(&[&server.url], "google", &[("key", "metadata:google")]);
    let (metadata, server) = (issuer().await, guarded("Bearer token-2").await);
    assert_eq!(get(&open(&on_gce(&metadata), wanted(&server)), "").await.unwrap().status, 200);

    let (metadata, server) = (issuer().await, guarded("never").await);
    let api = open(&on_gce(&metadata), wanted(&server));
    let replies = futures::future::try_join_all((0..10).map(|_| get(&api, ""))).await.unwrap();
    assert!(replies.iter().all(|reply| reply.status == 401));
    assert!(metadata.seen().len() < 5, "{}", metadata.seen().len());
}

#[tokio::test]
async fn a_token_url_trades_the_machines_token_for_another() {
    let (metadata, server) = (issuer().await, ok_server().await);
    let traded = r#"{"accessToken": "traded", "expireTime": "2100-01-01T00:00:00Z"}"#;
    let broker = Server::start(move |_| reply(200, &[], traded)).await;
    let secrets = [("key", "metadata:google"), ("token-body", "value:{\"a\":1}")];
    let mut wanted = with_credential(&[&server.url], "google", &secrets);
    wanted.credential.as_mut().unwrap().options = pairs(&[("token-url", &broker.url)]);
    get(&open(&on_gce(&metadata), wanted), "").await.unwrap();
    assert_eq!(last_authorization(&broker), "Bearer token-1");
    assert_eq!(broker.seen()[0].body(), "{\"a\":1}");
    assert_eq!(last_authorization(&server), "Bearer traded");
}

#[tokio::test]
async fn only_the_operators_key_file_may_name_an_ungranted_issuer() {
    let (oauth, server) = (issuer().await, ok_server().await);
    let key = json!({"type": "authorized_user", "refresh_token": "r&1", "token_uri": oauth.url})
        .to_string();
    let grant = Grant { urls: vec![server.url.clone()], ..Grant::unrestricted() };
    let api = |source: &str| {
        let wanted = with_credential(&[&server.url], "google", &[("key", source)]);
        connector(&[("KEY", &key)]).open("cloud", &[wanted], &grant).unwrap()
    };
    assert_fails(
        get(&api(&format!("value:{key}")), "").await,
        FailureKind::Unauthorized,
        "not granted",
    );
    get(&api("env:KEY"), "").await.unwrap();
    let [asked] = &oauth.seen()[..] else { panic!("{:?}", oauth.seen()) };
    assert!(
        asked.body().starts_with("grant_type=refresh_token&") && asked.body().ends_with("=r%261")
    );
}

#[tokio::test]
async fn a_proxmox_password_buys_a_ticket_and_a_wrong_one_is_not_hammered() {
    let server = Server::start(|request| match (request.uri().path(), request.body().as_str()) {
        ("/api2/json/access/ticket", "password=right&username=k%40pve") => reply(
            200,
            &[],
            r#"{"data": {"ticket": "PVE:k@pve:1::a+b", "CSRFPreventionToken": "c"}}"#,
        ),
        ("/api2/json/access/ticket", body) => reply(401, &[], body.to_owned()),
        _ => reply(200, &[], ""),
    })
    .await;
    let api = |password: &str| {
        let secrets = [("username", "value:k@pve"), ("password", "env:P")];
        let url = format!("{}/api2/json", server.url);
        open(&connector(&[("P", password)]), with_credential(&[&url], "proxmox-password", &secrets))
    };
    get(&api("right"), "version").await.unwrap();
    assert_eq!(header(&server.seen()[1], "cookie"), "PVEAuthCookie=PVE:k@pve:1::a+b");
    assert_eq!(header(&server.seen()[1], "csrfpreventiontoken"), "c");

    let wrong = api("hunter2");
    for _ in 0..10 {
        let failure = get(&wrong, "version").await.unwrap_err();
        assert!(failure.kind == FailureKind::Unauthorized && !failure.message.contains("hunter2"));
    }
    assert!(server.seen().len() < 6, "{}", server.seen().len());
}
