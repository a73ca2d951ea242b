//! Kubernetes's rules for label keys, label values and DNS names.

/// A label, annotation or taint key: an optional DNS prefix and `/`, then a name.
pub fn is_qualified_name(key: &str) -> bool {
    let name = match key.split_once('/') {
        Some((prefix, name)) if is_dns_subdomain(prefix) => name,
        Some(_) => return false,
        None => key,
    };
    !name.is_empty() && is_label_value(name)
}

/// At most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end; or empty.
pub fn is_label_value(value: &str) -> bool {
    let inner = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let outer = |c: char| c.is_ascii_alphanumeric();
    value.is_empty()
        || (value.len() <= 63
            && value.chars().all(inner)
            && value.starts_with(outer)
            && value.ends_with(outer))
}

/// A lower-case DNS name, as object names and key prefixes are.
pub fn is_dns_subdomain(name: &str) -> bool {
    let outer = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        part.chars().all(|c| outer(c) || c == '-')
            && part.starts_with(outer)
            && part.ends_with(outer)
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

/// Whether the key's prefix is `domain` or a subdomain of it.
pub fn is_under(key: &str, domain: &str) -> bool {
    key.split_once('/')
        .and_then(|(prefix, _)| prefix.strip_suffix(domain))
        .is_some_and(|before| before.is_empty() || before.ends_with('.'))
}

/// Whether the key belongs to Kubernetes itself.
pub fn is_reserved(key: &str) -> bool {
    is_under(key, "kubernetes.io") || is_under(key, "k8s.io")
}

/// A clap value parser for the name of a Kubernetes object, which will become part of a URL.
pub fn object_name(text: &str) -> Result<String, String> {
    if is_dns_subdomain(text) {
        Ok(text.to_owned())
    } else {
        Err("a name has at most 253 lower-case letters, digits, and inner dashes and dots".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_values_follow_the_api_server() {
        for key in ["a", "A_b.c-1", "example.com/a"] {
            assert!(is_qualified_name(key), "{key}");
        }
        for key in
            ["", "/a", "a/", "a/b/c", "Example.com/a", "a..b/c", "-a", "a b", "é", &"a".repeat(64)]
        {
            assert!(!is_qualified_name(key), "{key}");
        }
        assert!(is_label_value("") && !is_label_value("a/b") && !is_label_value("a."));
    }

    #[test]
    fn only_whole_domains_are_reserved() {
        assert!(is_reserved("kubernetes.io/a") && is_reserved("node-role.kubernetes.io/a"));
        assert!(!is_reserved("notkubernetes.io/a") && !is_reserved("x-k8s.io/a"));
        assert!(!is_reserved("kubernetes.io"));
    }
}
