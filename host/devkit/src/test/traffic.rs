//! Records what a plugin's endpoints answer, and plays it back.
//!
//! The host adds credentials below this layer, so a recording holds none.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasm_ccm_base::text;
use wasm_ccm_contract::{Access, Transport};
use wasm_ccm_contract::{Failure, GrpcRequest, GrpcResponse, HttpRequest, HttpResponse, Pairs};

/// The `method` under which the facts of an endpoint are kept, as the `headers` of a reply.
const FACTS: &str = "facts";

#[derive(Clone, Default)]
pub struct Traffic(Arc<Mutex<Recording>>);

#[derive(Default)]
struct Recording {
    exchanges: Vec<Exchange>,
    unanswered: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Exchange {
    request: Request,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    response: Option<Response>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
    #[serde(skip)]
    played: bool,
}

/// For gRPC, `method` is `grpc`, `path` the method and `query` the metadata.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    endpoint: String,
    method: String,
    path: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    query: Pairs,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Body>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Response {
    status: u16,
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    headers: Pairs,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Body>,
    /// Those of a gRPC call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    messages: Vec<Body>,
}

/// The most readable form that fits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Body {
    Json(Value),
    Text(String),
    Base64(String),
}

impl Body {
    fn of(bytes: &[u8]) -> Option<Self> {
        let json = serde_json::from_slice(bytes).ok().filter(Value::is_object).map(Self::Json);
        let text = || Some(Self::Text(str::from_utf8(bytes).ok()?.to_owned()));
        (!bytes.is_empty()).then(|| json.or_else(text).unwrap_or_else(|| Self::binary(bytes)))
    }

    fn binary(bytes: &[u8]) -> Self {
        Self::Base64(BASE64_STANDARD.encode(bytes))
    }

    fn into_bytes(self) -> Result<Vec<u8>, Failure> {
        match self {
            Self::Json(value) => Ok(value.to_string().into_bytes()),
            Self::Text(text) => Ok(text.into_bytes()),
            Self::Base64(text) => BASE64_STANDARD.decode(text).map_err(|error| {
                Failure::permanent(format!("the traffic file holds wrong base64: {error}"))
            }),
        }
    }
}

impl Traffic {
    /// Without a file, no request has an answer.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || -> anyhow::Result<_> {
            match fs::read(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                bytes => {
                    Ok(serde_json::from_str(&text::decode(&bytes?).map_err(|why| anyhow!(why))?)?)
                }
            }
        };
        let exchanges = read().with_context(|| path.display().to_string())?;
        Ok(Self(Arc::new(Mutex::new(Recording { exchanges, unanswered: Vec::new() }))))
    }

    /// Keeps the old file if the endpoints answered nothing at all.
    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        let exchanges = &self.0.lock().exchanges;
        let mut requests = exchanges.iter().filter(|exchange| exchange.request.method != FACTS);
        if !requests.any(|exchange| exchange.response.is_some()) {
            eprintln!("No reply came, so {} was not written", path.display());
            return Ok(());
        }
        fs::write(path, serde_json::to_string_pretty(exchanges)? + "\n")
            .with_context(|| path.display().to_string())?;
        eprintln!("Wrote {}: read it before you share it", path.display());
        Ok(())
    }

    /// Records from `real`, or else plays back.
    pub fn transport(&self, real: Option<Arc<dyn Transport>>) -> Arc<dyn Transport> {
        Arc::new(Player { traffic: self.clone(), real })
    }

    pub fn take_unanswered(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unanswered)
    }

    fn record(&self, request: Request, reply: Result<Response, Failure>) {
        let (response, failure) = (reply.clone().ok(), reply.err());
        self.0.lock().exchanges.push(Exchange { request, response, failure, played: false });
    }

    /// Equal requests get their replies in order, and then the last one again.
    fn play(&self, request: &Request) -> Option<Result<Response, Failure>> {
        let exchanges = &mut self.0.lock().exchanges;
        let next = exchanges.iter().position(|one| one.request == *request && !one.played);
        let last = || exchanges.iter().rposition(|one| one.request == *request);
        let index = next.or_else(last)?;
        let exchange = exchanges.get_mut(index)?;
        exchange.played = true;
        exchange.response.clone().map(Ok).or_else(|| exchange.failure.clone().map(Err))
    }

    fn answer(&self, request: &Request) -> Result<Response, Failure> {
        self.play(request).unwrap_or_else(|| {
            let Request { endpoint, method, path, .. } = request;
            let name = text::printable(&format!("{method} {path} at {endpoint}"));
            self.0.lock().unanswered.push(name);
            Err(Failure::permanent("no reply was recorded"))
        })
    }
}

struct Player {
    traffic: Traffic,
    real: Option<Arc<dyn Transport>>,
}

#[async_trait::async_trait]
impl Transport for Player {
    async fn http(&self, request: HttpRequest, access: &Access) -> Result<HttpResponse, Failure> {
        let HttpRequest { endpoint, method, path, query, body, .. } = request.clone();
        let key = Request { endpoint, method, path, query, body: Body::of(&body) };
        let Some(real) = &self.real else {
            let Response { status, reason, headers, body, .. } = self.traffic.answer(&key)?;
            let body = body.map(Body::into_bytes).transpose()?.unwrap_or_default();
            return Ok(HttpResponse { status, reason, headers, body });
        };
        let reply = real.http(request, access).await;
        let noted = reply.clone().map(|HttpResponse { status, reason, mut headers, body }| {
            // A JSON body is played back in another length, and dates only clutter a diff.
            headers.retain(|(name, _)| name != "content-length" && name != "date");
            Response { status, reason, headers, body: Body::of(&body), messages: Vec::new() }
        });
        self.traffic.record(key, noted);
        reply
    }

    async fn grpc(&self, request: GrpcRequest) -> Result<GrpcResponse, Failure> {
        let GrpcRequest { endpoint, method: path, metadata: query, message, .. } = request.clone();
        let body = Some(Body::binary(&message));
        let key = Request { endpoint, method: "grpc".to_owned(), path, query, body };
        let Some(real) = &self.real else {
            let Response { status, reason, messages, .. } = self.traffic.answer(&key)?;
            let messages = messages.into_iter().map(Body::into_bytes).collect::<Result<_, _>>()?;
            return Ok(GrpcResponse { code: status.into(), detail: reason, messages });
        };
        let reply = real.grpc(request).await;
        let noted = reply.clone().map(|GrpcResponse { code, detail, messages }| Response {
            status: code.try_into().unwrap_or(u16::MAX),
            reason: detail,
            messages: messages.iter().map(|message| Body::binary(message)).collect(),
            ..Response::default()
        });
        self.traffic.record(key, noted);
        reply
    }

    fn back_off(&self, endpoint: &str, delay: Duration) {
        self.real.iter().for_each(|real| real.back_off(endpoint, delay));
    }

    async fn facts(&self, endpoint: &str) -> Pairs {
        let key = Request { endpoint: endpoint.into(), method: FACTS.into(), ..Request::default() };
        let Some(real) = &self.real else {
            return self.traffic.play(&key).and_then(Result::ok).unwrap_or_default().headers;
        };
        let facts = real.facts(endpoint).await;
        self.traffic.record(key, Ok(Response { headers: facts.clone(), ..Response::default() }));
        facts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_requests_get_their_replies_in_order() {
        let traffic = Traffic::default();
        let request = |path: &str| Request { path: path.into(), ..Request::default() };
        for (path, status) in [("a", 503), ("b", 404), ("a", 200)] {
            traffic.record(request(path), Ok(Response { status, ..Response::default() }));
        }
        let statuses =
            ["a", "a", "a", "b"].map(|path| traffic.answer(&request(path)).unwrap().status);
        assert_eq!(statuses, [503, 200, 200, 404]);
        assert!(traffic.answer(&request("c")).is_err());
        assert_eq!(traffic.take_unanswered().len(), 1);
    }

    #[test]
    fn every_kind_of_body_survives() {
        for bytes in [&b"{\"a\":1}"[..], b"1.10", b"plain", b"\xff\0"] {
            assert_eq!(Body::of(bytes).unwrap().into_bytes().unwrap(), bytes);
        }
    }
}
