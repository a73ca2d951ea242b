//! Keeps a secret that a server echoes from reaching the plugin.

use memchr::memmem;

const MARK: &[u8] = b"[redacted]";

/// A shorter secret may be a word that also names a machine, and a reply with that name changed
/// would make the machine look absent. So short ones are hidden in errors only.
const SHORTEST_IN_DATA: usize = 20;
const SHORTEST_IN_ERRORS: usize = 4;

#[derive(Clone, Default)]
pub struct Redactor {
    /// Longest first, so that no part of one survives the hiding of another.
    spellings: Vec<String>,
}

impl Redactor {
    /// Also hides the secret as it looks in a JSON string, in XML and in a URL.
    pub fn add(&mut self, secret: &str) {
        let json = serde_json::Value::from(secret).to_string();
        let json = json.strip_prefix('"').and_then(|json| json.strip_suffix('"')).unwrap_or(secret);
        let form: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        let xml = quick_xml::escape::escape(secret);
        for spelling in [secret, json, &json.replace('/', "\\/"), &xml, &form] {
            if !self.spellings.iter().any(|known| known == spelling) {
                self.spellings.push(spelling.to_owned());
            }
        }
        self.spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
    }

    pub fn bytes(&self, mut bytes: Vec<u8>, is_error: bool) -> Vec<u8> {
        let shortest = if is_error { SHORTEST_IN_ERRORS } else { SHORTEST_IN_DATA };
        for secret in self.spellings.iter().filter(|secret| secret.len() >= shortest) {
            let (mut cleaned, mut done) = (Vec::new(), 0);
            for start in memmem::find_iter(&bytes, secret) {
                cleaned.extend_from_slice(&bytes[done..start]);
                cleaned.extend_from_slice(MARK);
                done = start + secret.len();
            }
            if done > 0 {
                cleaned.extend_from_slice(&bytes[done..]);
                bytes = cleaned;
            }
        }
        bytes
    }

    pub fn text(&self, text: impl Into<Vec<u8>>, is_error: bool) -> String {
        String::from_utf8_lossy(&self.bytes(text.into(), is_error)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_that_is_also_a_name_is_hidden_only_in_errors() {
        let mut redactor = Redactor::default();
        redactor.add("kubernetes");
        assert_eq!(redactor.text("kubernetes-w1", false), "kubernetes-w1");
        assert_eq!(redactor.text("bad: kubernetes!", true), "bad: [redacted]!");
    }

    #[test]
    fn escaped_spellings_are_hidden_too() {
        let mut redactor = Redactor::default();
        redactor.add("a/b\"c d");
        assert_eq!(redactor.text(r#"a\/b\"c d a%2Fb%22c+d"#, true), "[redacted] [redacted]");
    }
}
