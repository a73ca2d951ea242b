//! A set of prefixes whose cost follows its members, however large the address space is.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// Two prefixes are either nested or apart.
pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}

pub fn same_family(a: IpNet, b: IpNet) -> bool {
    a.max_prefix_len() == b.max_prefix_len()
}

/// The prefix of this length around `address`.
pub fn around(address: IpAddr, length: u8) -> Option<IpNet> {
    IpNet::new(address, length).ok().map(|prefix| prefix.trunc())
}

/// The first address past `prefix`, unless the address space ends there.
pub fn after(prefix: IpNet) -> Option<IpAddr> {
    match prefix.broadcast() {
        IpAddr::V4(last) => last.to_bits().checked_add(1).map(Ipv4Addr::from_bits).map(Into::into),
        IpAddr::V6(last) => last.to_bits().checked_add(1).map(Ipv6Addr::from_bits).map(Into::into),
    }
}

/// Members may repeat and nest, since Nodes that others wrote may hold anything.
#[derive(Debug, Default)]
pub struct Prefixes {
    /// How often each is a member, in the order of their first addresses and then their lengths.
    members: BTreeMap<IpNet, usize>,
    /// How many members have each length, so that a search tries only lengths in use.
    lengths: BTreeMap<u8, usize>,
}

impl Prefixes {
    pub fn insert(&mut self, prefix: IpNet) {
        *self.members.entry(prefix.trunc()).or_default() += 1;
        *self.lengths.entry(prefix.prefix_len()).or_default() += 1;
    }

    pub fn remove(&mut self, prefix: IpNet) {
        if decrement(&mut self.members, prefix.trunc()) {
            decrement(&mut self.lengths, prefix.prefix_len());
        }
    }

    /// The members that lie inside `prefix`, in order.
    pub fn inside(&self, prefix: IpNet) -> impl DoubleEndedIterator<Item = IpNet> {
        let last = IpNet::from(prefix.broadcast());
        self.members.range(prefix.trunc()..=last).map(|(member, _)| *member)
    }

    /// The largest member that contains all of `prefix`.
    pub fn covering(&self, prefix: IpNet) -> Option<IpNet> {
        let lengths = self.lengths.range(..=prefix.prefix_len());
        lengths
            .filter_map(|(length, _)| around(prefix.network(), *length))
            .find(|outer| self.members.contains_key(outer))
    }

    /// `block` or a larger prefix around it, in which no block of that size is free of members.
    pub fn obstacle(&self, block: IpNet) -> Option<IpNet> {
        self.covering(block).or_else(|| self.inside(block).next().map(|_| block))
    }
}

impl FromIterator<IpNet> for Prefixes {
    fn from_iter<T: IntoIterator<Item = IpNet>>(prefixes: T) -> Self {
        let mut set = Self::default();
        prefixes.into_iter().for_each(|prefix| set.insert(prefix));
        set
    }
}

fn decrement<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) -> bool {
    match counts.get_mut(&key) {
        None => return false,
        Some(1) => _ = counts.remove(&key),
        Some(count) => *count -= 1,
    }
    true
}
