//! Faults that make chosen Talos calls fail or wait.

use std::time::Duration;

use tonic::{Code, Status};

use super::{Kind, Request};

/// What happens to a call. It hits every call until narrowed.
#[derive(Clone, Debug)]
pub struct Fault {
    delay: Duration,
    status: Option<(Code, String)>,
    machine: Option<String>,
    kind: Option<Kind>,
    remaining: Option<usize>,
}

impl Fault {
    /// The call is answered late.
    pub fn delay(delay: Duration) -> Self {
        Self { delay, status: None, machine: None, kind: None, remaining: None }
    }

    /// The call is never answered.
    pub fn hang() -> Self {
        Self::delay(Duration::from_secs(86_400))
    }

    /// The call ends with this gRPC status code.
    pub fn status(code: i32, message: &str) -> Self {
        Self { status: Some((Code::from_i32(code), message.into())), ..Self::delay(Duration::ZERO) }
    }

    /// The machine refuses the control plane's connection.
    pub fn unavailable() -> Self {
        Self::status(Code::Unavailable.into(), "connection error: connection refused")
    }

    /// The caller's role is too weak.
    pub fn denied() -> Self {
        Self::status(Code::PermissionDenied.into(), "not authorized")
    }

    /// Hits only calls that are routed to this machine.
    pub fn on_machine(self, name: &str) -> Self {
        Self { machine: Some(name.into()), ..self }
    }

    /// Hits only reads of this resource.
    pub fn on_kind(self, kind: Kind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    /// Ends after this many calls.
    pub fn times(self, calls: usize) -> Self {
        Self { remaining: Some(calls), ..self }
    }

    /// Whether it hits this call, which then counts against [`Self::times`].
    pub(super) fn strikes(&mut self, request: &Request) -> bool {
        let hits = self.remaining != Some(0)
            && (self.machine.is_none() || self.machine == request.machine)
            && (self.kind.is_none() || self.kind == request.kind);
        if hits && let Some(remaining) = &mut self.remaining {
            *remaining -= 1;
        }
        hits
    }

    pub(super) async fn apply(self) -> Result<(), Status> {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        self.status.map_or(Ok(()), |(code, message)| Err(Status::new(code, message)))
    }
}
