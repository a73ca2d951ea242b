//! The client against a socket that gives canned replies.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use wasm_ccm_base::fence::FenceKeeper;
use wasm_ccm_testing::scripted;

use super::*;

async fn listen(token_file: Option<String>) -> (TcpListener, kube::Client) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut config = kube::Config::new(url.parse().unwrap());
    config.root_cert = Some(Vec::new());
    config.auth_info.token_file = token_file;
    (listener, from_source(move || Ok(config.clone()), None).unwrap())
}

/// Answers one request with `status`, and returns the request's head once the client has hung up.
async fn answer(listener: &TcpListener, status: &str) -> String {
    let mut socket = BufReader::new(listener.accept().await.unwrap().0);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(socket.read_line(&mut head).await.unwrap(), 0);
    }
    let reply = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 2\r\n\r\nok");
    socket.write_all(reply.as_bytes()).await.unwrap();
    socket.read_to_end(&mut Vec::new()).await.unwrap();
    head
}

async fn call(client: &kube::Client, method: Method) -> kube::Result<String> {
    let request = Request::builder().method(method).uri("/api/v1/nodes/a");
    client.request_text(request.body(Vec::new()).unwrap()).await
}

#[tokio::test]
async fn a_throttled_request_is_repeated_no_sooner_than_asked() {
    let (listener, client) = listen(None).await;
    let start = Instant::now();
    let (reply, _) = tokio::join!(call(&client, Method::DELETE), async {
        answer(&listener, "429 Busy\r\nretry-after: 1").await;
        answer(&listener, "200 OK").await
    });
    assert_eq!(reply.unwrap(), "ok");
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_server_error_with_a_pause_repeats_a_read_and_only_delays_a_write() {
    let (listener, client) = listen(None).await;
    let start = Instant::now();
    let (reply, _) = tokio::join!(call(&client, Method::PATCH), async {
        answer(&listener, "503 Busy\r\nretry-after: 1").await
    });
    assert_eq!(status_code(&reply.unwrap_err()), Some(503));
    assert!(start.elapsed() >= Duration::from_secs(1));
    let (reply, _) = tokio::join!(call(&client, Method::GET), async {
        answer(&listener, "503 Busy\r\nretry-after: 1").await;
        answer(&listener, "200 OK").await
    });
    assert_eq!(reply.unwrap(), "ok");
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn new_credentials_are_taken_up_but_never_a_broken_file_or_another_server() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = |address: &str, token: &str| {
        let mut config = kube::Config::new(format!("http://{address}").parse().unwrap());
        (config.root_cert, config.auth_info.token) = (Some(Vec::new()), Some(token.into()));
        Ok(config)
    };
    let here = listener.local_addr().unwrap().to_string();
    let mut readings = [
        config(&here, "first"),
        Err(anyhow::anyhow!("half written")),
        config("127.0.0.1:1", "foreign"),
        config(&here, "second"),
    ]
    .into_iter();
    let client = from_source(move || readings.next().unwrap(), None).unwrap();
    for token in ["first", "first", "first", "second"] {
        let (_, head) = tokio::join!(call(&client, Method::GET), answer(&listener, "401 No"));
        assert!(head.contains(&format!("Bearer {token}\r\n")), "{head}");
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(1)).await;
        tokio::time::resume();
    }
}

#[tokio::test]
async fn a_pause_that_outlasts_the_deadline_is_kept_until_then() {
    let (listener, client) = listen(None).await;
    let start = Instant::now();
    let (reply, ()) = tokio::join!(call(&client, Method::GET), async {
        answer(&listener, "429 Busy\r\nretry-after: 4000000000").await;
        tokio::time::pause();
    });
    assert_eq!(status_code(&reply.unwrap_err()), Some(429));
    assert!(start.elapsed() >= DEADLINE);
}

#[tokio::test]
async fn a_refused_token_is_read_again() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (listener, client) = listen(Some(file.path().display().to_string())).await;
    assert!(describe(&call(&client, Method::GET).await.unwrap_err()).contains("no token in /"));
    for token in ["old", "new"] {
        std::fs::write(&file, format!("{token}\r\n")).unwrap();
        let (_, head) = tokio::join!(call(&client, Method::GET), answer(&listener, "401 No"));
        assert!(head.contains(&format!("authorization: Bearer {token}\r\n")), "{head}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_answers_is_named() {
    let (listener, client) = listen(None).await;
    let error = describe(&call(&client, Method::GET).await.unwrap_err());
    let address = listener.local_addr().unwrap();
    assert!(error.starts_with(&format!("cannot reach the API server at {address}: ")), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_closed_fence_cancels_and_refuses_writes_but_not_reads() {
    let (client, mut server) = scripted::server();
    let keeper = FenceKeeper::until(Instant::now() + Duration::from_secs(1));
    let client = fenced(&client, keeper.fence());
    let (reply, _unanswered) = tokio::join!(call(&client, Method::PATCH), server.next());
    assert!(is_fenced(&reply.unwrap_err()));
    assert!(is_fenced(&call(&client, Method::POST).await.unwrap_err()));
    let (reply, ()) = tokio::join!(call(&client, Method::GET), async {
        let call = server.next().await;
        assert_eq!(call.method, Method::GET);
        call.reply(200, &serde_json::json!(1));
    });
    assert_eq!(reply.unwrap().trim(), "1");
}
