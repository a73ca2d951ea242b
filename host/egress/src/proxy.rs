//! `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, read as Go reads them.
//!
//! reqwest's own rules differ in ports, leading dots, `ALL_PROXY` and loopback.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use url::Url;

use crate::Connector;
use crate::urls::{host_address, is_loopback};

/// The proxy through which `url` is reached, if any.
pub fn proxy_for(connector: &Connector, url: &Url) -> Result<Option<Url>, String> {
    let variable =
        |name: &str| connector.variable(name).or_else(|| connector.variable(&name.to_lowercase()));
    let name = if url.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some(proxy) = variable(name) else { return Ok(None) };
    let mut exceptions = variable("NO_PROXY").unwrap_or_default().split(',');
    if is_loopback(url) || is_metadata(connector, url) || exceptions.any(|rule| excepts(rule, url))
    {
        return Ok(None);
    }
    let proxy = if proxy.contains("://") { proxy.to_owned() } else { format!("http://{proxy}") };
    // The value is not repeated: it may hold a password.
    match Url::parse(&proxy) {
        Ok(proxy) if matches!(proxy.scheme(), "http" | "https") => Ok(Some(proxy)),
        _ => Err(format!("{name} must be a URL like http://HOST:PORT or https://HOST:PORT")),
    }
}

/// A proxy would answer with its own machine's identity, or see ours.
fn is_metadata(connector: &Connector, url: &Url) -> bool {
    host_address(url).is_some_and(crate::metadata::is_metadata)
        || matches!(
            url.domain().map(|name| name.trim_end_matches('.')),
            Some("metadata" | "metadata.google.internal")
        )
        || connector.metadata_server().is_ok_and(|server| server.origin() == url.origin())
}

fn excepts(rule: &str, url: &Url) -> bool {
    let rule = rule.trim().to_lowercase();
    let (address, port) = (host_address(url), url.port_or_known_default());
    if rule == "*" {
        return true;
    }
    if let Ok(prefix) = rule.parse::<IpNet>() {
        return address.is_some_and(|address| prefix.contains(&address));
    }
    if let Ok(listed) = rule.parse::<IpAddr>() {
        return address == Some(listed);
    }
    if let Ok(listed) = rule.parse::<SocketAddr>() {
        return address == Some(listed.ip()) && port == Some(listed.port());
    }
    let (name, same_port) = match rule.rsplit_once(':') {
        Some((name, listed)) => (name, listed.parse().ok() == port),
        None => (rule.as_str(), true),
    };
    if !same_port || name.is_empty() {
        return false;
    }
    let Some(host) = url.domain() else { return false };
    match name.strip_prefix("*.").or_else(|| name.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => host == name || host.ends_with(&format!(".{name}")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use wasm_ccm_testing::seeded;

    use super::*;
    use crate::testing::connector;

    #[test]
    fn no_proxy_follows_go() {
        for (rule, url, direct) in [
            ("", "https://a.test", false),
            ("*", "https://a.test", true),
            (" A.test ", "https://a.test", true),
            ("a.test", "https://x.a.test", true),
            ("a.test", "https://xa.test", false),
            (".a.test", "https://a.test", false),
            ("*.a.test", "https://x.a.test", true),
            ("a.test:443", "https://a.test", true),
            ("a.test:8443", "https://a.test", false),
            ("10.0.0.0/8", "https://10.1.2.3:50000", true),
            ("fd00::1", "https://[fd00::1]", true),
            ("[fd00::1]:80", "https://[fd00::1]", false),
        ] {
            assert_eq!(excepts(rule, &url.parse().unwrap()), direct, "{rule} on {url}");
        }
    }

    #[test]
    fn loopback_and_metadata_never_go_through_a_proxy() {
        let connector = connector(&[
            ("HTTP_PROXY", ""),
            ("http_proxy", "proxy.test:3128"),
            ("ALL_PROXY", "http://all.test"),
            ("GCE_METADATA_HOST", "identity.test:81"),
        ]);
        let proxy = |url: &str| proxy_for(&connector, &url.parse().unwrap()).unwrap();
        assert_eq!(proxy("http://a.test").unwrap().as_str(), "http://proxy.test:3128/");
        for url in [
            "https://a.test",
            "http://localhost:1",
            "http://[::1]",
            "http://169.254.0.1",
            "http://identity.test:81",
        ] {
            assert_eq!(proxy(url), None, "{url}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_rule_excepts_only_hosts_that_it_names(rule in r"[b.:*/\[\]0-9 é]{2,10}") {
            prop_assume!(rule.trim() != "*");
            prop_assert!(!excepts(&rule, &"https://a.test".parse().unwrap()));
        }
    }
}
