//! A proxy before the real services. It adds TLS, notes each request, and lets a test alter replies.

use std::convert::Infallible;
use std::sync::Arc;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::project::{SERVICES, client};
use crate::support::*;

/// Gets a request as `METHOD /service/path?query`, and the real reply to it.
type Edit = Box<dyn Fn(&str, &mut Response<String>) + Send>;

#[derive(Default)]
struct State {
    /// Each request with the status of the real reply.
    seen: Vec<(String, u16)>,
    tokens: Vec<String>,
    edit: Option<Edit>,
}

pub struct Front {
    url: String,
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
}

impl Front {
    /// It shows the certificate of the control plane, which is good for 127.0.0.1.
    pub async fn start(plane: &ControlPlane) -> Self {
        let client = client();
        let certificate = CertificateDer::from_pem_file(plane.dir().join("server.crt")).unwrap();
        let key = PrivateKeyDer::from_pem_file(plane.dir().join("server.key")).unwrap();
        #[expect(deprecated, reason = "the client has installed the process's provider")]
        let tls = rustls::ServerConfig::builder().with_no_client_auth();
        let tls =
            TlsAcceptor::from(Arc::new(tls.with_single_cert(vec![certificate], key).unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = (client, url.clone(), state.clone());
        let service = service_fn(move |request| {
            let (client, url, state) = shared.clone();
            async move { Ok::<_, Infallible>(pass_on(&client, &url, &state, request).await) }
        });
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, service) = (tls.clone(), service.clone());
                tokio::spawn(async move {
                    let stream = TokioIo::new(tls.accept(stream).await.ok()?);
                    http1::Builder::new().serve_connection(stream, service).await.ok()
                });
            }
        });
        Self { url, state, _task: AbortOnDropHandle::new(task) }
    }

    pub fn keystone(&self) -> String {
        format!("{}/identity/v3", self.url)
    }

    /// The same users, with tokens that last 15 s.
    pub fn brief_keystone(&self) -> String {
        format!("{}/brief-identity", self.url)
    }

    pub fn edit(&self, edit: impl Fn(&str, &mut Response<String>) + Send + 'static) {
        self.state.lock().edit = Some(Box::new(edit));
    }

    pub fn heal(&self) {
        self.state.lock().edit = None;
    }

    pub fn forget(&self) {
        self.state.lock().seen.clear();
    }

    /// The requests for which `is_meant` holds, given their status too.
    pub fn seen(&self, is_meant: impl Fn(&str, u16) -> bool) -> Vec<String> {
        let state = self.state.lock();
        let meant = state.seen.iter().filter(|(request, status)| is_meant(request, *status));
        meant.map(|(request, _)| request.clone()).collect()
    }

    pub fn writes(&self) -> Vec<String> {
        self.seen(|request, _| !request.starts_with("GET") && !request.ends_with("/auth/tokens"))
    }

    /// Those that logins have given.
    pub fn tokens(&self) -> Vec<String> {
        self.state.lock().tokens.clone()
    }
}

async fn pass_on(
    client: &reqwest::Client,
    own_url: &str,
    state: &Mutex<State>,
    request: Request<Incoming>,
) -> Response<String> {
    let (mut head, body) = request.into_parts();
    let target = head.uri.path_and_query().unwrap().to_string();
    let (service, rest) = target[1..].split_once('/').unwrap();
    let (_, port, _) = SERVICES.iter().find(|it| it.0 == service).unwrap();
    head.headers.remove("host");
    let request = client.request(head.method.clone(), format!("http://127.0.0.1:{port}/{rest}"));
    let body = body.collect().await.unwrap().to_bytes();
    let real = request.headers(head.headers).body(body).send().await.unwrap();

    let mut reply = Response::new(String::new());
    (*reply.status_mut(), *reply.headers_mut()) = (real.status(), real.headers().clone());
    for framing in ["content-length", "transfer-encoding", "connection"] {
        reply.headers_mut().remove(framing);
    }
    // So the catalog leads here too.
    *reply.body_mut() =
        SERVICES.iter().fold(real.text().await.unwrap(), |text, (name, port, _)| {
            text.replace(&format!("http://127.0.0.1:{port}"), &format!("{own_url}/{name}"))
        });

    let (request, mut state) = (format!("{} {target}", head.method), state.lock());
    if let (true, Some(token)) = (head.method == "POST", reply.headers().get("x-subject-token")) {
        state.tokens.push(token.to_str().unwrap().into());
    }
    state.seen.push((request.clone(), reply.status().as_u16()));
    state.edit.iter().for_each(|edit| edit(&request, &mut reply));
    reply
}
