//! A request and its reply, as a traffic file spells them.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasm_ccm_base::text::printable;
use wasm_ccm_contract::{Failure, GrpcRequest, GrpcResponse, HttpRequest, HttpResponse, Pairs};

const GRPC: &str = "grpc";

pub type Reply = Result<Response, Failure>;

/// For gRPC, `method` is `grpc`, `path` the method and `query` the metadata.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub endpoint: String,
    pub method: String,
    pub path: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub query: Pairs,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Body>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Response {
    pub status: u16,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Pairs,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Body>,
    /// Those of a gRPC call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Body>,
}

/// The most readable form that fits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    Json(Value),
    Text(String),
    Base64(String),
}

impl Body {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let json = serde_json::from_slice(bytes).ok().filter(Value::is_object).map(Self::Json);
        let text = || Some(Self::Text(str::from_utf8(bytes).ok()?.to_owned()));
        (!bytes.is_empty()).then(|| json.or_else(text).unwrap_or_else(|| Self::binary(bytes)))
    }

    pub fn binary(bytes: &[u8]) -> Self {
        Self::Base64(BASE64_STANDARD.encode(bytes))
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, Failure> {
        match self {
            Self::Json(value) => Ok(value.to_string().into_bytes()),
            Self::Text(text) => Ok(text.into_bytes()),
            Self::Base64(text) => BASE64_STANDARD.decode(text).map_err(|error| {
                Failure::permanent(format!("the traffic file holds wrong base64: {error}"))
            }),
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Json(value) => value.to_string(),
            Self::Text(text) | Self::Base64(text) => text.clone(),
        }
    }
}

impl Request {
    pub fn is_grpc(&self) -> bool {
        self.method == GRPC
    }

    /// Whether both ask the same of the same resource, whatever their query and body.
    pub fn has_target_of(&self, other: &Self) -> bool {
        let resource = |request: &Self| request.path.split('?').next().map(str::to_owned);
        (&self.endpoint, &self.method) == (&other.endpoint, &other.method)
            && resource(self) == resource(other)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { endpoint, method, path, .. } = self;
        f.write_str(&printable(&format!("{method} {path} at {endpoint}")))
    }
}

impl From<HttpRequest> for Request {
    fn from(HttpRequest { endpoint, method, path, query, body, .. }: HttpRequest) -> Self {
        Self { endpoint, method, path, query, body: Body::of(&body) }
    }
}

impl From<GrpcRequest> for Request {
    fn from(GrpcRequest { endpoint, method, metadata, message, .. }: GrpcRequest) -> Self {
        let body = Some(Body::binary(&message));
        Self { endpoint, method: GRPC.to_owned(), path: method, query: metadata, body }
    }
}

impl Response {
    pub fn is_success(&self, request: &Request) -> bool {
        if request.is_grpc() { self.status == 0 } else { (200..300).contains(&self.status) }
    }

    pub fn into_http(self) -> Result<HttpResponse, Failure> {
        let Self { status, reason, headers, body, .. } = self;
        let body = body.map(Body::into_bytes).transpose()?.unwrap_or_default();
        Ok(HttpResponse { status, reason, headers, body })
    }

    pub fn into_grpc(self) -> Result<GrpcResponse, Failure> {
        let messages = self.messages.into_iter().map(Body::into_bytes).collect::<Result<_, _>>()?;
        Ok(GrpcResponse { code: self.status.into(), detail: self.reason, messages })
    }
}

impl From<HttpResponse> for Response {
    fn from(HttpResponse { status, reason, mut headers, body }: HttpResponse) -> Self {
        // A JSON body is played back in another length, and dates only clutter a diff.
        headers.retain(|(name, _)| name != "content-length" && name != "date");
        Self { status, reason, headers, body: Body::of(&body), messages: Vec::new() }
    }
}

impl From<GrpcResponse> for Response {
    fn from(GrpcResponse { code, detail, messages }: GrpcResponse) -> Self {
        Self {
            status: code.try_into().unwrap_or(u16::MAX),
            reason: detail,
            messages: messages.iter().map(|message| Body::binary(message)).collect(),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_body_survives() {
        for bytes in [&b"{\"a\":1}"[..], b"1.10", b"plain", b"\xff\0"] {
            assert_eq!(Body::of(bytes).unwrap().into_bytes().unwrap(), bytes);
        }
    }
}
