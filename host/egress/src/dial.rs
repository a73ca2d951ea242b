//! Connections, and one request with its reply. Nothing here follows a redirect.

use std::collections::HashMap;
use std::io::Read;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use url::{Origin, Url};
use wasm_ccm_contract::buffers::{Buffers, BuffersFull};

use crate::tls::Tls;
use crate::urls::host_address;
use crate::{Connector, metadata, proxy};

/// Covers DNS, TCP and TLS.
const CONNECT_DEADLINE: Duration = Duration::from_secs(4);
/// A connection that is silent for this long is probed. Go's gRPC servers hang up on clients that
/// ping often or while idle, so idle connections are closed instead.
const QUIET: Duration = Duration::from_secs(20);
const PROBE_DEADLINE: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_secs(50);
const MOST_CLIENTS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Protocol {
    Http,
    Grpc,
}

#[derive(Clone)]
pub struct Message {
    pub protocol: Protocol,
    pub method: Method,
    pub url: Url,
    /// Dialled in place of the URL's host, which the certificate must still name.
    pub address: Option<IpAddr>,
    /// Whether the host may be, or resolve to, a link-local or metadata address.
    pub reaches_metadata: bool,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Message {
    pub fn get(url: Url) -> Self {
        Self {
            protocol: Protocol::Http,
            method: Method::GET,
            url,
            address: None,
            reaches_metadata: false,
            headers: HeaderMap::new(),
            body: Bytes::new(),
        }
    }

    pub fn post(url: Url, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        let mut message = Self { method: Method::POST, body: body.into(), ..Self::get(url) };
        message.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        message
    }

    pub fn form(url: Url, fields: &[(&str, &str)]) -> Self {
        let body =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        Self::post(url, "application/x-www-form-urlencoded", body)
    }
}

pub struct Reply {
    pub status: StatusCode,
    /// From an HTTP/1 status line, unless it is the usual text.
    pub reason: String,
    /// With the trailers.
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    /// The request certainly did not reach the server.
    #[error("cannot connect: {0}")]
    Unsent(String),
    /// It may have been carried out.
    #[error("no whole reply came: {0}")]
    Broken(String),
    #[error("the reply is larger than {0} bytes")]
    TooLarge(usize),
    #[error(transparent)]
    BuffersFull(#[from] BuffersFull),
}

type ClientKey = (Origin, Option<IpAddr>, Protocol, bool);

/// The connections that share one TLS identity. Dropping it closes them.
pub struct Dialer {
    connector: Connector,
    tls: Tls,
    clients: Mutex<HashMap<ClientKey, reqwest::Client>>,
}

impl Dialer {
    pub fn new(connector: &Connector, tls: Tls) -> Self {
        Self { connector: connector.clone(), tls, clients: Mutex::default() }
    }

    /// Trusts the public authorities.
    pub fn public(connector: &Connector) -> Self {
        Self::new(connector, Tls::default())
    }

    /// Holds at most `limit` bytes of the body, before and after unpacking. The caller sets the deadline.
    pub async fn exchange(&self, message: Message, limit: usize) -> Result<Reply, ExchangeError> {
        self.exchange_within(message, limit, &Buffers::new(limit)).await
    }

    /// Like [`Dialer::exchange`], with the body counted in `buffers` while it arrives.
    pub async fn exchange_within(
        &self,
        message: Message,
        limit: usize,
        buffers: &Buffers,
    ) -> Result<Reply, ExchangeError> {
        let mut held = buffers.hold(0)?;
        let client = self.client(&message).map_err(ExchangeError::Unsent)?;
        let mut request = reqwest::Request::new(message.method, message.url);
        *request.headers_mut() = message.headers;
        if !message.body.is_empty() {
            *request.body_mut() = Some(message.body.into());
        } else if matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH) {
            // Google answers 411 to a POST without a length.
            request.headers_mut().insert(header::CONTENT_LENGTH, 0.into());
        }
        let (head, mut frames) = http::Response::from(client.execute(request).await?).into_parts();
        let reason = head.extensions.get::<hyper::ext::ReasonPhrase>();
        let reason = String::from_utf8_lossy(reason.map_or(&[], |text| text.as_bytes())).into();
        let mut reply = Reply { status: head.status, reason, headers: head.headers, body: vec![] };
        while let Some(frame) = frames.frame().await {
            match frame?.into_data() {
                Ok(data) if reply.body.len() + data.len() > limit => {
                    return Err(ExchangeError::TooLarge(limit));
                }
                Ok(data) => {
                    held.grow(data.len())?;
                    reply.body.extend_from_slice(&data);
                }
                Err(frame) => reply.headers.extend(frame.into_trailers().unwrap_or_default()),
            }
        }
        unpack(reply, limit)
    }

    fn client(&self, message: &Message) -> Result<reqwest::Client, String> {
        let key =
            (message.url.origin(), message.address, message.protocol, message.reaches_metadata);
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        if clients.len() >= MOST_CLIENTS {
            clients.clear();
        }
        let client = self.build_client(message)?;
        clients.insert(key, client.clone());
        Ok(client)
    }

    fn build_client(&self, message: &Message) -> Result<reqwest::Client, String> {
        let Message { url, address, protocol, reaches_metadata, .. } = message;
        let mut addresses = host_address(url).into_iter().chain(*address);
        if !reaches_metadata && addresses.any(metadata::is_metadata) {
            return Err(metadata::REFUSAL.into());
        }
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("wasm-ccm/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .connect_timeout(CONNECT_DEADLINE)
            .pool_idle_timeout(IDLE)
            .pool_max_idle_per_host(16)
            .tcp_keepalive(QUIET)
            .tcp_keepalive_interval(PROBE_DEADLINE)
            .tcp_keepalive_retries(2)
            .http2_keep_alive_interval(QUIET)
            .http2_keep_alive_timeout(PROBE_DEADLINE);
        let mut shakes_hands = url.scheme() == "https";
        if let Some((host, address)) = url.domain().zip(*address) {
            // Port 0 leaves the choice to the URL.
            builder = builder.resolve(host, SocketAddr::new(address, 0));
        } else if let Some(proxy) = proxy::proxy_for(&self.connector, url)? {
            shakes_hands |= proxy.scheme() == "https";
            builder = builder.proxy(reqwest::Proxy::all(proxy).map_err(explain)?);
        } else if !reaches_metadata {
            builder = builder.dns_resolver(metadata::Resolver);
        }
        let mut tls = self.tls.config(shakes_hands).map_err(|error| error.to_string())?;
        tls.alpn_protocols.push(b"h2".into());
        match protocol {
            Protocol::Http => tls.alpn_protocols.push(b"http/1.1".into()),
            Protocol::Grpc => builder = builder.http2_prior_knowledge(),
        }
        builder.tls_backend_preconfigured(tls).build().map_err(explain)
    }
}

fn unpack(mut reply: Reply, limit: usize) -> Result<Reply, ExchangeError> {
    let Some(encoding) = reply.headers.remove(header::CONTENT_ENCODING) else { return Ok(reply) };
    if reply.body.is_empty() || encoding.as_bytes().eq_ignore_ascii_case(b"identity") {
        return Ok(reply);
    }
    let mut plain = Vec::new();
    flate2::read::MultiGzDecoder::new(reply.body.as_slice())
        .take((limit as u64).saturating_add(1))
        .read_to_end(&mut plain)
        .map_err(|error| ExchangeError::Broken(format!("its body is not valid gzip: {error}")))?;
    if plain.len() > limit {
        return Err(ExchangeError::TooLarge(limit));
    }
    reply.headers.remove(header::CONTENT_LENGTH);
    Ok(Reply { body: plain, ..reply })
}

impl From<reqwest::Error> for ExchangeError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() || error.is_builder() {
            Self::Unsent(explain(error))
        } else {
            Self::Broken(explain(error))
        }
    }
}

/// The innermost cause: the layers above it only repeat that a request failed.
fn explain(error: reqwest::Error) -> String {
    let is_dns = error.is_dns();
    let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
    if is_dns { format!("DNS: {cause}") } else { cause }
}

/// A header value that is left out of debug output and HTTP/2's shared tables.
pub fn secret_header(text: &str) -> Result<HeaderValue, &'static str> {
    let mut value =
        HeaderValue::from_str(text).map_err(|_| "it has characters that a header cannot carry")?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::connector;

    #[test]
    fn no_client_is_made_for_a_metadata_address_unless_the_message_allows_it() {
        let dialer = Dialer::public(&connector(&[]));
        let by_address = Message::get("http://169.254.169.254/".parse().unwrap());
        let by_slice = Message::get("http://api.test/".parse().unwrap());
        let by_slice = Message { address: "fe80::1".parse().ok(), ..by_slice };
        for message in [by_address, by_slice] {
            assert!(dialer.client(&Message { reaches_metadata: true, ..message.clone() }).is_ok());
            assert_eq!(dialer.client(&message).unwrap_err(), metadata::REFUSAL);
        }
    }
}
