//! For unit tests: a client whose requests the test itself answers, so that the clock can be paused.

use std::convert::Infallible;

use bytes::Bytes;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::{StreamExt, channel::oneshot};
use http::{Method, Request, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::client::Body;
use serde_json::{Value, json};
use tower::BoxError;

type Chunk = Result<Frame<Bytes>, Infallible>;

pub struct Server(UnboundedReceiver<PendingRequest>);

pub struct PendingRequest {
    pub method: Method,
    pub uri: String,
    pub body: Value,
    reply: oneshot::Sender<Response<StreamBody<UnboundedReceiver<Chunk>>>>,
}

/// The body of a reply. It ends when dropped.
pub struct Stream(UnboundedSender<Chunk>);

pub fn server() -> (kube::Client, Server) {
    let (calls, server) = unbounded();
    let service = tower::service_fn(move |request: Request<Body>| {
        let calls = calls.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
            let (reply, replied) = oneshot::channel();
            let call =
                PendingRequest { method: head.method, uri: head.uri.to_string(), body, reply };
            calls.unbounded_send(call).map_err(|_| "refused")?;
            replied.await.map_err(BoxError::from)
        }
    });
    (kube::Client::new(service, "default"), Server(server))
}

impl Server {
    pub async fn next(&mut self) -> PendingRequest {
        self.try_next().await.expect("a request")
    }

    /// `None` once every client has been dropped.
    pub async fn try_next(&mut self) -> Option<PendingRequest> {
        self.0.next().await
    }
}

impl PendingRequest {
    pub fn reply(self, code: u16, body: &Value) {
        self.stream(code).send(body);
    }

    pub fn fail(self, code: u16) {
        self.reply(code, &json!({"kind": "Status", "code": code, "message": "scripted"}));
    }

    pub fn stream(self, code: u16) -> Stream {
        let (chunks, body) = unbounded();
        let _ =
            self.reply.send(Response::builder().status(code).body(StreamBody::new(body)).unwrap());
        Stream(chunks)
    }
}

impl Stream {
    /// Sends one line, in two pieces as a network may.
    pub fn send(&self, value: &Value) {
        let mut line = Bytes::from(format!("{value}\n"));
        for piece in [line.split_to(line.len() / 2), line] {
            let _ = self.0.unbounded_send(Ok(Frame::data(piece)));
        }
    }
}
