//! The records of `wit/` as Rust types. What a plugin returns in them is still unchecked.

pub(super) mod bindings {
    wasmtime::component::bindgen!({
        path: "../wit",
        world: "full-plugin",
        imports: { default: async | trappable },
        exports: { default: async },
        additional_derives: [PartialEq, serde::Serialize, serde::Deserialize],
    });
}

pub use bindings::exports::wasm_ccm::plugin::cluster_ranges::Ranges;
pub use bindings::exports::wasm_ccm::plugin::instances::{Absence, Purpose, Query, Verdict};
pub use bindings::exports::wasm_ccm::plugin::load_balancers::{
    Balancer, ClusterIdSource, Ensured, Ingress, Needs, Port, Service, Warning,
};
pub use bindings::exports::wasm_ccm::plugin::plugin::{
    Credential, Description, Endpoint, Secret, Setup,
};
pub use bindings::exports::wasm_ccm::plugin::policy::{Outcome, Subject, WantedTaint};
pub use bindings::exports::wasm_ccm::plugin::routes::{Route, RouteTable, Target, WantedRoute};
pub use bindings::wasm_ccm::plugin::grpc::{Request as GrpcRequest, Response as GrpcResponse};
pub use bindings::wasm_ccm::plugin::http::{Request as HttpRequest, Response as HttpResponse};
pub use bindings::wasm_ccm::plugin::types::{
    Address, AddressKind, Effect, Failure, FailureKind, Family, Instance, Node, Pairs, Pending,
    PodOffer, Power, Progress, Taint,
};

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after_ms: None }
    }

    pub fn retryable(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Retryable, message)
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Permanent, message)
    }

    /// Asks for a wait before the next try.
    pub fn after(self, delay: std::time::Duration) -> Self {
        Self { retry_after_ms: Some(delay.as_millis().try_into().unwrap_or(u32::MAX)), ..self }
    }

    /// Whether a credential could not be read, as opposed to having been refused. It may yet arrive.
    pub fn lacks_credential(&self) -> bool {
        self.kind == FailureKind::Unauthorized && self.retry_after_ms.is_some()
    }

    /// Of a call that failed as a whole: false if it has spent requests, as its parts would again.
    pub fn may_retry_at_once(&self) -> bool {
        self.retry_after_ms.is_none()
    }
}
