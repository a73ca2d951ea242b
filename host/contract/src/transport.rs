//! What the sandbox needs from the network.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wasm_ccm_base::fence::Fence;

use crate::{Failure, GrpcRequest, GrpcResponse, HttpRequest, HttpResponse, LoadError, Pairs};

/// Whether a plugin call may change the cloud.
#[derive(Clone)]
pub enum Access {
    /// Changes are refused.
    Read,
    /// Changes are sent while the fence is open, and cancelled when it closes.
    Write(Fence),
    /// Changes are refused, and noted as `METHOD path body` for a plan.
    DryRun(Arc<Mutex<Vec<String>>>),
}

impl HttpRequest {
    /// Whether only a call with [`Access::Write`] may send it.
    pub fn is_change(&self) -> bool {
        let may_read = |method: &&str| self.method.eq_ignore_ascii_case(method);
        self.changes || !["GET", "HEAD", "POST"].iter().any(may_read)
    }
}

/// The endpoints of one version of one plugin: real ones, or a recording of them.
#[async_trait::async_trait]
pub trait Transport: Send + Sync {
    async fn http(&self, request: HttpRequest, access: &Access) -> Result<HttpResponse, Failure>;

    async fn grpc(&self, request: GrpcRequest) -> Result<GrpcResponse, Failure>;

    /// Makes requests to the endpoint fail as throttled for a while.
    fn back_off(&self, endpoint: &str, delay: Duration);

    /// What the endpoint's credentials say that is not secret.
    async fn facts(&self, endpoint: &str) -> Pairs;
}

/// The further config files that one plugin is granted.
#[async_trait::async_trait]
pub trait ConfigFiles: Send + Sync {
    /// The file as JSON, with stand-ins for its secrets and the `hidden` fields.
    async fn read(&self, source: &str, hidden: &[String]) -> Result<Option<String>, LoadError>;
}
