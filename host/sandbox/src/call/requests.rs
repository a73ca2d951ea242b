//! A call's requests on their way to the endpoints, and the limits on them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::{StreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use tonic::Code;
use wasm_ccm_base::text::printable;
use wasm_ccm_config::units::size_text;
use wasm_ccm_contract::buffers::Held;
use wasm_ccm_contract::{Access, ServiceNotes, Transport};
use wasm_ccm_contract::{
    Failure, FailureKind, GrpcRequest, GrpcResponse, HttpRequest, HttpResponse, Pairs,
};
use wasmtime::{Result, format_err};

use super::{Call, Version};
use crate::exceeded::Exceeded;
use crate::lists::PathId;
use crate::shared::CacheView;

const PARALLEL_REQUEST_LIMIT: usize = 16;

/// The way to a plugin's endpoints, for one call.
pub struct Egress {
    pub transport: Arc<dyn Transport>,
    pub access: Access,
    pub cache: CacheView,
    /// How many Nodes or routes the call is about.
    pub items: usize,
    pub record: Arc<RequestLog>,
    /// Only a call about a Service has these.
    pub notes: Option<Arc<Mutex<ServiceNotes>>>,
}

/// What the host saw of a call's requests, whatever the plugin then makes of them.
#[derive(Default)]
pub struct RequestLog {
    requests: AtomicUsize,
    lacked_credential: AtomicBool,
    was_refused: AtomicBool,
}

impl RequestLog {
    pub fn spent_requests(&self) -> bool {
        self.requests.load(Ordering::Relaxed) > 0
    }

    /// Whether a credential was not there, and no server refused another.
    pub fn only_lacked_credential(&self) -> bool {
        self.lacked_credential.load(Ordering::Relaxed) && !self.was_refused.load(Ordering::Relaxed)
    }

    fn note<R: Request>(&self, reply: &Result<R::Reply, Failure>) {
        self.requests.fetch_add(1, Ordering::Relaxed);
        let flag = match reply {
            Err(failure) if failure.lacks_credential() => &self.lacked_credential,
            Err(failure) if failure.kind == FailureKind::Unauthorized => &self.was_refused,
            Ok(reply) if R::is_refusal(reply) => &self.was_refused,
            _ => return,
        };
        flag.store(true, Ordering::Relaxed);
    }
}

/// A request to an endpoint, of either protocol.
pub trait Request: Send + Sized {
    type Reply: Send;

    fn send(self, egress: &Egress) -> impl Future<Output = Result<Self::Reply, Failure>> + Send;

    /// The endpoint and the path.
    fn target(&self) -> (&str, &str);

    /// The memory that the request takes.
    fn own_size(&self) -> usize;

    fn size(reply: &Self::Reply) -> usize;

    /// The memory that a reply takes beside its `size`.
    fn overhead(reply: &Self::Reply) -> usize;

    fn is_refusal(reply: &Self::Reply) -> bool;

    fn path_id(&self) -> PathId {
        let (endpoint, path) = self.target();
        PathId::new(endpoint, path)
    }
}

fn pairs_size(pairs: &Pairs) -> usize {
    let texts: usize = pairs.iter().map(|(name, value)| name.len() + value.len()).sum();
    texts + size_of_val(pairs.as_slice())
}

impl Request for HttpRequest {
    type Reply = HttpResponse;

    async fn send(self, egress: &Egress) -> Result<Self::Reply, Failure> {
        egress.transport.http(self, &egress.access).await
    }

    fn target(&self) -> (&str, &str) {
        (&self.endpoint, &self.path)
    }

    fn own_size(&self) -> usize {
        let texts = self.endpoint.len() + self.method.len() + self.path.len();
        texts + pairs_size(&self.query) + pairs_size(&self.headers) + self.body.len()
    }

    fn size(reply: &Self::Reply) -> usize {
        reply.body.len()
    }

    fn overhead(reply: &Self::Reply) -> usize {
        reply.reason.len() + pairs_size(&reply.headers)
    }

    fn is_refusal(reply: &Self::Reply) -> bool {
        reply.status == StatusCode::UNAUTHORIZED || reply.status == StatusCode::FORBIDDEN
    }
}

impl Request for GrpcRequest {
    type Reply = GrpcResponse;

    async fn send(self, egress: &Egress) -> Result<Self::Reply, Failure> {
        egress.transport.grpc(self).await
    }

    fn target(&self) -> (&str, &str) {
        (&self.endpoint, &self.method)
    }

    fn own_size(&self) -> usize {
        self.endpoint.len() + self.method.len() + pairs_size(&self.metadata) + self.message.len()
    }

    fn size(reply: &Self::Reply) -> usize {
        reply.messages.iter().map(Vec::len).sum()
    }

    fn overhead(reply: &Self::Reply) -> usize {
        reply.detail.len() + size_of_val(reply.messages.as_slice())
    }

    fn is_refusal(reply: &Self::Reply) -> bool {
        [Code::Unauthenticated as u32, Code::PermissionDenied as u32].contains(&reply.code)
    }
}

impl Call {
    pub async fn exchange_one<R: Request>(
        &mut self,
        request: R,
    ) -> Result<Result<R::Reply, Failure>> {
        self.exchange(vec![request]).await?.pop().ok_or_else(|| format_err!("a reply was lost"))
    }

    pub async fn exchange<R: Request>(
        &mut self,
        requests: Vec<R>,
    ) -> Result<Vec<Result<R::Reply, Failure>>> {
        self.last_replies.clear();
        let version = &*self.version;
        self.requests += requests.len();
        if self.requests > version.limits.requests as usize {
            return Err(Exceeded::Requests.into());
        }
        let fail_all =
            |failure: Failure| Ok(requests.iter().map(|_| Err(failure.clone())).collect());
        let Some(egress) = &self.egress else {
            return fail_all(Failure::permanent("this function cannot reach an endpoint"));
        };
        let _requests = match version.buffers.hold(requests.iter().map(R::own_size).sum()) {
            Ok(held) => held,
            Err(full) => return fail_all(full.failure(&version.name)),
        };
        self.pages.count(requests.iter().map(R::path_id));

        let mut pending = Vec::new();
        for (position, request) in requests.into_iter().enumerate() {
            pending.push(async move { (position, send(version, egress, request).await) });
        }
        let mut arriving = stream::iter(pending).buffer_unordered(PARALLEL_REQUEST_LIMIT);
        let (mut replies, mut received) = (Vec::new(), 0);
        while let Some((position, reply)) = arriving.next().await {
            let reply = reply.map(|(reply, held)| {
                received += R::size(&reply) + R::overhead(&reply);
                self.last_replies.push(held);
                reply
            });
            // They could never be handed over, so stop collecting them.
            if received > version.limits.memory {
                return Err(Exceeded::Memory.into());
            }
            replies.push((position, reply));
        }
        replies.sort_unstable_by_key(|(position, _)| *position);
        Ok(replies.into_iter().map(|(_, reply)| reply).collect())
    }
}

async fn send<R: Request>(
    version: &Version,
    egress: &Egress,
    request: R,
) -> Result<(R::Reply, Held), Failure> {
    if let Some(wait) = version.paused_lists.remaining(request.path_id()) {
        let (endpoint, path) = request.target();
        let message = format!(
            "endpoint {endpoint}: {path} is paused, since a call read page after page of it until \
             it met a limit"
        );
        return Err(Failure::new(FailureKind::Throttled, printable(&message)).after(wait));
    }
    let reply = request.send(egress).await;
    egress.record.note::<R>(&reply);
    let reply = reply?;
    if R::size(&reply) > version.limits.reply_size {
        let (limit, advice) = (size_text(version.limits.reply_size), version.advice("replySize"));
        return Err(Failure::permanent(format!("a reply is over {limit}: {advice}")));
    }
    let held = version.buffers.hold(R::size(&reply) + R::overhead(&reply));
    Ok((reply, held.map_err(|full| full.failure(&version.name))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_without_content_still_count_as_memory() {
        let messages = vec![Vec::new(); 1000];
        let reply = GrpcResponse { code: 0, detail: String::new(), messages };
        assert_eq!(GrpcRequest::overhead(&reply), 1000 * size_of::<Vec<u8>>());

        let headers = vec![("a".to_owned(), "b".repeat(1000))];
        let reply = HttpResponse { status: 204, reason: String::new(), headers, body: vec![] };
        assert!(HttpRequest::overhead(&reply) > 1000);
    }
}
