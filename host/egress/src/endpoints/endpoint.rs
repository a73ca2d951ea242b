//! One open endpoint: sends a request to whichever of its addresses works.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;
use url::Url;
use wasm_ccm_base::metrics::{self, CounterVec, HistogramVec};
use wasm_ccm_base::text;
use wasm_ccm_config::grant::Grant;
use wasm_ccm_config::limits::Limits;
use wasm_ccm_contract::LoadError;
use wasm_ccm_contract::buffers::Buffers;
use wasm_ccm_contract::{Failure, FailureKind, Pairs};

use super::service::Service;
use crate::credentials::refresh::{Authentication, Refresher};
use crate::credentials::{Credential, option, unauthorized};
use crate::dial::{ExchangeError, Message, Protocol, Reply};
use crate::throttle::Throttle;
use crate::{Connector, urls};

const MOST_URLS: usize = 32;
const LONGEST_NAME: usize = 128;
/// An address that could not be reached ranks behind any that merely stalls within this time.
const SHUNNED: Duration = Duration::from_secs(300);

static REQUESTS: LazyLock<CounterVec> = LazyLock::new(|| {
    metrics::counter(
        "wasm_ccm_endpoint_requests_total",
        "Replies from an endpoint, by HTTP status or gRPC code",
        &["plugin", "endpoint", "code"],
    )
});
static ERRORS: LazyLock<CounterVec> = LazyLock::new(|| {
    metrics::counter(
        "wasm_ccm_endpoint_errors_total",
        "Requests to an endpoint that got no reply",
        &["plugin", "endpoint", "kind"],
    )
});
static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    metrics::histogram(
        "wasm_ccm_endpoint_request_duration_seconds",
        "Time from sending a request to the end of its reply",
        &["plugin", "endpoint"],
    )
});

/// A request whose method and headers have been checked.
pub struct CheckedRequest {
    pub protocol: Protocol,
    pub method: Method,
    pub path: String,
    pub query: Pairs,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub changes: bool,
    pub timeout_ms: Option<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Target {
    base: Url,
    address: Option<IpAddr>,
}

pub struct Endpoint {
    plugin: String,
    name: String,
    limits: Limits,
    /// The replies that are on their way, from all endpoints of the plugin.
    arriving: Buffers,
    pub refresher: Refresher,
    pub throttle: Throttle,
    service: Option<Service>,
    /// Targets without an entry are tried first, then the others from the earliest.
    avoided: Mutex<HashMap<Target, Instant>>,
    failing: AtomicBool,
}

impl Endpoint {
    pub fn open(
        connector: &Connector,
        plugin: &str,
        wanted: &wasm_ccm_contract::Endpoint,
        grant: &Grant,
        arriving: &Buffers,
    ) -> Result<Self, LoadError> {
        let name = &wanted.name;
        if !(1..=LONGEST_NAME).contains(&name.len()) || *name != text::printable(name) {
            return Err(LoadError::Invalid(format!(
                "a name must be 1 to {LONGEST_NAME} bytes of plain text"
            )));
        }
        if wanted.urls.len() > MOST_URLS {
            return Err(LoadError::Invalid(format!("it has more than {MOST_URLS} URLs")));
        }
        let service = option(&wanted.options, "service")
            .map(|service| Service::new(connector.client.clone(), service));
        Ok(Self {
            plugin: plugin.into(),
            name: name.clone(),
            limits: grant.limits.clone(),
            arriving: arriving.clone(),
            service: service.transpose().map_err(LoadError::Invalid)?,
            refresher: Refresher::new(connector, Credential::grant(plugin, wanted, grant)?),
            throttle: Throttle::default(),
            avoided: Mutex::default(),
            failing: AtomicBool::new(false),
        })
    }

    /// The reply is still to be redacted, by the proof that comes with it.
    pub async fn send(
        &self,
        call: &CheckedRequest,
    ) -> Result<(Reply, Arc<Authentication>), Failure> {
        let asked = call.timeout_ms.map(|millis| Duration::from_millis(millis.into()));
        let deadline = asked.unwrap_or(Duration::MAX).min(self.limits.deadline);
        let sending = async {
            self.throttle.admit().await.map_err(throttled)?;
            let mut authentication = self.refresher.authentication().await?;
            let mut outcome = self.fail_over(call, &authentication).await;
            // What was refused was not carried out, so even a change may be sent again.
            if is_refusal(&outcome)
                && let Some(fresh) = self.refresher.replace(&authentication).await
            {
                outcome = self.fail_over(call, &fresh).await;
                authentication = fresh;
            }
            Ok((outcome?, authentication))
        };
        let late = |_| Err(Failure::retryable(format!("no reply within {deadline:?}")));
        tokio::time::timeout(deadline, sending)
            .await
            .unwrap_or_else(late)
            .map_err(|it| self.failed(it))
    }

    /// Counts a failure, and names the endpoint in it.
    pub fn failed(&self, failure: Failure) -> Failure {
        let kind = match failure.kind {
            FailureKind::Retryable => "retryable",
            FailureKind::Throttled => "throttled",
            FailureKind::Unauthorized => "unauthorized",
            FailureKind::Permanent => "permanent",
        };
        ERRORS.with(&[&self.plugin, &self.name, kind]).inc();
        let message = text::printable(&format!("endpoint {}: {}", self.name, failure.message));
        Failure { message, ..failure }
    }

    async fn fail_over(
        &self,
        call: &CheckedRequest,
        authentication: &Authentication,
    ) -> Result<Reply, Failure> {
        let mut problems = Vec::new();
        let mut certificate_refused = false;
        for target in self.targets(authentication).await {
            let error = match self.attempt(call, authentication, &target).await? {
                Ok(reply) => return Ok(reply),
                Err(ExchangeError::BuffersFull(full)) => return Err(full.failure(&self.plugin)),
                Err(error) => error,
            };
            if matches!(error, ExchangeError::TooLarge(_)) {
                return Err(Failure::permanent(format!(
                    "{error}: raise grants.{}.limits.replySize in the host config",
                    self.plugin
                )));
            }
            // Under TLS 1.3 this arrives after connecting, and only as text from HTTP/2.
            let text = error.to_string();
            certificate_refused |= text.contains("received fatal alert")
                && ["Certificate", "UnknownCA", "DecryptError"].iter().any(|it| text.contains(it));
            let at = target.address.map(|address| format!(" at {address}")).unwrap_or_default();
            problems.push(format!("{}{at}: {text}", target.base.origin().ascii_serialization()));
            if call.changes && matches!(error, ExchangeError::Broken(_)) {
                break;
            }
        }
        let message = authentication.token.redactor.text(problems.join("; "), true);
        Err(if certificate_refused {
            unauthorized(format!("the client certificate was refused: {message}"))
        } else {
            Failure::retryable(message)
        })
    }

    async fn targets(&self, authentication: &Authentication) -> Vec<Target> {
        let mut targets = Vec::new();
        for base in &authentication.link.urls {
            let addresses = match &self.service {
                Some(service) => {
                    service.addresses(base, self.failing.load(Ordering::Relaxed)).await
                }
                None => Vec::new(),
            };
            if addresses.is_empty() {
                targets.push(Target { base: base.clone(), address: None });
            }
            targets.extend(addresses.into_iter().filter_map(|address| {
                let mut base = base.clone();
                base.set_port(Some(address.port())).ok()?;
                Some(Target { base, address: Some(address.ip()) })
            }));
        }
        let mut avoided = self.avoided.lock();
        avoided.retain(|target, _| targets.contains(target));
        targets.sort_by_key(|target| avoided.get(target).copied());
        targets
    }

    /// The outer error is the plugin's own, which no other target would cure.
    async fn attempt(
        &self,
        call: &CheckedRequest,
        authentication: &Authentication,
        target: &Target,
    ) -> Result<Result<Reply, ExchangeError>, Failure> {
        let mut headers = call.headers.clone();
        headers.extend(authentication.token.headers.clone());
        let message = Message {
            protocol: call.protocol,
            method: call.method.clone(),
            url: urls::join(&target.base, &call.path, &call.query).map_err(Failure::permanent)?,
            address: target.address,
            headers,
            body: call.body.clone(),
        };
        let started = Instant::now();
        let mut record = Attempt { endpoint: self, target, avoid_for: Some(Duration::ZERO) };
        let (dialer, limit) = (&authentication.link.dialer, self.limits.reply_size);
        let outcome = dialer.exchange_within(message, limit, &self.arriving).await;
        record.avoid_for = match &outcome {
            Ok(_) | Err(ExchangeError::TooLarge(_) | ExchangeError::BuffersFull(_)) => None,
            Err(ExchangeError::Broken(_)) => Some(Duration::ZERO),
            Err(ExchangeError::Unsent(_)) => Some(SHUNNED),
        };
        if let Ok(reply) = &outcome {
            self.throttle.observe(reply.status, &reply.headers);
            let code = match super::grpc::status(&reply.headers) {
                Some(status) if call.protocol == Protocol::Grpc => format!("{:?}", status.code()),
                _ => reply.status.as_str().to_owned(),
            };
            REQUESTS.with(&[&self.plugin, &self.name, &code]).inc();
            DURATION.with(&[&self.plugin, &self.name]).observe(started.elapsed().as_secs_f64());
        }
        Ok(outcome)
    }
}

/// Notes how an attempt went when it is dropped, so that one which was given up on counts too.
struct Attempt<'a> {
    endpoint: &'a Endpoint,
    target: &'a Target,
    avoid_for: Option<Duration>,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.endpoint.failing.store(self.avoid_for.is_some(), Ordering::Relaxed);
        let mut avoided = self.endpoint.avoided.lock();
        match self.avoid_for {
            Some(time) => avoided.insert(self.target.clone(), Instant::now() + time),
            None => avoided.remove(self.target),
        };
    }
}

fn is_refusal(outcome: &Result<Reply, Failure>) -> bool {
    outcome.as_ref().is_ok_and(|reply| {
        reply.status == StatusCode::UNAUTHORIZED
            || super::grpc::status(&reply.headers)
                .is_some_and(|status| status.code() == tonic::Code::Unauthenticated)
    })
}

fn throttled(wait: Duration) -> Failure {
    Failure::new(FailureKind::Throttled, "it asked for fewer requests, so they are paused")
        .after(wait + Duration::from_millis(1))
}
