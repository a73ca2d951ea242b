//! Stands in for a name in the ledger, so that a list of the largest cluster fits an annotation.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::digest::{SHA256, digest};

/// The start of a text's SHA-256.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShortHash([u8; 6]);

impl ShortHash {
    pub fn of(text: &str) -> Self {
        let hash = digest(&SHA256, text.as_bytes());
        Self(std::array::from_fn(|index| hash.as_ref()[index]))
    }

    /// In base64, with nothing between them.
    pub fn encode(hashes: impl IntoIterator<Item = Self>) -> String {
        BASE64.encode(hashes.into_iter().flat_map(|hash| hash.0).collect::<Vec<_>>())
    }

    /// Damaged text holds none.
    pub fn decode(text: &str) -> Vec<Self> {
        BASE64.decode(text).unwrap_or_default().as_chunks().0.iter().copied().map(Self).collect()
    }
}
