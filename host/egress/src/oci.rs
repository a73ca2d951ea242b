//! Plugin code in OCI registries.
//!
//! The client is our own because the host pulls with its own proxy rules and roots, and must bound
//! every reply. The end-to-end tests check it against a real registry and another client.

mod layout;
mod login;
mod reference;
mod session;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use wasm_ccm_base::text;
use wasm_ccm_config::grant::{Denial, Grant};
use wasm_ccm_contract::LoadError;

use crate::Connector;
use layout::{Descriptor, Manifest};
pub use login::Login;
pub use reference::{Destination, Reference, Repository};
pub use session::Refused;
use session::Session;

/// Fetches a component, and checks it against the reference's digest.
pub async fn pull(
    plugin: &str,
    reference: &Reference,
    grant: &Grant,
    connector: &Connector,
) -> Result<Vec<u8>, LoadError> {
    let repository = reference.repository();
    let entries: Vec<_> = grant.registries.iter().filter(|it| repository.is_under(it)).collect();
    if entries.is_empty() {
        return Err(LoadError::Denied(Denial {
            plugin: plugin.into(),
            action: format!("pulling from {repository}"),
            field: "registries",
            entry: repository.to_string(),
        }));
    }
    let plain_http = entries.iter().any(|entry| entry.starts_with("http://"));
    let explain = |why: String| text::printable(&format!("cannot pull {reference}: {why}"));
    let unavailable = |error: anyhow::Error| {
        let fix = match (error.is::<Refused>(), &grant.pull_secret) {
            (false, _) => String::new(),
            (true, None) => format!("; if it is private, set grants.{plugin}.pullSecret"),
            (true, Some(name)) => format!("; check the Secret {name}"),
        };
        LoadError::Unavailable(explain(format!("{error:#}{fix}")))
    };

    let login = match &grant.pull_secret {
        Some(name) => Login::from_secret(connector, name, repository).await.map_err(unavailable)?,
        None => None,
    };
    let mut session = Session::new(connector, repository, login, plain_http, "pull");
    let manifest = session.manifest(reference.digest()).await.map_err(unavailable)?;
    let layer = Manifest::component(&manifest).map_err(|why| LoadError::Invalid(explain(why)))?;
    session.blob(&layer).await.map_err(unavailable)
}

/// Uploads a plain component. The same component always gets the same reference.
pub async fn push(
    component: Bytes,
    destination: &Destination,
    login: Option<Login>,
    plain_http: bool,
    connector: &Connector,
) -> anyhow::Result<Reference> {
    let layer = Descriptor::of(layout::LAYER, &component);
    let config = Bytes::from(layout::config(&component, &layer)?);
    let manifest = Manifest::new(Descriptor::of(layout::CONFIG, &config), layer);

    let repository = destination.repository();
    let mut session = Session::new(connector, repository, login, plain_http, "pull,push");
    session.upload(component).await?;
    session.upload(config).await?;
    let manifest = Bytes::from(serde_json::to_vec(&manifest)?);
    session.tag(destination.tag(), manifest.clone()).await?;
    Ok(repository.at(&manifest))
}

fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes)))
}

fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|hex| {
        hex.len() == 64 && hex.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
    })
}
