//! A plugin reaches its granted endpoint and nothing else.

use futures::future::join_all;
use http::Response;
use wasm_ccm_contract::FailureKind;
use wasm_ccm_contract::LoadError;

use super::server::Server;
use super::{assert_says, attempt, unruly};

#[tokio::test]
async fn no_path_or_redirect_leads_out_of_an_endpoint() {
    let outside = Server::start(|_| Response::new(String::new())).await;
    let target = format!("{}/private", outside.url);
    let location = target.clone();
    let server = Server::start(move |_| {
        Response::builder().status(302).header("location", &location).body(String::new()).unwrap()
    })
    .await;
    let grant = format!("urls: ['{}/api']", server.url);

    for url in [target.clone(), format!("{}/private", server.url)] {
        let refusal = unruly(&format!("url={url}"), &grant).await.err().unwrap();
        assert!(
            matches!(&refusal, LoadError::Denied(denial) if denial.field == "urls"),
            "{refusal}"
        );
    }
    let config = format!("url={}/api", server.url);
    let early = unruly(&format!("{config}\nat-load=get early"), &grant).await.err().unwrap();
    assert_says(&early.to_string(), "cannot reach an endpoint");

    let plugin = unruly(&config, &grant).await.unwrap();
    let without_scheme = target.trim_start_matches("http:");
    for path in ["../private", "a/../../private", "%2e%2e/private", "..%2fprivate", "..\\private"]
        .into_iter()
        .chain([target.as_str(), without_scheme, "a HTTP/1.1\r\n\r\nGET /private"])
    {
        assert_says(&attempt(&plugin, &format!("get {path}")).await.unwrap_err().message, "path");
    }
    assert_says(&attempt(&plugin, "endpoint other").await.unwrap_err().message, "other");
    assert!(attempt(&plugin, "post change").await.is_err(), "a policy changed the cloud");
    assert_eq!(attempt(&plugin, "get moved").await.unwrap(), "302");

    assert_eq!(server.seen(), ["GET /api/moved"]);
    assert!(outside.seen().is_empty());
}

#[tokio::test]
async fn requests_and_replies_are_bounded() {
    let server = Server::start(|request| match request.uri().path().strip_prefix("/echo/") {
        Some(number) => Response::new(number.to_owned()),
        None => Response::new("x".repeat(2048)),
    })
    .await;
    let grant = format!("{{urls: ['{}'], limits: {{requests: 40, replySize: 1Ki}}}}", server.url);
    let plugin = unruly(&format!("url={}", server.url), &grant).await.unwrap();

    let failure = attempt(&plugin, "requests 41").await.unwrap_err();
    assert_says(
        &failure.message,
        "40 requests: to allow more, raise grants.unruly.limits.requests",
    );
    assert!(server.seen().is_empty());

    let in_order: Vec<_> = (0..40).map(|number| number.to_string()).collect();
    assert_eq!(attempt(&plugin, "requests 40").await.unwrap(), in_order.join(","));
    assert_says(&attempt(&plugin, "get large").await.unwrap_err().message, "limits.replySize");
}

#[tokio::test]
async fn a_list_that_never_ends_is_read_once_and_then_left_alone() {
    let server = Server::start(|_| Response::new(String::new())).await;
    let grant = format!("{{urls: ['{}'], limits: {{requests: 100}}}}", server.url);
    let plugin = unruly(&format!("url={}", server.url), &grant).await.unwrap();

    let failure = attempt(&plugin, "pages servers").await.unwrap_err();
    assert_says(&failure.message, "more than 100 requests");
    assert!(!failure.may_retry_at_once());
    let failure = attempt(&plugin, "pages servers").await.unwrap_err();
    assert_says(&failure.message, "servers is paused");
    assert_eq!((failure.kind, server.seen().len()), (FailureKind::Throttled, 100));
    assert_eq!(attempt(&plugin, "get networks").await.unwrap(), "200");

    assert!(attempt(&plugin, "panic").await.unwrap_err().may_retry_at_once());
    assert!(!attempt(&plugin, "get-and-panic networks").await.unwrap_err().may_retry_at_once());
}

#[tokio::test]
async fn the_replies_of_all_calls_of_a_plugin_are_bounded_together() {
    let server = Server::start(|_| Response::new("x".repeat(2 << 20))).await;
    let grant = format!("{{urls: ['{}'], limits: {{memory: 4Mi}}}}", server.url);
    let plugin = unruly(&format!("url={}", server.url), &grant).await.unwrap();

    let calls = join_all((0..8).map(|_| attempt(&plugin, "get-and-sleep large"))).await;
    let failure = calls.iter().find_map(|call| call.as_ref().err()).expect("all were held at once");
    assert_says(&failure.message, "raise grants.unruly.limits.memory");
    assert_eq!(failure.kind, FailureKind::Retryable);
    assert!(calls.iter().any(Result::is_ok), "{calls:?}");
    assert_eq!(attempt(&plugin, "get large").await.unwrap(), "200");
}
