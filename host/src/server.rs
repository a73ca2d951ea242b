//! The secure port: probes and metrics over HTTPS.

mod access;
mod client_ca;
mod precedence;
pub mod probe_socket;
mod tls;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use wasm_ccm_base::backoff::Backoff;
use wasm_ccm_base::health::{Health, panics};
use wasm_ccm_base::metrics;
use wasm_ccm_base::settings::ServingSettings;

use self::access::{Access, Refusal};
pub use self::precedence::Leadership;
use self::precedence::Precedence;

/// Beyond this the oldest is closed, so that idle clients cannot lock out the kubelet's probe.
const MOST_CONNECTIONS: usize = 128;
/// For the handshake, the one request and its reply.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(20);
const LARGEST_HEAD: usize = 32 << 10;
/// The process is out of file descriptors, most likely.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

struct Server {
    tls: TlsAcceptor,
    access: Access,
    health: Health,
}

/// Serves until the handles are dropped. Fails only on a file that a flag names: a port that is
/// taken is tried again, and the API server is not asked anything until a caller needs it.
pub fn start(
    settings: &ServingSettings,
    health: Health,
    leadership: Leadership,
) -> anyhow::Result<Vec<AbortOnDropHandle<()>>> {
    let mut tasks = Vec::new();
    if let Some(path) = &settings.probe_socket {
        tasks.push(probe_socket::serve(path, health.clone())?);
    }
    if let Some(address) = settings.address {
        let server =
            Server { tls: tls::acceptor(settings)?, access: Access::new(settings)?, health };
        let task = Arc::new(server).run(address, Precedence::new(address, leadership));
        tasks.push(AbortOnDropHandle::new(tokio::spawn(task)));
    }
    Ok(tasks)
}

/// One line for each, or `None` if the host is ready.
fn reasons_not_ready(health: &Health) -> Option<String> {
    let failing = health.failing();
    let lines = failing.iter().map(|(part, reason)| format!("[-]{part}: {reason}\n"));
    if failing.is_empty() { None } else { Some(lines.collect()) }
}

async fn bind(address: SocketAddr) -> TcpListener {
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
    let mut last_error = None;
    loop {
        // As in Go, 0.0.0.0 means both families where the machine has both.
        let both = SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), address.port());
        let listener = match address.ip().is_unspecified().then(|| listen(both)) {
            Some(Ok(listener)) => Ok(listener),
            Some(Err(error)) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
            _ => listen(address),
        };
        match listener {
            Ok(listener) => {
                tracing::info!(%address, "serving probes and metrics");
                return listener;
            }
            Err(error) if last_error.replace(error.kind()) == Some(error.kind()) => {}
            Err(error) => tracing::error!(
                "cannot listen on {address}, retrying: {error}. Free the port, or change \
                 --secure-port or --bind-address. The controllers run meanwhile"
            ),
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

impl Server {
    async fn run(self: Arc<Self>, address: SocketAddr, mut precedence: Precedence) {
        loop {
            tokio::select! {
                biased;
                () = precedence.leader_wants_the_port() => {}
                () = async { Arc::clone(&self).accept(bind(address).await).await } => {}
            }
            tracing::info!(%address, "leaving the port to the leader, which runs on this node too");
            precedence.port_may_be_ours().await;
        }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut connections: VecDeque<AbortOnDropHandle<_>> = VecDeque::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                continue;
            };
            connections.retain(|connection| !connection.is_finished());
            if connections.len() >= MOST_CONNECTIONS {
                connections.pop_front();
            }
            let work = tokio::time::timeout(CONNECTION_DEADLINE, Arc::clone(&self).serve(stream));
            connections.push_back(AbortOnDropHandle::new(tokio::spawn(panics::contained(work))));
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let stream = self.tls.accept(stream).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let service = hyper::service::service_fn(|request| async {
            Ok::<_, Infallible>(self.answer(request, &chain).await)
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.keep_alive(false).max_buf_size(LARGEST_HEAD);
        Ok(http.serve_connection(TokioIo::new(stream), service).await?)
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        chain: &[CertificateDer<'static>],
    ) -> Response<String> {
        let path = request.uri().path();
        if !matches!(path, "/healthz" | "/livez" | "/readyz" | "/metrics") {
            return text(StatusCode::NOT_FOUND, "try /healthz, /livez, /readyz or /metrics\n");
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD\n");
        }
        if let Err(Refusal(status, reason)) =
            self.access.check(path, request.headers(), chain).await
        {
            return text(status, reason + "\n");
        }
        match (path, reasons_not_ready(&self.health)) {
            ("/metrics", _) => typed(StatusCode::OK, metrics::CONTENT_TYPE, metrics::render()),
            ("/readyz", Some(reasons)) => text(StatusCode::SERVICE_UNAVAILABLE, reasons),
            _ => text(StatusCode::OK, "ok"),
        }
    }
}

fn text(status: StatusCode, body: impl Into<String>) -> Response<String> {
    typed(status, "text/plain; charset=utf-8", body.into())
}

fn typed(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    let headers = reply.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}
