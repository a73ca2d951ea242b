//! The forms of `spec.providerID` that name a Hetzner server.

use std::fmt;

use wasm_ccm_sdk::Node;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProviderId {
    Unset,
    Cloud(u64),
    Robot(u64),
    /// A Hetzner scheme without a usable number.
    Malformed,
    Foreign,
}

impl ProviderId {
    pub fn of(node: &Node) -> Self {
        Self::parse(node.provider_id.as_deref().unwrap_or_default())
    }

    pub fn parse(text: &str) -> Self {
        let numbered = |digits: &str, kind: fn(u64) -> Self| {
            digits.parse().ok().filter(|id| *id > 0).map_or(Self::Malformed, kind)
        };
        if let Some(digits) = text.strip_prefix("hrobot://").or(text.strip_prefix("hcloud://bm-")) {
            numbered(digits, Self::Robot)
        } else if let Some(digits) = text.strip_prefix("hcloud://") {
            numbered(digits, Self::Cloud)
        } else if text.is_empty() {
            Self::Unset
        } else {
            Self::Foreign
        }
    }

    pub fn cloud(self) -> Option<u64> {
        if let Self::Cloud(id) = self { Some(id) } else { None }
    }
}

impl fmt::Display for ProviderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cloud(id) => write!(f, "hcloud://{id}"),
            Self::Robot(number) => write!(f, "hrobot://{number}"),
            Self::Unset | Self::Malformed | Self::Foreign => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ProviderId::{self, *};

    #[test]
    fn each_form_is_told_apart() {
        for (text, expected) in [
            ("", Unset),
            ("hcloud://bm-7", Robot(7)),
            ("hcloud://", Malformed),
            ("hcloud://0", Malformed),
            ("hcloud://1/../2", Malformed),
            ("talos://hcloud/10.0.0.1", Foreign),
        ] {
            assert_eq!(ProviderId::parse(text), expected, "{text}");
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            for id in [Cloud(random.u64(1..)), Robot(random.u64(1..))] {
                assert_eq!(ProviderId::parse(&id.to_string()), id);
            }
        }
    }
}
