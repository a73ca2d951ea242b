//! Loopback servers and builders for the tests of whatever dials out.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_util::either::Either;
use wasm_ccm_base::tls;

use crate::Connector;

/// A connector that sees these variables and no others.
pub fn connector(variables: &[(&str, &str)]) -> Connector {
    let variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
    Connector { variables: Arc::new(variables.collect()), ..Connector::new(None, "ccm".into()) }
}

pub fn in_cluster(connector: Connector, client: kube::Client) -> Connector {
    Connector { client: Some(client), ..connector }
}

/// Moves the clock on without waiting. It must not stay paused while sockets are in use.
pub async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

pub type Body = UnsyncBoxBody<Bytes, Infallible>;
pub type Seen = Arc<Request<String>>;

pub enum Behavior {
    Reply(Response<Body>),
    Hang,
    HangUp,
}

pub fn reply(status: u16, headers: &[(&'static str, &str)], body: impl Into<Bytes>) -> Behavior {
    let mut response = Response::new(Full::new(body.into()).boxed_unsync());
    *response.status_mut() = status.try_into().unwrap();
    for &(name, value) in headers {
        response.headers_mut().append(name, value.parse().unwrap());
    }
    Behavior::Reply(response)
}

pub fn header<'a>(request: &'a Request<String>, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

/// Serves HTTP/1 and HTTP/2 until the test's runtime ends.
pub struct Server {
    pub url: String,
    /// In PEM, if it speaks TLS.
    pub certificate: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

type Handler = Arc<dyn Fn(&Request<String>) -> Behavior + Send + Sync>;

impl Server {
    pub async fn start(
        handle: impl Fn(&Request<String>) -> Behavior + Send + Sync + 'static,
    ) -> Self {
        Self::listen(Arc::new(handle), false).await
    }

    pub async fn with_tls(
        handle: impl Fn(&Request<String>) -> Behavior + Send + Sync + 'static,
    ) -> Self {
        Self::listen(Arc::new(handle), true).await
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    async fn listen(handle: Handler, secure: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if secure { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(tls::PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], own.signing_key.into())
            .unwrap();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let server = Self { url, certificate: own.cert.pem(), seen: Arc::default() };
        let seen = server.seen.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let stream = if !secure {
                    Either::Left(socket)
                } else if let Ok(stream) = acceptor.accept(socket).await {
                    Either::Right(stream)
                } else {
                    continue;
                };
                tokio::spawn(serve(stream, handle.clone(), seen.clone()));
            }
        });
        server
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    handle: Handler,
    seen: Arc<Mutex<Vec<Seen>>>,
) {
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let (handle, seen) = (handle.clone(), seen.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_err(|_| "cut")?.to_bytes();
            let request =
                Arc::new(Request::from_parts(head, String::from_utf8_lossy(&body).into()));
            seen.lock().push(request.clone());
            match handle(&request) {
                Behavior::Reply(response) => Ok(response),
                Behavior::Hang => std::future::pending().await,
                Behavior::HangUp => Err("hung up"),
            }
        }
    });
    let builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    // Clients hang up in the middle on purpose.
    let _ = builder.serve_connection(TokioIo::new(stream), service).await;
}
