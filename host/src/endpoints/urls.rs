//! Which URLs a plugin may name, and how a request stays under one.

use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::OpenError;
use crate::config::grant::{Denial, Grant};

/// For path and query together.
const LONGEST_URL: usize = 16 << 10;

/// An entry of a grant's `urls`.
#[derive(Debug, Clone)]
pub enum UrlPattern {
    Any,
    /// The URL's host may be `*` or `*.SUFFIX`.
    Under {
        url: Url,
        any_port: bool,
    },
}

impl UrlPattern {
    /// Reads `*` or `SCHEME://HOST[:PORT][/PATH]`. HOST may be `*` or `*.SUFFIX`, and PORT `*`.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::Any);
        }
        let closed = format!("{}/", text.trim_end_matches('/'));
        let any_port = closed.split('/').nth(2).is_some_and(|host| host.ends_with(":*"));
        let url = parse_base(&if any_port { closed.replacen(":*/", "/", 1) } else { closed })?;
        let host = url.host_str().unwrap_or_default();
        let fixed = if host == "*" { "" } else { host.strip_prefix("*.").unwrap_or(host) };
        if fixed.contains('*') || url.path().contains('*') {
            return Err(format!(
                "{text:?} has a misplaced *: it may stand for the host, its first labels or the \
                 port, and everything under the path is covered without one"
            ));
        }
        Ok(Self::Under { url, any_port })
    }

    pub fn covers(&self, wanted: &Url) -> bool {
        let Self::Under { url, any_port } = self else { return true };
        let same_host = match url.host_str().and_then(|host| host.strip_prefix('*')) {
            Some("") => true,
            Some(suffix) => wanted.domain().is_some_and(|name| name.ends_with(suffix)),
            None => url.host() == wanted.host(),
        };
        let mut path = segments(wanted);
        url.scheme() == wanted.scheme()
            && same_host
            && (*any_port || url.port_or_known_default() == wanted.port_or_known_default())
            && segments(url).all(|segment| path.next() == Some(segment))
    }
}

fn segments(url: &Url) -> impl Iterator<Item = &str> {
    url.path().split('/').filter(|segment| !segment.is_empty())
}

/// The URLs that one plugin is granted.
#[derive(Clone)]
pub(super) struct GrantedUrls {
    plugin: String,
    patterns: Vec<UrlPattern>,
}

impl GrantedUrls {
    pub fn new(plugin: &str, grant: &Grant) -> Result<Self, OpenError> {
        let patterns: Result<_, _> = grant.urls.iter().map(|url| UrlPattern::parse(url)).collect();
        let patterns = patterns.map_err(|problem| {
            OpenError::Invalid(format!("grants.{plugin}.urls in the host config: {problem}"))
        })?;
        Ok(Self { plugin: plugin.to_owned(), patterns })
    }

    pub fn admit(&self, text: &str) -> Result<Url, OpenError> {
        let url = parse_base(text).map_err(OpenError::Invalid)?;
        // The denial below would have the operator grant a wildcard.
        if url.as_str().contains('*') {
            return Err(OpenError::Invalid(format!("{url} has a *, which only a grant may have")));
        }
        if self.patterns.iter().any(|pattern| pattern.covers(&url)) {
            return Ok(url);
        }
        let entry = url.as_str().trim_end_matches('/').to_owned();
        let wish = format!("the URL {entry}");
        Err(Denial { plugin: self.plugin.clone(), wish, field: "urls", entry }.into())
    }
}

/// Reads a URL to which paths are appended. No error repeats a password or query that it holds.
pub(super) fn parse_base(text: &str) -> Result<Url, String> {
    if text.contains(['?', '#']) {
        return Err("a base URL cannot have a query or a fragment".into());
    }
    if text.split('/').take(3).any(|part| part.contains('@')) {
        return Err("a URL cannot hold a user or password: use a credential".into());
    }
    let wrong = |problem: &str| {
        let shown = text.rsplit('@').next().unwrap_or_default();
        format!("{shown:?} is not a URL like https://HOST:PORT/PATH: {problem}")
    };
    let url = Url::parse(text).map_err(|error| wrong(&error.to_string()))?;
    if !matches!(url.scheme(), "http" | "https") || text.len() > LONGEST_URL {
        return Err(wrong("it must start with https:// or http://, and have at most 16 KiB"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(wrong("it holds a user or password"));
    }
    check_path(url.path()).map_err(wrong)?;
    Ok(url)
}

/// The URL of a request, which lies under `base` however the server decodes it.
pub(super) fn join(base: &Url, path: &str, query: &[(String, String)]) -> Result<Url, String> {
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

fn check_path(path: &str) -> Result<(), &'static str> {
    if path.len() > LONGEST_URL {
        return Err("it is longer than 16 KiB");
    }
    if path.contains(['?', '#']) {
        return Err("it has a ? or #; pass the query apart");
    }
    if path.contains("//") {
        return Err("it has an empty segment");
    }
    for segment in path.split('/') {
        let plain = decode(segment).ok_or("it is percent-encoded many times over")?;
        if plain.contains(['/', '\\']) || plain.contains(char::is_control) {
            return Err("it has an encoded slash, a backslash or a control character");
        }
        // Some servers drop `;parameters` and spaces before they resolve dots.
        if matches!(plain.split(';').next().map(str::trim), Some("." | "..")) {
            return Err("it has a dot segment");
        }
    }
    Ok(())
}

/// What is left when every proxy on the way has decoded the text once more.
fn decode(text: &str) -> Option<String> {
    let mut text = text.to_owned();
    for _ in 0..4 {
        let decoded = percent_decode_str(&text).decode_utf8_lossy().into_owned();
        if decoded == text {
            return Some(text);
        }
        text = decoded;
    }
    None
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
pub(crate) fn host_address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.to_canonical()),
        Host::Domain(_) => None,
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.domain() == Some("localhost") || host_address(url).is_some_and(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_grant_covers_whole_hosts_ports_and_segments() {
        for (pattern, url, covered) in [
            ("*", "http://a.test:1/x", true),
            ("https://api.test/v1", "https://API.test:443/v1/servers", true),
            ("https://api.test/v1/", "https://api.test/v1", true),
            ("https://api.test/v1", "https://api.test/v10", false),
            ("https://api.test/v1", "https://api.test/", false),
            ("https://api.test/v1", "https://api.test/v1/../v2", false),
            ("https://api.test/v1", "https://api.test/v1/%2e%2e/v2", false),
            ("https://api.test", "https://api.test.evil.test", false),
            ("https://api.test", "https://api.test:8443", false),
            ("https://api.test", "http://api.test:443", false),
            ("https://*:50000", "https://[fd00::1]:50000", true),
            ("https://*:50000", "https://10.0.0.1:50001", false),
            ("https://*.api.test", "https://a.b.api.test", true),
            ("https://*.api.test", "https://evilapi.test", false),
            ("http://127.0.0.1:*/v1", "http://127.0.0.1:9/v1", true),
            ("http://127.0.0.1:*", "http://127.0.0.2:9", false),
        ] {
            let verdict = UrlPattern::parse(pattern).unwrap().covers(&parse_base(url).unwrap());
            assert_eq!(verdict, covered, "{pattern} on {url}");
        }
        for pattern in ["api.test", "https://api*", "https://a.test/*", "ftp://a.test", ""] {
            assert!(UrlPattern::parse(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn a_url_with_a_password_is_refused_without_repeating_it() {
        for url in [
            "https://me:hunter2@a.test",
            "https:///me:hunter2@a.test",
            "https://me:hunter2/x@a.test",
            "https://a.test/?key=hunter2",
        ] {
            assert!(!parse_base(url).unwrap_err().contains("hunter2"), "{url}");
        }
    }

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
            if let Err(OpenError::Denied(Denial { entry, .. })) = admit(&[], &text) {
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
