//! Where the Talos API is, and where the host finds the talosconfig.

use std::net::{Ipv6Addr, SocketAddr};

use wasm_ccm_sdk::{Credential, Endpoint, settings};

pub const NAME: &str = "talos";
pub const PORT: u16 = 50000;
pub const ENDPOINTS_VARIABLE: &str = "TALOS_ENDPOINTS";

/// In the order of Talos's own client.
const TALOSCONFIG_SOURCES: [&str; 3] =
    ["env-file:TALOSCONFIG", "file:~/.talos/config", "file:/var/run/secrets/talos.dev/config"];

pub fn wanted() -> Result<Endpoint, String> {
    let listed = settings::env(ENDPOINTS_VARIABLE).unwrap_or_default();
    // Without URLs the host uses the talosconfig's endpoints.
    Ok(Endpoint::new(NAME, urls(&listed)?)
        .credential(Credential::new("talos").secret("config", TALOSCONFIG_SOURCES))
        // Cluster DNS may itself be waiting for a node.
        .option("service", "default/talos"))
}

fn urls(listed: &str) -> Result<Vec<String>, String> {
    let entries = listed.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let refusal = |entry: &str| {
        format!(
            "{ENDPOINTS_VARIABLE}: {entry:?} is not an endpoint: write HOST, HOST:PORT or \
             [IPv6]:PORT, with commas between several"
        )
    };
    entries.map(|entry| url(entry).ok_or_else(|| refusal(entry))).collect()
}

fn url(entry: &str) -> Option<String> {
    let authority = entry.strip_prefix("https://").map_or(entry, |rest| rest.trim_end_matches('/'));
    let unbracketed = authority.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if let Ok(ip) = unbracketed.unwrap_or(authority).parse::<Ipv6Addr>() {
        return Some(format!("https://[{ip}]:{PORT}"));
    }
    if let Ok(address) = authority.parse::<SocketAddr>() {
        return Some(format!("https://{address}"));
    }
    let (host, port) = match authority.split_once(':') {
        Some((host, port)) => (host, port.parse().ok()?),
        None => (authority, PORT),
    };
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_'));
    (is_name && !host.is_empty()).then(|| format!("https://{host}:{port}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_endpoint_becomes_a_url() {
        assert_eq!(
            urls("10.0.0.1, cp.example:443,fd00::1,[fd00::2],[fd00::3]:1,https://cp/,").unwrap(),
            [
                "https://10.0.0.1:50000",
                "https://cp.example:443",
                "https://[fd00::1]:50000",
                "https://[fd00::2]:50000",
                "https://[fd00::3]:1",
                "https://cp:50000",
            ]
        );
    }

    #[test]
    fn a_bad_endpoint_is_named() {
        for entry in ["a b", "cp:port", "cp:70000", "http://cp", "me@cp", "cp/path", ":1"] {
            let error = urls(&format!("10.0.0.1,{entry}")).unwrap_err();
            assert!(error.starts_with(&format!("TALOS_ENDPOINTS: {entry:?}")), "{error}");
        }
    }

    #[test]
    fn whatever_is_accepted_reads_back_unchanged() {
        const PIECES: [&str; 12] =
            ["https://", "[", "]", ":", "::", "fd00", "1", "10.0.0.1", "cp", "/", "@", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..5000 {
            let entry: String =
                (0..random.usize(1..6)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
            if let Some(first) = url(&entry) {
                accepted += 1;
                assert_eq!(url(&first).as_ref(), Some(&first), "{entry:?}");
                assert!(!first["https://".len()..].contains(['/', '@']), "{entry:?}");
            }
        }
        assert!(accepted > 100);
    }
}
