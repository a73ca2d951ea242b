//! The HTTP front. One port serves Compute, metadata and tokens.

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use tokio::net::TcpListener;

use super::{Gce, Request};

pub async fn serve(listener: TcpListener, gce: Gce) {
    let router = Router::new().fallback(answer).with_state(gce);
    axum::serve(listener, router).await.expect("the simulator serves");
}

async fn answer(
    State(gce): State<Gce>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> impl IntoResponse {
    let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let headers = headers.iter().map(|(name, value)| {
        (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    });
    let request = Request {
        method: method.to_string(),
        path: uri.path().to_owned(),
        query: query.into_owned().collect(),
        headers: headers.collect(),
        body: body.to_vec(),
    };
    let delay = gce.cloud.lock().delay_for(&request);
    tokio::time::sleep(delay).await;
    let reply = gce.cloud.lock().handle(&request, false);
    let kind = if reply.body.starts_with('{') { "application/json" } else { "application/text" };
    let status = StatusCode::from_u16(reply.status).expect("a valid status");
    (status, [("content-type", kind), ("metadata-flavor", "Google")], reply.body)
}
