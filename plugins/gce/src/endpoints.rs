//! The services that the plugin asks the host for.

use std::time::Duration;

use wasm_ccm_sdk::http::Request;
use wasm_ccm_sdk::{Credential, Endpoint, Failure, cache, settings};

use crate::config::Config;
use crate::names;

pub const COMPUTE: &str = "compute";
pub const METADATA_HOST: &str = "GCE_METADATA_HOST";

const DEFAULT_API: &str = "https://compute.googleapis.com/compute/v1/";
/// By address, since DNS may not work yet.
const DEFAULT_METADATA_HOST: &str = "169.254.169.254";
/// Off GCE nothing answers at that address.
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

/// A setting that the metadata server knows. Each is an endpoint of its own, so that a grant need
/// not open the rest of the server, which holds secrets.
#[derive(Clone, Copy)]
pub struct Metadata {
    /// The key of `gce.conf` that it stands in for, and the endpoint's name.
    key: &'static str,
    path: &'static str,
    configured: fn(&Config) -> &Option<String>,
}

impl Metadata {
    pub const PROJECT: Self =
        Self { key: "project-id", path: "project/project-id", configured: |c| &c.project };
    pub const ZONE: Self =
        Self { key: "local-zone", path: "instance/zone", configured: |c| &c.local_zone };
    pub const NETWORK: Self = Self {
        key: "network-name",
        path: "instance/network-interfaces/0/network",
        configured: |c| &c.network,
    };

    /// The value from the config, else from the server.
    pub fn value(self, config: &Config) -> Result<String, Failure> {
        if let Some(value) = (self.configured)(config) {
            return Ok(value.clone());
        }
        cache::shared(self.key, Duration::from_secs(3600), || self.fetch()).map_err(|failure| {
            failure.context(format!("gce.conf has no {}, and the metadata server failed", self.key))
        })
    }

    fn fetch(self) -> Result<String, Failure> {
        let request = Request::get(self.key, "").header("metadata-flavor", "Google");
        let text = request.timeout(METADATA_TIMEOUT).send()?.ok()?.text();
        let name = names::last(text.trim());
        if !names::is_project(name) {
            return Err(Failure::retryable(format!("{} is not a name", self.path)));
        }
        Ok(name.to_owned())
    }
}

pub fn wanted(config: &Config) -> Result<Vec<Endpoint>, String> {
    let api = config.api_endpoint.as_deref().unwrap_or(DEFAULT_API).trim_end_matches('/');
    // Old files end the URL with the segment that every request begins with.
    let api = format!("{}/", api.trim_end_matches("/projects"));
    let mut endpoints = vec![Endpoint::new(COMPUTE, [api]).credential(credential(config))];

    let host = settings::env(METADATA_HOST).unwrap_or_else(|| DEFAULT_METADATA_HOST.into());
    if host.contains(['/', '@', '?', '#']) {
        return Err(format!("{METADATA_HOST} must be HOST or HOST:PORT, not a URL"));
    }
    for setting in [Metadata::PROJECT, Metadata::ZONE, Metadata::NETWORK] {
        if (setting.configured)(config).is_none() {
            let url = format!("http://{host}/computeMetadata/v1/{}", setting.path);
            endpoints.push(Endpoint::new(setting.key, [url]));
        }
    }
    Ok(endpoints)
}

fn credential(config: &Config) -> Credential {
    const OWN_IDENTITY: &str = "metadata:google";
    const DEFAULT_CREDENTIALS: [&str; 3] = [
        "env-file:GOOGLE_APPLICATION_CREDENTIALS",
        "file:~/.config/gcloud/application_default_credentials.json",
        OWN_IDENTITY,
    ];
    let google = Credential::new("google");
    match config.token_url.as_deref() {
        None => google.secret("key", [OWN_IDENTITY]),
        Some("nil") => google.secret("key", DEFAULT_CREDENTIALS),
        Some(url) => {
            let exchange = google.secret("key", [OWN_IDENTITY]).option("token-url", url);
            match &config.token_body {
                Some(body) => exchange.secret("token-body", [format!("value:{body}")]),
                None => exchange,
            }
        }
    }
}
