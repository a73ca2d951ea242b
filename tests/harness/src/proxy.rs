//! A TCP proxy that fails the way networks do.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::Port;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Open connections are closed and new ones refused.
    Refuse,
    /// Connections are accepted and stay open, but no byte moves. What was sent arrives after healing.
    Freeze,
    /// Requests on open connections arrive and their replies vanish. Healing closes connections that lost bytes.
    LoseReplies,
}

#[derive(Clone, Copy, Default)]
struct State {
    fault: Option<Fault>,
    /// Connections with a lower serial number are closed.
    cut_below: usize,
    /// Connections with a lower serial number never move a byte again.
    silent_below: usize,
}

/// Listens on a loopback port of its own and forwards to one address, until dropped.
pub struct Proxy {
    port: Port,
    target: SocketAddr,
    state: watch::Sender<State>,
    accepted: Arc<AtomicUsize>,
    listener: Mutex<Option<JoinHandle<()>>>,
}

impl Proxy {
    pub async fn start(target: SocketAddr) -> Self {
        Self::start_on(Port::reserve(), target).await
    }

    pub async fn start_on(port: Port, target: SocketAddr) -> Self {
        assert!(target.ip().is_loopback(), "tests talk only to loopback, not to {target}");
        let state = watch::Sender::new(State::default());
        let proxy =
            Self { port, target, state, accepted: Arc::default(), listener: Mutex::default() };
        proxy.heal().await;
        proxy
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::SeqCst)
    }

    /// Applies a fault until [`Self::heal`] or the next fault.
    pub async fn fail(&self, fault: Fault) {
        self.state.send_modify(|state| state.fault = Some(fault));
        if fault == Fault::Refuse {
            let listener = self.listener.lock().take();
            if let Some(listener) = listener {
                listener.abort();
                let _ = listener.await;
            }
            self.cut();
        } else {
            self.listen().await;
        }
    }

    pub async fn heal(&self) {
        self.state.send_modify(|state| state.fault = None);
        self.listen().await;
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cut_below = self.connections());
    }

    /// Leaves the connections that are open now silent for good, as a lost NAT entry does. New ones work.
    pub fn silence_open_connections(&self) {
        self.state.send_modify(|state| state.silent_below = self.connections());
    }

    async fn listen(&self) {
        if self.listener.lock().is_some() {
            return;
        }
        let listener = TcpListener::bind(self.address()).await.expect("bind the proxy's port");
        let (target, state, accepted) =
            (self.target, self.state.subscribe(), self.accepted.clone());
        *self.listener.lock() = Some(tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(
                    client,
                    target,
                    accepted.fetch_add(1, Ordering::SeqCst),
                    state.clone(),
                ));
            }
        }));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some(listener) = self.listener.lock().take() {
            listener.abort();
        }
    }
}

async fn relay(
    mut client: TcpStream,
    target: SocketAddr,
    serial: usize,
    mut state: watch::Receiver<State>,
) {
    let Ok(mut server) = TcpStream::connect(target).await else { return };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let requests = pump(from_client, to_server, serial, false, state.clone());
    let replies = pump(from_server, to_client, serial, true, state.clone());
    tokio::select! {
        _ = async { tokio::try_join!(requests, replies) } => {}
        _ = async { state.wait_for(|state| serial < state.cut_below).await.map(drop) } => {}
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    serial: usize,
    is_reply: bool,
    mut state: watch::Receiver<State>,
) -> io::Result<()> {
    let mut buffer = vec![0; 32 * 1024];
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        let is_flowing =
            |state: &State| state.fault != Some(Fault::Freeze) && serial >= state.silent_below;
        let fault = state.wait_for(is_flowing).await.map_err(io::Error::other)?.fault;
        if is_reply && fault == Some(Fault::LoseReplies) {
            let _ = state.wait_for(|state| state.fault != fault).await;
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        if length == 0 {
            return to.shutdown().await;
        }
        to.write_all(&buffer[..length]).await?;
    }
}
