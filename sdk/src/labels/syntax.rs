//! Kubernetes's rules for label keys, label values and DNS names. The host compiles this file too.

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
}
