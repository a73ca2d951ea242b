//! The HTTPS side of the Proxmox simulator.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, ext::ReasonPhrase, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::{Cluster, api};

pub(super) struct Server {
    pub address: SocketAddr,
    pub ca_pem: String,
    task: JoinHandle<()>,
}

impl Server {
    pub async fn start(cluster: Arc<Mutex<Cluster>>) -> Result<Self> {
        let (acceptor, ca_pem) = tls()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream, acceptor.clone(), cluster.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, ca_pem, task })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn tls() -> Result<(TlsAcceptor, String)> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Proxmox Virtual Environment");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(rcgen::KeyUsagePurpose::KeyCertSign);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let mut params = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
    // Python refuses a certificate without it.
    params.use_authority_key_identifier_extension = true;
    let chain = vec![params.signed_by(&key, &ca)?.der().clone()];
    #[expect(deprecated, reason = "a loopback simulator needs no post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    Ok((TlsAcceptor::from(Arc::new(config)), ca.pem()))
}

async fn serve(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    cluster: Arc<Mutex<Cluster>>,
) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(acceptor.accept(stream).await?);
    let service = service_fn(move |request| respond(cluster.clone(), request));
    Ok(http1::Builder::new().serve_connection(stream, service).await?)
}

async fn respond(
    cluster: Arc<Mutex<Cluster>>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let answer = api::answer(&mut cluster.lock(), &head, &body);
    let response = Response::builder().header(CONTENT_TYPE, "application/json;charset=UTF-8");
    let (response, body) = match answer {
        Ok(data) => (response, json!({"data": data})),
        Err(refusal) => {
            tokio::time::sleep(refusal.delay).await;
            let mut body = json!({"data": null});
            if let Some(errors) = refusal.errors {
                body["errors"] = errors;
            }
            // Proxmox gives its reason in the status line.
            let reason = ReasonPhrase::try_from(refusal.reason)?;
            (response.status(refusal.status).extension(reason), body)
        }
    };
    Ok(response.body(Full::from(body.to_string()))?)
}
