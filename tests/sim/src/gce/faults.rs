//! Failures that a test can inject into the Compute API.

use std::time::Duration;

use super::api::Request;
use super::error::Error;

/// What goes wrong. It hits every Compute request until narrowed.
#[derive(Debug, Clone)]
pub struct Fault {
    pub(super) effect: Effect,
    method: Option<String>,
    path_part: String,
    times: Option<usize>,
}

#[derive(Debug, Clone)]
pub(super) enum Effect {
    Refuse(Error),
    FailOperation(Error),
    LoseReply,
    Delay(Duration),
}

impl Fault {
    /// An error with the reason that usually comes with this status.
    pub fn status(status: u16) -> Self {
        let reason = match status {
            400 => "invalid",
            401 => "authError",
            403 => "forbidden",
            404 => "notFound",
            429 => "rateLimitExceeded",
            _ => "backendError",
        };
        Self::error(status, reason)
    }

    pub fn error(status: u16, reason: &str) -> Self {
        Self::new(Effect::Refuse(Error::new(status, reason, format!("Injected {reason}."))))
    }

    /// A write is accepted, changes nothing, and its operation ends with this error.
    pub fn failed_operation(status: u16, reason: &str) -> Self {
        Self::new(Effect::FailOperation(Error::new(status, reason, format!("Injected {reason}."))))
    }

    /// The request is carried out, but answered with 503.
    pub fn lost_reply() -> Self {
        Self::new(Effect::LoseReply)
    }

    pub fn delay(time: Duration) -> Self {
        Self::new(Effect::Delay(time))
    }

    /// Only requests whose path contains this text.
    pub fn on(self, path_part: &str) -> Self {
        Self { path_part: path_part.to_owned(), ..self }
    }

    pub fn method(self, method: &str) -> Self {
        Self { method: Some(method.to_owned()), ..self }
    }

    /// Only the next so many requests.
    pub fn times(self, times: usize) -> Self {
        Self { times: Some(times), ..self }
    }

    fn new(effect: Effect) -> Self {
        Self { effect, method: None, path_part: String::new(), times: None }
    }

    /// Whether it applies to this request, which then uses up one of its times.
    pub(super) fn hits(&mut self, request: &Request) -> bool {
        let hits = request.is_compute()
            && self.times != Some(0)
            && self.method.as_ref().is_none_or(|method| *method == request.method)
            && request.path.contains(&self.path_part)
            && (request.is_write() || !matches!(self.effect, Effect::FailOperation(_)));
        if hits {
            self.times = self.times.map(|times| times - 1);
        }
        hits
    }
}
