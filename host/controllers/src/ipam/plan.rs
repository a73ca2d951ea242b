//! Which pools a node's ranges come from, and how large they are.

use ipnet::IpNet;
use wasm_ccm_base::settings::IpamSettings;
use wasm_ccm_plugins::checked::machine::PodOffer;

use super::prefixes::{around, same_family};

/// The cluster's address plan.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    /// At most one of each family, the primary first.
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
    pub settings: IpamSettings,
}

/// A prefix and the length of the ranges that are cut from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pool {
    pub prefix: IpNet,
    pub mask: u8,
    /// The cloud has assigned the whole prefix to the node, which may have an address in it.
    pub exact: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("the provider offers this node no usable {0} prefix; add a range to --cluster-cidr")]
    NoPool(&'static str),
    #[error(
        "no /{mask} fits in {prefix}; raise --node-cidr-mask-size-{} or widen --cluster-cidr",
        family_name(*prefix).to_lowercase()
    )]
    MaskTooShort { prefix: IpNet, mask: u8 },
}

pub(crate) fn family_name(prefix: IpNet) -> &'static str {
    if prefix.addr().is_ipv4() { "IPv4" } else { "IPv6" }
}

impl Plan {
    /// For each range that a node needs, in the order of `spec.podCIDRs`, its pools, best first.
    pub(crate) fn pools_for(&self, offers: &[PodOffer]) -> Result<Vec<Vec<Pool>>, PlanError> {
        let offered: Vec<Pool> =
            offers.iter().filter_map(|offer| self.offered_pool(offer.cidr, offer.exact)).collect();

        // A public IPv6 prefix must not make a node of an IPv4 cluster dual-stack.
        let mut families = if self.pods.is_empty() { &self.services } else { &self.pods }.clone();
        if families.is_empty() {
            let first = offered.first().ok_or(PlanError::NoPool("pod"))?.prefix;
            let other = offered.iter().map(|pool| pool.prefix).find(|p| !same_family(*p, first));
            families.extend([first].into_iter().chain(other));
        }

        let pools_of = |family: IpNet| {
            let pools = offered.iter().copied().filter(|pool| same_family(pool.prefix, family));
            match pools.collect::<Vec<_>>() {
                pools if !pools.is_empty() => Ok(pools),
                _ if self.pods.is_empty() => Err(PlanError::NoPool(family_name(family))),
                _ => Ok(vec![self.cluster_pool(family)?]),
            }
        };
        families.into_iter().map(pools_of).collect()
    }

    pub(crate) fn cluster_pool(&self, prefix: IpNet) -> Result<Pool, PlanError> {
        let length = prefix.prefix_len();
        // Kubernetes defaults to /64 and the Talos CCM to /80; each suits only the ranges it gets here.
        let default = match prefix {
            IpNet::V4(_) => 24,
            IpNet::V6(_) if length < 64 => 64,
            IpNet::V6(_) => ipv6_mask_within(length).unwrap_or(length),
        };
        let mask = self.mask_flag(prefix).unwrap_or(default);
        if mask < length {
            return Err(PlanError::MaskTooShort { prefix, mask });
        }
        Ok(Pool { prefix, mask, exact: false })
    }

    /// None if the prefix is too small to share with the node itself.
    fn offered_pool(&self, offer: IpNet, exact: bool) -> Option<Pool> {
        let length = offer.prefix_len();
        if exact {
            return Some(Pool { prefix: offer.trunc(), mask: length, exact });
        }
        let mask = match (self.mask_flag(offer).filter(|mask| *mask > length), offer) {
            (Some(mask), _) => mask,
            (None, IpNet::V4(_)) => (length < 28).then_some((length + 1).max(24))?,
            (None, IpNet::V6(_)) => ipv6_mask_within(length.max(64))?,
        };
        // A short IPv6 prefix is the provider's whole network; only the node's /64 is its own.
        let length = if mask > 64 { length.max(64) } else { length };
        Some(Pool { prefix: around(offer.addr(), length)?, mask, exact })
    }

    pub(crate) fn mask_flag(&self, family: IpNet) -> Option<u8> {
        match family {
            IpNet::V4(_) => self.settings.mask_size_ipv4,
            IpNet::V6(_) => self.settings.mask_size_ipv6,
        }
    }
}

/// The Talos CCM's sizes, except that a prefix is never given away whole: the node lives in it.
fn ipv6_mask_within(length: u8) -> Option<u8> {
    let extra_bits = match length {
        ..=99 => 16,
        100..=105 => 8,
        106..=111 => 4,
        112..=118 => 2,
        119..=123 => 1,
        124.. => return None,
    };
    Some(length + extra_bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers that start with `=` are exact. Families are separated by `;` in the result.
    fn pools(pods: &str, mask_size_ipv6: Option<u8>, offers: &str) -> String {
        let plan = Plan {
            pods: pods.split_whitespace().map(|prefix| prefix.parse().unwrap()).collect(),
            settings: IpamSettings { mask_size_ipv6, ..IpamSettings::default() },
            ..Plan::default()
        };
        let offers = offers.split_whitespace().map(|offer| PodOffer {
            cidr: offer.trim_start_matches('=').parse().unwrap(),
            exact: offer.starts_with('='),
        });
        let show = |pools: &Vec<Pool>| {
            let shown = pools.iter().map(|pool| format!("{}>{}", pool.prefix, pool.mask));
            shown.collect::<Vec<_>>().join(" ")
        };
        match plan.pools_for(&offers.collect::<Vec<_>>()) {
            Ok(families) => families.iter().map(show).collect::<Vec<_>>().join("; "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn offers_come_before_the_cluster_range_of_their_family() {
        for (pods, offers, expected) in [
            ("fd00::/56 10.0.0.0/8", "", "fd00::/56>64; 10.0.0.0/8>24"),
            ("10.0.0.0/8 fd00::/64", "2001:db8::7/64", "10.0.0.0/8>24; 2001:db8::/64>80"),
            ("10.0.0.0/8 fd00::/64", "2001:db8::7/128", "10.0.0.0/8>24; fd00::/64>80"),
            ("10.0.0.0/8", "2001:db8::7/64", "10.0.0.0/8>24"),
            ("10.0.0.0/8", "=10.1.2.0/25 10.9.0.0/16", "10.1.2.0/25>25 10.9.0.0/16>24"),
            ("", "=10.1.2.0/24 =2001:db8::/112", "10.1.2.0/24>24; 2001:db8::/112>112"),
        ] {
            assert_eq!(pools(pods, None, offers), expected);
        }
    }

    #[test]
    fn the_size_of_a_range_follows_the_offered_prefix_unless_the_flag_fits() {
        for (offer, flag, expected) in [
            ("2001:db8:0:5::7/48", None, "2001:db8:0:5::/64>80"),
            ("2001:db8:0:5::7/48", Some(80), "2001:db8:0:5::/64>80"),
            ("2001:db8::/56", Some(64), "2001:db8::/56>64"),
            ("2001:db8::/64", Some(64), "2001:db8::/64>80"),
            ("2001:db8::/64", Some(112), "2001:db8::/64>112"),
            ("2001:db8::/96", Some(80), "2001:db8::/96>112"),
            ("2001:db8::/104", None, "2001:db8::/104>112"),
            ("2001:db8::/108", None, "2001:db8::/108>112"),
            ("2001:db8::/112", None, "2001:db8::/112>114"),
            ("2001:db8::/120", None, "2001:db8::/120>121"),
        ] {
            assert_eq!(pools("", flag, offer), expected);
        }
    }

    #[test]
    fn a_node_that_cannot_be_served_is_told_which_flag_helps() {
        assert!(pools("", None, "2001:db8::7/128").ends_with("add a range to --cluster-cidr"));
        assert!(pools("10.0.0.0/25", None, "").contains("raise --node-cidr-mask-size-ipv4"));
    }
}
