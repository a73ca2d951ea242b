//! Which URLs a plugin may name, and how a request stays under one.

use std::net::IpAddr;

use url::{Host, Url};
use wasm_ccm_config::grant::{Denial, Grant};
use wasm_ccm_config::urls::{LONGEST_URL, UrlPattern, check_path, decode, parse_base};
use wasm_ccm_contract::LoadError;

/// The URLs that one plugin is granted.
#[derive(Clone)]
pub struct GrantedUrls {
    plugin: String,
    patterns: Vec<UrlPattern>,
}

impl GrantedUrls {
    pub fn new(plugin: &str, grant: &Grant) -> Result<Self, LoadError> {
        let patterns: Result<_, _> = grant.urls.iter().map(|url| UrlPattern::parse(url)).collect();
        let patterns = patterns.map_err(|problem| {
            LoadError::Invalid(format!("grants.{plugin}.urls in the host config: {problem}"))
        })?;
        Ok(Self { plugin: plugin.to_owned(), patterns })
    }

    pub fn admit(&self, text: &str) -> Result<Url, LoadError> {
        let url = parse_base(text).map_err(LoadError::Invalid)?;
        // The denial below would have the operator grant a wildcard.
        if url.as_str().contains('*') {
            return Err(LoadError::Invalid(format!("{url} has a *, which only a grant may have")));
        }
        if self.patterns.iter().any(|pattern| pattern.covers(&url)) {
            return Ok(url);
        }
        let entry = url.as_str().trim_end_matches('/').to_owned();
        let action = format!("the URL {entry}");
        Err(Denial { plugin: self.plugin.clone(), action, field: "urls", entry }.into())
    }
}

/// The URL of a request, which lies under `base` however the server decodes it.
pub fn join(base: &Url, path: &str, query: &[(String, String)]) -> Result<Url, String> {
    check_path(path).map_err(|problem| format!("the path {path:?} is refused: {problem}"))?;
    let mut url = base.clone();
    if !path.is_empty() {
        let rest = path.strip_prefix('/').unwrap_or(path);
        url.set_path(&format!("{}/{rest}", base.path().trim_end_matches('/')));
    }
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    if url.as_str().len() > LONGEST_URL {
        return Err("the request's URL is longer than 16 KiB".into());
    }
    if reveals_machine_identity(&url) {
        return Err(format!(
            "{} could reveal this machine's credentials: ask for a `google` credential instead",
            url.path()
        ));
    }
    Ok(url)
}

/// Goes by the path alone, since Google's metadata server answers under many names.
fn reveals_machine_identity(url: &Url) -> bool {
    let Some(path) = decode(url.path()).map(|path| path.to_lowercase()) else { return true };
    let is_metadata = path.contains("/computemetadata") || path.contains("/0.1/meta-data");
    let recursive = url.query_pairs().any(|(key, _)| key.eq_ignore_ascii_case("recursive"));
    is_metadata
        && (recursive
            || ["service-account", "workload-cert", "/credentials", "/kube-env"]
                .iter()
                .any(|part| path.contains(part)))
}

/// The URL's host, if it is an IP address.
pub fn host_address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.to_canonical()),
        Host::Domain(_) => None,
    }
}

pub fn is_loopback(url: &Url) -> bool {
    url.domain() == Some("localhost") || host_address(url).is_some_and(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use wasm_ccm_testing::seeded;

    use super::*;

    #[test]
    fn a_path_cannot_lead_out_of_its_endpoint() {
        let base = parse_base("https://api.test/v1/").unwrap();
        for path in [
            "..",
            "a/../../b",
            "%2e%2E/b",
            ".%2e",
            "%252e%252e/b",
            "..;/b",
            ".\t./b",
            "a%2fb",
            "a\\b",
            "a%5Cb",
            "//evil.test",
            "https://evil.test",
            "a?b",
            "a#b",
            "a%0d%0aHost:x",
        ] {
            assert!(join(&base, path, &[]).is_err(), "{path}");
        }
        let query = [("name".to_owned(), "a&b=#c".to_owned())];
        assert_eq!(
            join(&base, "/@x/a%20b.c", &query).unwrap().as_str(),
            "https://api.test/v1/@x/a%20b.c?name=a%26b%3D%23c"
        );
    }

    #[test]
    fn the_metadata_server_gives_a_plugin_its_zone_but_no_token() {
        let base = parse_base("http://metadata.test/computeMetadata/v1").unwrap();
        assert!(join(&base, "instance/zone", &[]).is_ok());
        assert!(join(&base, "instance/service-accounts/default/token", &[]).is_err());
        assert!(join(&base, "instance/Service%2Daccounts/default/identity", &[]).is_err());
        assert!(join(&base, "instance/", &[("recursive".into(), "true".into())]).is_err());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_accepted_path_stays_under_the_base(path in r"(\.|/|%2e|%2f|%25|%|\\|@|:|;|\t| |a|2e){0,10}") {
            let base = "https://api.test/v1";
            if let Ok(url) = join(&parse_base(base).unwrap(), &path, &[]) {
                let reparsed = Url::parse(&decode(url.as_str()).unwrap()).unwrap();
                prop_assert!(UrlPattern::parse(base).unwrap().covers(&reparsed), "{url}");
            }
        }

        #[test]
        fn the_entry_that_a_denial_names_grants_that_url_and_no_other_host(
            text in r"https?://(\*|%2a|a|b\.|\[::1\]){1,3}(:1)?(/(a|\*|%20)?){0,2}",
        ) {
            let admit = |urls: &[&String], url: &str| {
                let grant = Grant { urls: urls.iter().copied().cloned().collect(), ..Grant::default() };
                GrantedUrls::new("p", &grant)?.admit(url)
            };
            if let Err(LoadError::Denied(Denial { entry, .. })) = admit(&[], &text) {
                let mut other = admit(&[&entry], &text).unwrap();
                other.set_host(Some("other.a")).unwrap();
                prop_assert!(admit(&[&entry], other.as_str()).is_err(), "{entry}");
            }
        }

        #[test]
        fn only_a_lone_star_covers_another_scheme(text in r"https://[a*.:/\[\]1@]{0,12}") {
            if let Ok(pattern) = UrlPattern::parse(&text) {
                prop_assert!(!pattern.covers(&parse_base("http://a").unwrap()));
            }
        }
    }
}
