//! The API client: deadlines, patience with a busy server, metrics, and the write fence.

mod connection;
mod pacing;
mod reloading;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use kube::client::Body;
use tokio::time::Instant;
use tower::BoxError;
use wasm_ccm_base::fence::{Fence, Fenced};
use wasm_ccm_base::metrics::{CounterVec, HistogramVec, counter, histogram};
use wasm_ccm_base::settings::{ApiSettings, RateLimit};

use self::pacing::{Lane, Pacing};
use self::reloading::Reloading;

/// For a whole reply, retries included; for a watch, until it starts.
const DEADLINE: Duration = Duration::from_secs(30);

static REQUESTS: CounterVec = counter(
    "rest_client_requests_total",
    "Requests to the API server.",
    &["code", "host", "method"],
);
static DURATION: HistogramVec = histogram(
    "rest_client_request_duration_seconds",
    "Time until the API server answered.",
    &["host", "verb"],
);

/// Fails only on a wrong kubeconfig: nothing is sent yet. Needs a Tokio runtime.
pub fn connect(settings: &ApiSettings) -> anyhow::Result<kube::Client> {
    let (rate_limit, mut settings) = (settings.rate_limit, settings.clone());
    from_source(move || crate::kubeconfig::load(&mut settings), rate_limit)
}

fn from_source(
    mut source: impl FnMut() -> anyhow::Result<kube::Config> + Send + 'static,
    rate_limit: Option<RateLimit>,
) -> anyhow::Result<kube::Client> {
    let config = source()?;
    let namespace = config.default_namespace.clone();
    let authority = config.cluster_url.authority().map_or("", |authority| authority.as_str());
    let api = Arc::new(Api {
        host: authority.rsplit('@').next().unwrap_or_default().to_owned(),
        pacing: Pacing::new(rate_limit),
        connection: Reloading::new(config, Box::new(source))?,
    });
    let service = tower::service_fn(move |request| Arc::clone(&api).send(request));
    Ok(kube::Client::new(service, namespace))
}

/// A client that refuses and cancels everything but GET once `fence` has closed.
pub fn fenced(client: &kube::Client, fence: Fence) -> kube::Client {
    let inner = client.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let (client, fence) = (inner.clone(), fence.clone());
        async move {
            let reply = match *request.method() {
                Method::GET => client.send(request).await,
                _ => fence.guard(client.send(request)).await?,
            };
            reply.map_err(BoxError::from)
        }
    });
    kube::Client::new(service, client.default_namespace())
}

/// A client that gives up on a request sooner than the usual one.
pub fn with_deadline(client: &kube::Client, limit: Duration) -> kube::Client {
    let inner = client.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let client = inner.clone();
        async move {
            let reply = tokio::time::timeout(limit, client.send(request)).await;
            let late = |_| format!("no answer from the API server within {limit:?}");
            reply.map_err(late)?.map_err(BoxError::from)
        }
    });
    kube::Client::new(service, client.default_namespace())
}

/// Whether the fence stopped this request. One that it cancelled may still have been stored.
pub(crate) fn is_fenced(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Service(cause) if cause.is::<Fenced>())
}

/// The HTTP status, if the API server answered.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// One line for an operator, in place of the library's debug dump.
pub fn describe(error: &kube::Error) -> String {
    wasm_ccm_base::text::printable(&match error {
        kube::Error::Api(status) => {
            format!("the API server answered {}: {}", status.code, status.message)
        }
        kube::Error::Service(cause) => cause.to_string(),
        other => other.to_string(),
    })
}

type ApiResponse = Response<Either<Full<Bytes>, Incoming>>;

struct Api {
    host: String,
    pacing: Pacing,
    connection: Reloading,
}

impl Api {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<ApiResponse, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let _turn = self.pacing.turn(Lane::of(&head.uri), &head.method).await;
        let deadline = Instant::now() + DEADLINE;
        loop {
            let started = Instant::now();
            let reply = tokio::time::timeout_at(deadline, self.attempt(&head, body.clone()))
                .await
                .unwrap_or_else(|_| Err(format!("no answer within {DEADLINE:?}").into()));
            self.record(&head, reply.as_ref().ok().map(Response::status), started.elapsed());
            let reply = reply.map_err(|error| {
                format!("cannot reach the API server at {}: {}", self.host, root_cause(&*error))
            })?;
            let Some(delay) = retry_delay(&reply) else { return Ok(reply) };
            // Also without time for another try, or the caller would send its next request at once.
            tokio::time::sleep_until(deadline.min(Instant::now() + delay)).await;
            // Only a 429 says that the request was not carried out, and so lets a write be repeated.
            let is_repeatable =
                head.method == Method::GET || reply.status() == StatusCode::TOO_MANY_REQUESTS;
            if !is_repeatable || Instant::now() + delay >= deadline {
                return Ok(reply);
            }
        }
    }

    async fn attempt(&self, head: &Parts, body: Bytes) -> Result<ApiResponse, BoxError> {
        let reply = self.connection.send(Request::from_parts(head.clone(), body.into())).await?;
        let is_watch = head.uri.query().is_some_and(|q| q.split('&').any(|p| p == "watch=true"));
        if is_watch && reply.status().is_success() {
            return Ok(reply.map(Either::Right));
        }
        let (head, body) = reply.into_parts();
        Ok(Response::from_parts(head, Either::Left(body.collect().await?.to_bytes().into())))
    }

    fn record(&self, head: &Parts, status: Option<StatusCode>, took: Duration) {
        let method = head.method.as_str();
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        REQUESTS.with(&[code, &self.host, method]).inc();
        DURATION.with(&[&self.host, method]).observe(took.as_secs_f64());
        tracing::trace!(method, path = head.uri.path(), code, ?took, "API request");
    }
}

/// How long to leave a server alone that says it is busy.
fn retry_delay(reply: &ApiResponse) -> Option<Duration> {
    let (status, asked) = (reply.status(), reply.headers().get(header::RETRY_AFTER));
    let is_busy =
        status == StatusCode::TOO_MANY_REQUESTS || (status.is_server_error() && asked.is_some());
    is_busy.then(|| {
        let seconds = asked.and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
        Duration::from_secs(seconds.unwrap_or(1).max(1).into()).mul_f64(1.0 + fastrand::f64() / 4.0)
    })
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests;
