//! The only way out of the sandbox: named endpoints, with credentials that the host holds.

pub(crate) mod buffers;
mod calls;
mod credential;
pub(crate) mod dial;
mod endpoint;
mod grpc;
mod keeper;
mod proxy;
pub(crate) mod redact;
mod service;
mod source;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
pub(crate) mod throttle;
mod tls;
mod transport;
pub mod urls;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;

use crate::config::grant::{Denial, Grant};
use crate::sandbox::contract::Endpoint;
use buffers::Buffers;
use throttle::Throttle;
pub use transport::{Access, Transport};

const MOST_ENDPOINTS: usize = 64;

/// For reading a Secret or EndpointSlices on the way to a request.
const API_DEADLINE: Duration = Duration::from_secs(5);

/// Why a plugin cannot have the endpoints that it asked for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("{0}")]
    Invalid(String),
}

/// What every endpoint draws on: the cluster and the host's environment.
#[derive(Clone)]
pub struct Connector {
    client: Option<kube::Client>,
    namespace: Arc<str>,
    variables: Arc<BTreeMap<String, String>>,
    registries: Arc<Mutex<BTreeMap<String, Arc<Throttle>>>>,
}

impl Connector {
    /// Without a client, Secrets cannot be read and Services are found through DNS.
    pub fn new(client: Option<kube::Client>, namespace: String) -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let variables = Arc::new(variables.collect());
        Self { client, namespace: namespace.into(), variables, registries: Arc::default() }
    }

    /// Checks the endpoints against the grant. Nothing is read or dialled before the first request,
    /// so a credential that is missing now works as soon as it is there.
    pub fn open(
        &self,
        plugin: &str,
        endpoints: &[Endpoint],
        grant: &Grant,
    ) -> Result<Arc<dyn Transport>, OpenError> {
        if endpoints.len() > MOST_ENDPOINTS {
            let count = endpoints.len();
            return Err(OpenError::Invalid(format!(
                "it asks for {count} endpoints, and the limit is {MOST_ENDPOINTS}"
            )));
        }
        let (mut opened, arriving) = (BTreeMap::new(), Buffers::new(grant.limits.memory));
        for wish in endpoints {
            let invalid = |problem: &str| {
                let message = format!("endpoint {:?}: {problem}", wish.name);
                OpenError::Invalid(crate::text::printable(&message))
            };
            let endpoint = match endpoint::Endpoint::open(self, plugin, wish, grant, &arriving) {
                Err(OpenError::Invalid(problem)) => return Err(invalid(&problem)),
                other => other?,
            };
            if opened.insert(wish.name.clone(), endpoint).is_some() {
                return Err(invalid("two endpoints have this name"));
            }
        }
        Ok(Arc::new(calls::Endpoints(opened)))
    }

    /// One key of a Secret in the host's namespace; `None` if either is missing.
    pub async fn secret(&self, name: &str, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let read = async {
            let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
            anyhow::ensure!(
                name.starts_with(char::is_alphanumeric) && name.chars().all(fits),
                "that is not a Secret's name"
            );
            let client = self.client.clone().context("there is no cluster to read it from")?;
            let secrets = kube::Api::<Secret>::namespaced(client, &self.namespace);
            match tokio::time::timeout(API_DEADLINE, secrets.get_opt(name)).await {
                Ok(Ok(secret)) => Ok(secret.and_then(|secret| Some(secret.data?.remove(key)?.0))),
                // The decoder's message may quote the Secret.
                Ok(Err(kube::Error::SerdeError(_))) => anyhow::bail!("the reply is not a Secret"),
                Ok(Err(error)) => anyhow::bail!(crate::cluster::client::describe(&error)),
                Err(_) => anyhow::bail!("the API server did not answer in {API_DEADLINE:?}"),
            }
        };
        read.await.with_context(|| format!("cannot read the Secret {}/{name}", self.namespace))
    }

    /// A registry's wish for fewer requests holds for every plugin and every later pull.
    pub(crate) fn registry_throttle(&self, registry: &str) -> Arc<Throttle> {
        self.registries.lock().entry(registry.to_owned()).or_default().clone()
    }

    /// An empty variable counts as unset, as it does in Go programs.
    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}
