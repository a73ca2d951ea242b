//! Kubernetes's rules for label keys, label values and DNS names.

pub use crate::syntax::{is_dns_subdomain, is_label_value, is_qualified_name};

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
    fn only_whole_domains_are_reserved() {
        assert!(is_reserved("kubernetes.io/a") && is_reserved("node-role.kubernetes.io/a"));
        assert!(!is_reserved("notkubernetes.io/a") && !is_reserved("x-k8s.io/a"));
        assert!(!is_reserved("kubernetes.io"));
    }
}
