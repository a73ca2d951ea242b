//! Reading gRPC calls, with messages from [`prost`].

use std::time::Duration;

pub use prost;
use prost::Message;

pub use crate::bindings::imports::grpc::{Request, Response};
use crate::clock::millis;
use crate::{Failure, host};

/// The status codes that callers tell apart.
#[allow(missing_docs)]
pub mod code {
    pub const OK: u32 = 0;
    pub const INVALID_ARGUMENT: u32 = 3;
    pub const DEADLINE_EXCEEDED: u32 = 4;
    pub const NOT_FOUND: u32 = 5;
    pub const PERMISSION_DENIED: u32 = 7;
    pub const RESOURCE_EXHAUSTED: u32 = 8;
    pub const UNIMPLEMENTED: u32 = 12;
    pub const UNAVAILABLE: u32 = 14;
    pub const UNAUTHENTICATED: u32 = 16;
}

impl Request {
    /// A unary or server-streaming call of `method`, such as `/package.Service/Get`.
    pub fn new(endpoint: &str, method: &str, message: &impl Message) -> Self {
        Self {
            endpoint: endpoint.to_owned(),
            method: method.to_owned(),
            metadata: Vec::new(),
            message: message.encode_to_vec(),
            timeout_ms: None,
        }
    }

    /// Adds request metadata.
    pub fn metadata(mut self, key: &str, value: impl Into<String>) -> Self {
        self.metadata.push((key.to_owned(), value.into()));
        self
    }

    /// Gives up sooner than the call's deadline.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout_ms: Some(millis(timeout)), ..self }
    }

    /// Makes the call. Any status is `Ok`; see [`Response::decode`].
    pub fn call(&self) -> Result<Response, Failure> {
        host::grpc::call(self)
    }
}

impl Response {
    /// The messages of a successful call, else the failure that the status usually means.
    pub fn decode<T: Message + Default>(&self) -> Result<Vec<T>, Failure> {
        let message = || format!("gRPC status {}: {}", self.code, self.detail);
        match self.code {
            code::OK => self.messages.iter().map(|bytes| decode(bytes)).collect(),
            code::PERMISSION_DENIED | code::UNAUTHENTICATED => {
                Err(Failure::unauthorized(message()))
            }
            code::RESOURCE_EXHAUSTED => Err(Failure::throttled(message(), Duration::from_secs(5))),
            code::INVALID_ARGUMENT | code::UNIMPLEMENTED => Err(Failure::permanent(message())),
            _ => Err(Failure::retryable(message())),
        }
    }
}

/// Decodes one message, such as one that another carries as bytes.
pub fn decode<T: Message + Default>(bytes: &[u8]) -> Result<T, Failure> {
    T::decode(bytes).map_err(|error| {
        Failure::retryable(format!("the reply is not the expected message: {error}"))
    })
}

/// Makes the calls side by side, and answers in their order.
pub fn call_all(requests: &[Request]) -> Vec<Result<Response, Failure>> {
    host::grpc::call_all(requests)
}
