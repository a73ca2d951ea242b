//! Finds a Service's addresses from its EndpointSlices, since cluster DNS may be waiting for us.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{Api, ListParams};
use tokio::time::Instant;
use url::Url;

use crate::connector::API_DEADLINE;

const MAX_AGE: Duration = Duration::from_secs(30);
/// While requests fail, the addresses may have moved.
const MAX_AGE_IN_DOUBT: Duration = Duration::from_secs(2);
const MOST_ADDRESSES: usize = 16;

pub struct Service {
    client: Option<kube::Client>,
    namespace: String,
    name: String,
    known: tokio::sync::Mutex<Known>,
}

#[derive(Default)]
struct Known {
    slices: Vec<EndpointSlice>,
    asked_at: Option<Instant>,
    reported: bool,
}

impl Service {
    pub fn new(client: Option<kube::Client>, option: &str) -> Result<Self, String> {
        let is_label = |text: &str| {
            let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
            (1..=63).contains(&text.len()) && text.chars().all(fits)
        };
        let (namespace, name) = option
            .split_once('/')
            .filter(|(namespace, name)| is_label(namespace) && is_label(name))
            .ok_or_else(|| format!("write service as NAMESPACE/NAME, not {option:?}"))?;
        Ok(Self {
            client,
            namespace: namespace.into(),
            name: name.into(),
            known: Default::default(),
        })
    }

    /// Where DNS would have led for `url`. A Service stands in for no name but its own, or a plugin
    /// could send requests for a granted host to any pod.
    pub async fn addresses(&self, url: &Url, in_doubt: bool) -> Vec<SocketAddr> {
        let own = format!("{}.{}", self.name, self.namespace);
        let suffix = url.domain().and_then(|host| host.strip_prefix(&own));
        let (Some(client), Some("" | ".svc" | ".svc.cluster.local")) = (&self.client, suffix)
        else {
            return Vec::new();
        };
        let mut known = self.known.lock().await;
        let max_age = if in_doubt { MAX_AGE_IN_DOUBT } else { MAX_AGE };
        if known.asked_at.is_none_or(|at| at.elapsed() >= max_age) {
            known.asked_at = Some(Instant::now());
            match self.list(client).await {
                Ok(slices) => (known.slices, known.reported) = (slices, false),
                Err(error) if !known.reported => {
                    known.reported = true;
                    tracing::info!(
                        service = own,
                        %error,
                        "cannot list EndpointSlices; using the last known addresses, or else DNS"
                    );
                }
                Err(_) => {}
            }
            known.asked_at = Some(Instant::now());
        }
        let port = url.port_or_known_default();
        known.slices.iter().flat_map(|slice| ready(slice, port)).take(MOST_ADDRESSES).collect()
    }

    async fn list(&self, client: &kube::Client) -> anyhow::Result<Vec<EndpointSlice>> {
        let slices = Api::<EndpointSlice>::namespaced(client.clone(), &self.namespace);
        let query =
            ListParams::default().labels(&format!("kubernetes.io/service-name={}", self.name));
        Ok(tokio::time::timeout(API_DEADLINE, slices.list(&query)).await??.items)
    }
}

/// A slice with one port may give another number than its Service does.
fn ready(slice: &EndpointSlice, wanted: Option<u16>) -> Vec<SocketAddr> {
    let port = match slice.ports.as_deref() {
        Some([only]) => only.port.and_then(|port| u16::try_from(port).ok()).or(wanted),
        _ => wanted,
    };
    slice
        .endpoints
        .iter()
        .filter(|endpoint| endpoint.conditions.as_ref().and_then(|it| it.ready) != Some(false))
        .flat_map(|endpoint| &endpoint.addresses)
        .filter_map(|address| Some(SocketAddr::new(address.parse::<IpAddr>().ok()?, port?)))
        .collect()
}
