//! Requests and replies: what passes, limits, failover and the right to change.

use std::io::Write;
use std::time::Duration;

use http_body_util::{BodyExt, StreamBody};
use tokio::net::TcpSocket;
use wasm_ccm_base::fence::{Fence, FenceKeeper};

use super::*;

/// A port that is ours, and refuses connections.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

#[tokio::test]
async fn a_reply_keeps_its_reason_but_loses_cookies_and_echoed_secrets() {
    let server = Server::start(|request| {
        let echo = header(request, "authorization");
        let mut answer = reply(500, &[("set-cookie", "a=b"), ("x-echo", echo)], echo.to_owned());
        if let Behavior::Reply(response) = &mut answer {
            response.extensions_mut().insert(hyper::ext::ReasonPhrase::from_static(b"no such VM"));
        }
        answer
    })
    .await;
    let wanted =
        with_credential(&[&format!("{}/v1/", server.url)], "bearer", &[("token", "env:T")]);
    let api = open(&connector(&[("T", TOKEN)]), wanted);
    let asked = HttpRequest { query: pairs(&[("name", "a b")]), ..request("get", "/servers") };
    let response = api.http(asked, &Access::Read).await.unwrap();

    assert_eq!(server.seen()[0].uri(), "/v1/servers?name=a+b");
    assert_eq!(header(&server.seen()[0], "authorization"), format!("Bearer {TOKEN}"));
    assert_eq!((response.status, response.reason.as_str()), (500, "no such VM"));
    assert_eq!(response.body, b"Bearer [redacted]");
    assert!(response.headers.contains(&("x-echo".into(), "Bearer [redacted]".into())));
    assert!(response.headers.iter().all(|(name, _)| name != "set-cookie"));
    let series = r#"wasm_ccm_endpoint_requests_total{plugin="cloud",endpoint="api",code="500"}"#;
    assert!(wasm_ccm_base::metrics::render().contains(series));
}

#[tokio::test]
async fn nothing_leads_out_of_an_endpoint() {
    let outside = ok_server().await;
    let location = outside.url.clone();
    let server = Server::start(move |_| reply(307, &[("location", &location)], "")).await;
    let api = open(&connector(&[]), endpoint(&[&format!("{}/v1", server.url)]));
    let with_header =
        |name, value| HttpRequest { headers: pairs(&[(name, value)]), ..request("GET", "") };
    for refused in [
        request("GET", "../admin"),
        request("TRACE", ""),
        request("CONNECT", ""),
        with_header("Host", "b.test"),
        with_header("Authorization", "x"),
        with_header("Transfer_Encoding", "chunked"),
        with_header("X-HTTP-Method-Override", "DELETE"),
        with_header("x-note", "a\r\nhost: b.test"),
        HttpRequest { endpoint: "other".into(), ..request("GET", "") },
    ] {
        assert_fails(api.http(refused, &Access::Read).await, FailureKind::Permanent, "");
    }
    assert_eq!(get(&api, "").await.unwrap().status, 307);
    assert_eq!((server.seen().len(), outside.seen().len()), (1, 0));
}

#[tokio::test]
async fn replies_are_capped_while_they_stream_and_after_unpacking() {
    let server = Server::start(|request| match request.uri().path()[1..].parse() {
        Ok(size) => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(&vec![b'x'; size]).unwrap();
            reply(200, &[("content-encoding", "gzip")], gzip.finish().unwrap())
        }
        Err(_) => {
            let frame = || Ok(hyper::body::Frame::data(vec![0; 1000].into()));
            let endless = StreamBody::new(futures::stream::repeat_with(frame));
            Behavior::Reply(http::Response::new(endless.boxed_unsync()))
        }
    })
    .await;
    let mut grant = Grant::unrestricted();
    grant.limits.reply_size = 4096;
    let api = connector(&[]).open("cloud", &[endpoint(&[&server.url])], &grant).unwrap();
    assert_eq!(get(&api, "4096").await.unwrap().body, [b'x'; 4096]);
    for path in ["4097", "endless"] {
        assert_fails(
            get(&api, path).await,
            FailureKind::Permanent,
            "grants.cloud.limits.replySize",
        );
    }
}

#[tokio::test]
async fn a_change_fails_over_only_if_it_was_certainly_not_sent() {
    let (_socket, refusing) = closed_port();
    let (breaking, working) = (Server::start(|_| Behavior::HangUp).await, ok_server().await);
    let refresher = FenceKeeper::forever();
    let write = Access::Write(refresher.fence());
    let fresh = || open(&connector(&[]), endpoint(&[&refusing, &breaking.url, &working.url]));

    let api = fresh();
    assert_fails(
        api.http(request("PUT", ""), &write).await,
        FailureKind::Retryable,
        "no whole reply",
    );
    assert_eq!((breaking.seen().len(), working.seen().len()), (1, 0));
    assert_eq!(api.http(request("PUT", ""), &write).await.unwrap().status, 200);
    assert_eq!(header(&working.seen()[0], "content-length"), "0");

    assert_eq!(get(&fresh(), "").await.unwrap().status, 200);
    assert_eq!((breaking.seen().len(), working.seen().len()), (2, 2));
}

#[tokio::test]
async fn a_server_that_stalls_is_passed_over_next_time() {
    let (silent, working) = (Server::start(|_| Behavior::Hang).await, ok_server().await);
    let api = open(&connector(&[]), endpoint(&[&silent.url, &working.url]));
    let hurried = HttpRequest { timeout_ms: Some(50), ..request("GET", "") };
    assert_fails(api.http(hurried, &Access::Read).await, FailureKind::Retryable, "within 50ms");
    assert_eq!(get(&api, "").await.unwrap().status, 200);
}

#[tokio::test]
async fn changes_need_an_open_fence_and_end_with_it() {
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let server = Server::start(move |_| {
        arrived.send(()).unwrap();
        Behavior::Hang
    })
    .await;
    let api = open(&connector(&[]), endpoint(&[&server.url]));
    let post = || HttpRequest { changes: true, ..request("POST", "routes") };

    let deleted = api.http(request("delete", "a"), &Access::Read).await;
    assert_fails(deleted, FailureKind::Permanent, "may only read");
    let plan = Arc::new(parking_lot::Mutex::default());
    assert!(api.http(post(), &Access::DryRun(plan.clone())).await.is_err());
    let with_body = HttpRequest { body: b"{\"to\":\n1}".into(), ..post() };
    assert!(api.http(with_body, &Access::DryRun(plan.clone())).await.is_err());
    assert_eq!(*plan.lock(), ["POST routes", "POST routes {\"to\": 1}"]);
    let closed = Access::Write(Fence::never_open());
    assert_fails(api.http(post(), &closed).await, FailureKind::Retryable, "does not lead");
    assert!(server.seen().is_empty());

    let refresher = FenceKeeper::forever();
    let write = Access::Write(refresher.fence());
    let lose_the_lease = async move {
        arrivals.recv().await;
        drop(refresher);
    };
    let (outcome, ()) = tokio::join!(api.http(post(), &write), lose_the_lease);
    assert_fails(outcome, FailureKind::Retryable, "does not lead");
}

#[tokio::test]
async fn one_429_pauses_every_request_to_the_endpoint() {
    let server = Server::start(|request| match request.uri().path() {
        "/busy" => reply(429, &[("retry-after", "600")], ""),
        _ => reply(200, &[], ""),
    })
    .await;
    let api = open(&connector(&[]), endpoint(&[&server.url]));
    assert_eq!(get(&api, "busy").await.unwrap().status, 429);
    let failure = get(&api, "other").await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::Throttled);
    assert!((500_000..=600_001).contains(&failure.retry_after_ms.unwrap()));
    assert_eq!(server.seen().len(), 1);

    skip(600).await;
    assert_eq!(get(&api, "other").await.unwrap().status, 200);
    api.back_off("api", Duration::from_secs(600));
    assert_fails(get(&api, "other").await, FailureKind::Throttled, "paused");
}

#[tokio::test]
async fn a_server_error_pauses_the_endpoint_only_if_it_says_for_how_long() {
    let server = Server::start(|request| match request.uri().path()[1..].parse() {
        Ok(status) => reply(status, &[("retry-after", "600")], ""),
        Err(_) => reply(500, &[], ""),
    })
    .await;
    for status in ["500", "502", "503", "504"] {
        let api = open(&connector(&[]), endpoint(&[&server.url]));
        for path in ["plain", status] {
            assert!(get(&api, path).await.unwrap().status >= 500);
        }
        assert_fails(get(&api, "plain").await, FailureKind::Throttled, "paused");
    }
}

#[tokio::test]
async fn replies_that_are_still_arriving_are_bounded_together() {
    let server = Server::start(|request| {
        if request.uri().path() == "/whole" {
            return reply(200, &[], vec![0; 3000]);
        }
        let start = futures::stream::iter([Ok(hyper::body::Frame::data(vec![0; 3000].into()))]);
        let stalled = futures::StreamExt::chain(start, futures::stream::pending());
        Behavior::Reply(http::Response::new(StreamBody::new(stalled).boxed_unsync()))
    })
    .await;
    let mut grant = Grant::unrestricted();
    (grant.limits.memory, grant.limits.deadline) = (4096, Duration::from_secs(10));
    let api = connector(&[]).open("cloud", &[endpoint(&[&server.url])], &grant).unwrap();
    let first_to_end = tokio::select! {
        ended = get(&api, "stalled") => ended,
        ended = get(&api, "stalled") => ended,
    };
    assert_fails(first_to_end, FailureKind::Retryable, "grants.cloud.limits.memory");
    assert_eq!(get(&api, "whole").await.unwrap().body.len(), 3000);
}

#[tokio::test]
async fn a_private_certificate_needs_its_ca_or_insecure() {
    let server = Server::with_tls(|_| reply(200, &[], "")).await;
    let impostor = Server::with_tls(|_| reply(200, &[], "")).await;
    let api = |url: &str, options: &[(&str, &str)]| {
        let wanted = Endpoint { options: pairs(options), ..endpoint(&[url]) };
        open(&connector(&[("CA", &server.certificate)]), wanted)
    };
    for refusing in [api(&server.url, &[]), api(&impostor.url, &[("ca", "env:CA")])] {
        assert_fails(get(&refusing, "").await, FailureKind::Retryable, "invalid peer certificate");
    }
    assert!(get(&api(&server.url, &[("ca", "env:CA")]), "").await.is_ok());
    assert!(get(&api(&impostor.url, &[("insecure", "true")]), "").await.is_ok());
}

#[tokio::test]
async fn a_proxy_carries_all_but_loopback() {
    let (proxy, local) = (ok_server().await, ok_server().await);
    let connector = connector(&[("HTTP_PROXY", &proxy.url.replace("//", "//me:pw@"))]);
    get(&open(&connector, endpoint(&["http://cloud.invalid/v1"])), "a").await.unwrap();
    get(&open(&connector, endpoint(&[&local.url])), "a").await.unwrap();
    let [proxied] = &proxy.seen()[..] else { panic!("{:?}", proxy.seen()) };
    assert_eq!(proxied.uri(), "http://cloud.invalid/v1/a");
    assert_eq!(header(proxied, "proxy-authorization"), "Basic bWU6cHc=");
}
