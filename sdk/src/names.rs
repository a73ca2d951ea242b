//! Names for what a provider makes in the cloud, and telling them from those of other clusters.
//!
//! ```
//! use wasm_ccm_sdk::names;
//!
//! let uid = "0a1b2c3d-0000-4000-8000-000000000001";
//! let name = format!("{}-{uid}", names::cut("prod-eu", 26));
//! assert!(names::is_dns_label(&name));
//! assert_eq!(names::uid_after("prod-eu-", &name), Some(uid));
//! assert_eq!(names::uid_after("prod-", &name), None);
//! ```

use uuid::fmt::Hyphenated;

/// At most the first `bytes` bytes, and no part of a character.
pub fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Whether it is a label by RFC 1035 in lower case, which many clouds demand of a name: a letter,
/// then letters, digits and inner dashes, 63 in all. Such a name is safe in a path or a filter.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|first: char| first.is_ascii_lowercase())
        && !text.ends_with('-')
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

/// The UID, if the name is the prefix and a Kubernetes object's UID and nothing else. The prefix
/// alone would make cluster `prod` the owner of what `prod-eu` has made.
pub fn uid_after<'a>(prefix: &str, name: &'a str) -> Option<&'a str> {
    name.strip_prefix(prefix).filter(|uid| uid.parse::<Hyphenated>().is_ok())
}

/// The first few names for a message, as in `w1, w2 and 98 more`.
pub fn listed(names: &[&str], most: usize) -> String {
    match names.split_at(names.len().min(most)) {
        (all, []) => all.join(", "),
        (first, more) => format!("{} and {} more", first.join(", "), more.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_to_their_limits() {
        assert_eq!([0, 1, 2, 3, 9].map(|bytes| cut("aéb", bytes)), ["", "a", "a", "aé", "aéb"]);
        assert!(is_dns_label("a-1") && is_dns_label(&"a".repeat(63)));
        for name in ["", "1a", "a-", "A", "a.b", "a/b", &"a".repeat(64)] {
            assert!(!is_dns_label(name), "{name}");
        }
        assert_eq!(
            [2, 3].map(|most| listed(&["a", "b", "c"], most)),
            ["a, b and 1 more", "a, b, c"]
        );
    }

    #[test]
    fn only_a_whole_uid_marks_a_name() {
        let uid = "0a1b2c3d-0000-4000-8000-000000000001";
        for rest in [String::new(), format!("{uid}-x"), format!("{{{uid}}}"), uid.replace('-', "")]
        {
            assert_eq!(uid_after("a-", &format!("a-{rest}")), None, "{rest}");
        }
    }
}
