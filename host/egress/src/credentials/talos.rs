//! A talosconfig: endpoints, an authority and a client certificate.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use url::Url;
use wasm_ccm_base::tls;
use wasm_ccm_contract::Failure;

use super::{Link, Material};
use crate::Connector;
use crate::dial::Dialer;
use crate::tls::{Tls, Trust};
use crate::urls::GrantedUrls;

const APID_PORT: u16 = 50000;

#[derive(Deserialize)]
struct Talosconfig {
    context: String,
    contexts: BTreeMap<String, Context>,
}

#[derive(Deserialize)]
struct Context {
    endpoints: Option<Vec<String>>,
    ca: Option<String>,
    crt: Option<String>,
    key: Option<String>,
    cluster: Option<String>,
}

/// The plugin's `urls` win over the file's endpoints.
pub fn link(
    connector: &Connector,
    material: &Material,
    urls: &[Url],
    granted: &GrantedUrls,
) -> Result<Link, Failure> {
    let unusable = |why: String| material.unusable("config", &why);
    let context = parse(material.text("config")?).map_err(unusable)?;
    let (tls, valid_until) = context.tls().map_err(unusable)?;
    let urls = match urls {
        [] => context.urls(granted).map_err(unusable)?,
        given => given.to_vec(),
    };
    let cluster = context.cluster.filter(|name| !name.is_empty());
    let facts = cluster.map(|name| ("cluster".to_owned(), name)).into_iter().collect();
    Ok(Link { dialer: Dialer::new(connector, tls), urls, facts, valid_until: Some(valid_until) })
}

/// The parser's own message is dropped: it can quote a key.
fn parse(text: &str) -> Result<Context, String> {
    let mut config: Talosconfig = serde_saphyr::from_str(text).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        format!("it is not a talosconfig with `context` and `contexts` (line {line})")
    })?;
    let context = config.contexts.remove(&config.context);
    context.ok_or_else(|| "`context` names none of its `contexts`".into())
}

impl Context {
    fn tls(&self) -> Result<(Tls, jiff::Timestamp), String> {
        let trust = match self.ca.as_deref() {
            None | Some("") => Trust::Public,
            ca => field("ca", ca, Trust::from_pem)?,
        };
        let chain = field("crt", self.crt.as_deref(), tls::certificates)?;
        let end = chain.first().and_then(|der| x509_parser::parse_x509_certificate(der).ok());
        let end = end.ok_or("crt: it is malformed")?.1.validity().not_after.timestamp();
        let end = jiff::Timestamp::from_second(end).unwrap_or(jiff::Timestamp::MAX);
        let identity =
            field("key", self.key.as_deref(), |pem| tls::identity(chain, tls::private_key(pem)?))?;
        Ok((Tls { trust, identity: Some(identity) }, end))
    }

    /// Those of its endpoints that are granted; an error only if none is.
    fn urls(&self, granted: &GrantedUrls) -> Result<Vec<Url>, String> {
        let endpoints = self.endpoints.iter().flatten();
        let checked: Vec<_> = endpoints.map(|name| granted.admit(&endpoint_url(name))).collect();
        let urls: Vec<Url> = checked.iter().flatten().cloned().collect();
        match checked.first() {
            None => Err("it has no endpoints: add some, or set TALOS_ENDPOINTS".into()),
            Some(Err(error)) if urls.is_empty() => Err(format!("endpoints: {error}")),
            Some(_) => Ok(urls),
        }
    }
}

/// Reads a field that holds PEM in base64.
fn field<T>(
    name: &str,
    value: Option<&str>,
    read: impl FnOnce(&str) -> Result<T, &'static str>,
) -> Result<T, String> {
    let packed: String = value.unwrap_or_default().split_whitespace().collect();
    let pem = match BASE64_STANDARD.decode(&packed) {
        _ if packed.is_empty() => Err("it is missing"),
        Ok(bytes) => wasm_ccm_base::text::decode(&bytes),
        Err(_) => Err("it is not base64"),
    };
    pem.and_then(|pem| read(&pem)).map_err(|why| format!("{name}: {why}"))
}

/// From a host, `HOST:PORT` or a URL. As for talosctl, `https://` without a port means 443.
fn endpoint_url(endpoint: &str) -> String {
    let endpoint = endpoint.trim();
    let (scheme, rest) = endpoint.split_once("://").unwrap_or(("", endpoint));
    let endpoint = rest.split('/').next().unwrap_or_default();
    if scheme == "https" {
        format!("https://{endpoint}")
    } else if endpoint.parse::<Ipv6Addr>().is_ok() {
        format!("https://[{endpoint}]:{APID_PORT}")
    } else if endpoint.ends_with(']') || !endpoint.contains(':') {
        format!("https://{endpoint}:{APID_PORT}")
    } else {
        format!("https://{endpoint}")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use wasm_ccm_testing::seeded;

    use super::*;

    #[test]
    fn endpoints_come_in_the_forms_that_talosctl_takes() {
        for (endpoint, url) in [
            ("talos.default", "https://talos.default:50000"),
            ("10.0.0.1:443", "https://10.0.0.1:443"),
            ("fd00::1", "https://[fd00::1]:50000"),
            ("[fd00::1]", "https://[fd00::1]:50000"),
            ("[fd00::1]:7", "https://[fd00::1]:7"),
            ("https://omni.test/", "https://omni.test"),
            ("grpc://cp.test", "https://cp.test:50000"),
        ] {
            assert_eq!(endpoint_url(endpoint), url);
        }
    }

    #[test]
    fn a_broken_file_is_not_quoted() {
        for text in ["hunter2", "context: a\ncontexts: hunter2", "context: hunter2\ncontexts: {}"] {
            assert!(!parse(text).err().unwrap().contains("hunter2"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_address_keeps_its_host_and_port(address: std::net::IpAddr, port in 1000_u16..) {
            let with_port = std::net::SocketAddr::new(address, port).to_string();
            for (endpoint, port) in [(address.to_string(), APID_PORT), (with_port, port)] {
                let url: Url = endpoint_url(&endpoint).parse().unwrap();
                let host = crate::urls::host_address(&url);
                prop_assert_eq!((host, url.port()), (Some(address.to_canonical()), Some(port)));
            }
        }
    }
}
