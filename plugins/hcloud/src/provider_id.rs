//! The forms of `spec.providerID` that name a Hetzner server.

use std::fmt;

use wasm_ccm_sdk::provider_id::{MachineId, ProviderId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServerId {
    Cloud(u64),
    Robot(u64),
}

impl MachineId for ServerId {
    const SCHEMES: &[&str] = &["hcloud", "hrobot"];
    const FORM: &str = "hcloud://ID or hrobot://NUMBER";

    fn parse(scheme: &str, rest: &str) -> Option<Self> {
        let number = |digits: &str| digits.parse().ok().filter(|id| *id > 0);
        match (scheme, rest.strip_prefix("bm-")) {
            ("hrobot", _) => number(rest).map(Self::Robot),
            (_, Some(digits)) => number(digits).map(Self::Robot),
            (_, None) => number(rest).map(Self::Cloud),
        }
    }
}

/// The ID of the Cloud server that a provider ID names.
pub fn cloud(id: ProviderId<ServerId>) -> Option<u64> {
    if let ProviderId::Own(ServerId::Cloud(id)) = id { Some(id) } else { None }
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cloud(id) => write!(f, "hcloud://{id}"),
            Self::Robot(number) => write!(f, "hrobot://{number}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ProviderId::{self, *};
    use super::ServerId::*;

    #[test]
    fn each_form_is_told_apart() {
        for (text, expected) in [
            ("", Unset),
            ("hcloud://bm-7", Own(Robot(7))),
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
                assert_eq!(ProviderId::parse(&id.to_string()), Own(id));
            }
        }
    }
}
