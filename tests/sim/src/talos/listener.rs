//! One port of the Talos simulator: mutual TLS, HTTP/2 and gRPC's framing.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use bytes::{BufMut, Bytes, BytesMut};
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tonic::body::Body;

use super::{api::Session, pki::Caller, state::Shared};

/// How a control-plane node's API behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListenerState {
    Up,
    /// Closes its connections and refuses new ones.
    Down,
    /// Keeps and accepts connections but sends nothing, like a machine that lost its network.
    Silent,
}

const BACKLOG: u32 = 1024;

/// Binds the address and serves it until the returned switch is dropped.
pub(super) fn spawn(
    address: SocketAddr,
    index: usize,
    shared: Arc<Shared>,
) -> Result<(SocketAddr, watch::Sender<ListenerState>)> {
    let listener = bind(address)
        .and_then(|socket| socket.listen(BACKLOG))
        .with_context(|| format!("listening on {address}"))?;
    let address = listener.local_addr()?;
    let (switch, state) = watch::channel(ListenerState::Up);
    tokio::spawn(async move {
        if let Err(error) = run(listener, index, shared, state).await {
            eprintln!("the Talos simulator lost {address}: {error}");
        }
    });
    Ok((address, switch))
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

async fn run(
    mut listener: TcpListener,
    index: usize,
    shared: Arc<Shared>,
    mut state: watch::Receiver<ListenerState>,
) -> io::Result<()> {
    let address = listener.local_addr()?;
    loop {
        let mut connections = JoinSet::new();
        let for_connections = state.clone();
        loop {
            tokio::select! {
                _ = async { state.wait_for(|state| *state == ListenerState::Down).await.is_ok() } => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept() => {
                    let (stream, _) = accepted?;
                    connections.spawn(connection(stream, index, shared.clone(), for_connections.clone()));
                }
            }
        }
        drop((listener, connections));
        if state.has_changed().is_err() {
            return Ok(());
        }
        // A socket that is bound but not listening refuses connections and keeps the port ours.
        let reserved = bind(address)?;
        if state.wait_for(|state| *state != ListenerState::Down).await.is_err() {
            return Ok(());
        }
        listener = reserved.listen(BACKLOG)?;
    }
}

async fn connection(
    stream: TcpStream,
    index: usize,
    shared: Arc<Shared>,
    mut state: watch::Receiver<ListenerState>,
) {
    let mut disconnect = shared.disconnect.subscribe();
    let mut serving = std::pin::pin!(serve(stream, index, shared));
    loop {
        let speaks = *state.borrow_and_update() == ListenerState::Up;
        tokio::select! {
            biased;
            _ = disconnect.changed() => return,
            changed = state.changed() => if changed.is_err() { return },
            // A failed handshake or a broken connection is the client's to report.
            _ = &mut serving, if speaks => return,
        }
    }
}

async fn serve(stream: TcpStream, listener: usize, shared: Arc<Shared>) -> Result<()> {
    stream.set_nodelay(true)?;
    let acceptor = TlsAcceptor::from(shared.authority.lock().server());
    let stream = acceptor.accept(stream).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let caller = certificate.and_then(Caller::from_certificate).context("no client certificate")?;
    let session = Arc::new(Session { shared, listener, caller });
    let service = service_fn(move |request| respond(session.clone(), request));
    let mut builder = http2::Builder::new(TokioExecutor::new());
    // As in Go's gRPC server.
    builder.max_concurrent_streams(None);
    Ok(builder.serve_connection(TokioIo::new(stream), service).await?)
}

async fn respond(
    session: Arc<Session>,
    request: Request<Incoming>,
) -> hyper::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    // A compression flag and a length come before each message.
    let replies =
        match session.call(head.uri.path(), &head.headers, body.get(5..).unwrap_or_default()).await
        {
            Ok(replies) => replies,
            Err(status) => return Ok(status.into_http()),
        };
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from(0));
    let frames =
        replies.map(|message| frame(&message)).chain(stream::iter([Frame::trailers(trailers)]));
    let mut response = Response::new(Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    Ok(response)
}

fn frame(message: &[u8]) -> Frame<Bytes> {
    let mut bytes = BytesMut::with_capacity(5 + message.len());
    bytes.put_u8(0);
    bytes.put_u32(message.len() as u32);
    bytes.put_slice(message);
    Frame::data(bytes.freeze())
}
