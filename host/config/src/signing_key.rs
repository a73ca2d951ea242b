//! A cosign public key, as an entry of a grant's `trust`.

use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};

/// All of a P-256 key's SubjectPublicKeyInfo that comes before its point. DER allows no other spelling.
const P256_HEADER: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
const POINT_LENGTH: usize = 65;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SigningKey {
    point: Vec<u8>,
    fingerprint: String,
}

impl SigningKey {
    /// The SHA-256 of its DER, in hex.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &self.point)
            .verify(message, signature)
            .is_ok()
    }
}

impl FromStr for SigningKey {
    type Err = &'static str;

    /// No error repeats the text, which may be a private key.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains("PRIVATE KEY") {
            return Err("a private key: put cosign.pub there, and replace the key pair");
        }
        // YAML may have folded the line ends into spaces.
        let text: String = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let der = text
            .strip_prefix("-----BEGINPUBLICKEY-----")
            .and_then(|rest| rest.strip_suffix("-----ENDPUBLICKEY-----"))
            .and_then(|body| BASE64_STANDARD.decode(body).ok())
            .ok_or("text that is not one public key: put the whole text of cosign.pub there")?;
        let point = der
            .strip_prefix(P256_HEADER)
            .filter(|point| point.len() == POINT_LENGTH)
            .ok_or("a key that is not ECDSA P-256: make one with `cosign generate-key-pair`")?;
        Ok(Self { point: point.to_vec(), fingerprint: hex::encode(digest(&SHA256, &der)) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::HostConfig;

    const STORED: &str = include_str!("../../../tests/frozen/signed/host-config.yaml");

    fn keys(config: &str) -> Result<Vec<SigningKey>, String> {
        Ok(HostConfig::parse(config)?.grant("signed").signing_keys())
    }

    fn pem() -> String {
        HostConfig::parse(STORED).unwrap().grant("signed").trust[0].clone()
    }

    fn granting(field: &str, entry: &str) -> String {
        json!({"grants": {"signed": {field: [entry]}}}).to_string()
    }

    #[test]
    fn a_key_is_the_same_however_it_is_pasted() {
        let clean = keys(STORED).unwrap();
        assert_eq!(clean.len(), 1);
        for config in [
            STORED.replace('\n', "\r\n"),
            STORED.replace("- |", "- >-"),
            granting("trust", &format!("\u{feff}{}", pem().replace('\n', "\r\n"))),
        ] {
            assert_eq!(keys(&config).as_ref(), Ok(&clean), "{config}");
        }
    }

    #[test]
    fn what_is_no_public_key_is_refused_without_being_repeated() {
        let private = pem().replace("PUBLIC", "ENCRYPTED SIGSTORE PRIVATE");
        let body: String = pem().lines().filter(|line| !line.starts_with('-')).collect();
        for (field, entry, expected) in [
            ("trust", private.clone(), "grants.signed.trust has a private key"),
            ("trust", body, "the whole text of cosign.pub"),
            ("trust", pem().repeat(2), "not one public key"),
            ("trust", pem().replace("MFkw", "MHYw"), "not ECDSA P-256"),
            ("trust", "cosign.pub".into(), "the text of a cosign public key"),
            ("revoke", private, "remove it from trust"),
        ] {
            let error = keys(&granting(field, &entry)).unwrap_err();
            assert!(error.contains(expected) && !error.contains("EwYHKoZI"), "{error}");
        }
    }
}
