//! Which of a machine's addresses are published, held in reserve, or offered for pods.

use std::net::IpAddr;

use ipnet::IpNet;
use wasm_ccm_sdk::{Address, AddressKind, Node, PodOffer};

use crate::resources::AddressStatus;

/// Where Talos shows the public IPs that the cloud's metadata reports.
const EXTERNAL_LINK: &str = "external";
/// Their metadata does not report every public IP, so the real links are searched.
const DISCOVERING_PLATFORMS: [&str; 4] = ["nocloud", "metal", "openstack", "oracle"];
/// Their addresses are the machine's own, but are used only if the kubelet names them.
const VIRTUAL_LINKS: [&str; 3] = ["kubespan", "siderolink", "lo"];
/// They hold pod or Service addresses, which must never reach a kubelet's certificate.
const CLUSTER_LINKS: [&str; 3] = ["cilium_host", "kube-ipvs0", "nodelocaldns"];

const DAD_FAILED: u32 = 0x08;
const PERMANENT: u32 = 0x80;

/// The IPs at which the Node says it is: one per family, the preferred family first.
pub fn claimed_ips(node: &Node, prefer_ipv6: bool) -> Vec<IpAddr> {
    let claims: Vec<IpAddr> = if node.provided_ips.is_empty() {
        let internal = node.addresses.iter().filter(|it| it.kind == AddressKind::InternalIp);
        internal.filter_map(Address::ip).collect()
    } else {
        node.provided_ips.iter().filter_map(|text| text.parse().ok()).collect()
    };
    first_per_family(claims.into_iter().filter(|ip| !ip.is_unspecified()), prefer_ipv6)
}

fn first_per_family(ips: impl Iterator<Item = IpAddr> + Clone, prefer_ipv6: bool) -> Vec<IpAddr> {
    let first = |ipv6: bool| ips.clone().find(|ip| ip.is_ipv6() == ipv6);
    [prefer_ipv6, !prefer_ipv6].into_iter().filter_map(first).collect()
}

/// A machine's addresses, sorted by their use.
pub struct Addresses {
    /// The claimed IPs that the machine does have.
    pub node_ips: Vec<IpAddr>,
    pub published: Vec<Address>,
    pub others: Vec<Address>,
    pub pod_offers: Vec<PodOffer>,
}

impl Addresses {
    pub fn sort(
        statuses: &[AddressStatus],
        platform: &str,
        node: &Node,
        claimed: &[IpAddr],
        prefer_ipv6: bool,
    ) -> Self {
        let all: Vec<Assigned> =
            statuses.iter().filter_map(Assigned::read).filter(Assigned::is_own).collect();
        let node_ips: Vec<IpAddr> =
            claimed.iter().copied().filter(|ip| all.iter().any(|it| it.ip() == *ip)).collect();

        let pod_ranges: Vec<IpNet> = node.pod_cidrs.iter().flat_map(|text| text.parse()).collect();
        let serves_pods = |it: &Assigned| pod_ranges.iter().any(|pods| pods.contains(&it.prefix));
        let (public, private): (Vec<&Assigned>, Vec<&Assigned>) = all
            .iter()
            .filter(|it| !it.is_virtual() && !serves_pods(it))
            .partition(|it| !is_private(it.ip()));
        let public = in_discovery_order(public);

        let candidates = if DISCOVERING_PLATFORMS.contains(&platform) {
            public.clone()
        } else {
            all.iter().filter(|it| it.link == EXTERNAL_LINK).collect()
        };
        let candidates = candidates.iter().map(|it| it.ip()).filter(|ip| !node_ips.contains(ip));
        let external_ips = first_per_family(candidates, prefer_ipv6);

        let mut listed = [node_ips.as_slice(), &external_ips].concat();
        let pod_offers = pod_offers(&public, &listed);
        let mut others = Vec::new();
        for (kind, group) in [(AddressKind::ExternalIp, public), (AddressKind::InternalIp, private)]
        {
            for ip in group.iter().map(|it| it.ip()) {
                if !listed.contains(&ip) {
                    listed.push(ip);
                    others.push(Address::new(kind, ip));
                }
            }
        }
        let internal = node_ips.iter().map(|ip| Address::new(AddressKind::InternalIp, ip));
        let external = external_ips.iter().map(|ip| Address::new(AddressKind::ExternalIp, ip));
        Self { published: internal.chain(external).collect(), node_ips, others, pod_offers }
    }
}

/// An address on a link.
struct Assigned<'a> {
    link: &'a str,
    prefix: IpNet,
    permanent: bool,
}

impl<'a> Assigned<'a> {
    /// `None` if the status is unset, or the address turned out to be another machine's.
    fn read(status: &'a AddressStatus) -> Option<Self> {
        let address = status.address.as_ref().filter(|_| status.flags & DAD_FAILED == 0)?;
        let bytes = address.ip.as_slice();
        let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        let ip = ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?;
        let prefix = IpNet::new(ip, address.length.try_into().ok()?).ok()?;
        Some(Self { link: &status.link_name, prefix, permanent: status.flags & PERMANENT != 0 })
    }

    fn ip(&self) -> IpAddr {
        self.prefix.addr()
    }

    /// Whether it leads from other machines to this one, and to no other.
    fn is_own(&self) -> bool {
        let ip = self.ip();
        let stays_on_link = match ip {
            IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        let is_special = ip.is_loopback() || ip.is_multicast() || ip.is_unspecified();
        !(stays_on_link || is_special || CLUSTER_LINKS.contains(&self.link))
    }

    fn is_virtual(&self) -> bool {
        VIRTUAL_LINKS.contains(&self.link) || self.link.starts_with("dummy")
    }
}

fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_private(),
        IpAddr::V6(ip) => ip.is_unique_local(),
    }
}

/// The Talos CCM's order, so that a migration changes no ExternalIP: IPv4 as listed, then permanent
/// IPv6 from last to first, then other IPv6 as listed.
fn in_discovery_order<'a>(listed: Vec<&'a Assigned<'a>>) -> Vec<&'a Assigned<'a>> {
    let (ipv4, ipv6): (Vec<_>, Vec<_>) = listed.into_iter().partition(|it| it.ip().is_ipv4());
    let (permanent, fleeting): (Vec<_>, Vec<_>) = ipv6.into_iter().partition(|it| it.permanent);
    ipv4.into_iter().chain(permanent.into_iter().rev()).chain(fleeting).collect()
}

/// The networks of the published public IPv6 addresses; if none is published, of all of them.
fn pod_offers(public: &[&Assigned], published: &[IpAddr]) -> Vec<PodOffer> {
    /// A shorter prefix is shared with other links.
    const SHORTEST: u8 = 64;
    /// A longer one has no room for pods.
    const LONGEST: u8 = 123;
    let ipv6 = public.iter().filter(|it| it.ip().is_ipv6());
    let any_published = ipv6.clone().any(|it| published.contains(&it.ip()));
    let mut offers: Vec<PodOffer> = Vec::new();
    for it in ipv6.filter(|it| !any_published || published.contains(&it.ip())) {
        let length = it.prefix.prefix_len().max(SHORTEST);
        let Ok(network) = IpNet::new(it.ip(), length) else { continue };
        let cidr = network.trunc().to_string();
        if length <= LONGEST && offers.iter().all(|offer| offer.cidr != cidr) {
            offers.push(PodOffer { cidr, exact: false });
        }
    }
    offers
}
