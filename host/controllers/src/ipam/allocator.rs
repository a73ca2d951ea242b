//! Hands out pod ranges so that no two Nodes share an address. It does no I/O.
//!
//! A range is reserved for one version of a Node, and the write that assigns it carries that
//! version. Whatever became of the write, the Node's next version shows it: the range is then
//! either on the Node or can never get there.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;

use ipnet::IpNet;

use super::plan::Pool;
use super::prefixes::{Prefixes, after, around, overlap};

/// How many freed ranges wait at the back of the line. Older ones count as never used.
const MAX_RESTING: usize = 4096;

/// One version of a Node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ObservedNode {
    pub version: String,
    pub ranges: Vec<IpNet>,
    pub addresses: Vec<IpAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Assignment {
    pub range: IpNet,
    pub pool: Pool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the Node has changed")]
    Stale,
    #[error("{} has no free /{}; delete unused Nodes or widen the range", .0.prefix, .0.mask)]
    Exhausted(Pool),
    #[error("the provider's range {range} overlaps {holder}")]
    Taken { range: IpNet, holder: String },
}

#[derive(Debug, Default)]
struct Entry {
    observed: ObservedNode,
    /// A write of these may be on its way.
    reserved: Vec<Assignment>,
    /// The machine's addresses by its provider's account, which the Node may not show.
    described: Vec<IpAddr>,
}

impl Entry {
    fn ranges(&self) -> impl Iterator<Item = IpNet> {
        self.observed.ranges.iter().copied().chain(self.reserved.iter().map(|one| one.range))
    }

    fn addresses(&self) -> impl Iterator<Item = IpNet> {
        self.observed.addresses.iter().chain(&self.described).map(|address| IpNet::from(*address))
    }
}

#[derive(Debug, Default)]
pub struct Allocator {
    nodes: HashMap<String, Entry>,
    /// Every range that is on a Node or reserved.
    taken: Prefixes,
    addresses: Prefixes,
    /// Freed ranges, which routes and connections may still point to; the oldest first.
    resting_order: VecDeque<IpNet>,
    resting: Prefixes,
}

impl Allocator {
    /// Takes a Node's newest version. True if that made room.
    pub fn observe(&mut self, name: &str, observed: ObservedNode) -> bool {
        if self.nodes.get(name).is_some_and(|entry| entry.observed == observed) {
            return false;
        }
        let old = self.take(name).unwrap_or_default();
        let new = Entry { observed, reserved: Vec::new(), described: old.described.clone() };
        let made_room = old.ranges().any(|range| new.ranges().all(|kept| kept != range))
            || old.addresses().any(|address| new.addresses().all(|kept| kept != address));
        self.put(name, new);
        made_room
    }

    /// Takes a Node's deletion.
    pub fn forget(&mut self, name: &str) {
        for range in self.take(name).iter().flat_map(Entry::ranges) {
            self.resting.insert(range);
            self.resting_order.push_back(range);
        }
        let excess = self.resting_order.len().saturating_sub(MAX_RESTING);
        self.resting_order.drain(..excess).for_each(|range| self.resting.remove(range));
    }

    /// Keeps new ranges clear of these addresses of a Node's machine.
    pub fn describe(&mut self, name: &str, described: Vec<IpAddr>) {
        if self.nodes.get(name).is_some_and(|entry| entry.described != described)
            && let Some(entry) = self.take(name)
        {
            self.put(name, Entry { described, ..entry });
        }
    }

    /// One range from each list of pools, or none at all, for this version of a Node that has none.
    /// Asking again for the same version gives the same answer.
    pub fn reserve(
        &mut self,
        name: &str,
        version: &str,
        wanted: &[Vec<Pool>],
        services: &[IpNet],
    ) -> Result<Vec<Assignment>, Refusal> {
        let entry = self.nodes.get(name).ok_or(Refusal::Stale)?;
        if entry.observed.version != version || !entry.observed.ranges.is_empty() {
            return Err(Refusal::Stale);
        }
        if !entry.reserved.is_empty() {
            return Ok(entry.reserved.clone());
        }
        let mut reserved = Vec::new();
        for pools in wanted {
            let found = pools.iter().find_map(|pool| {
                Some(Assignment { range: self.free_range(*pool, services)?, pool: *pool })
            });
            match (found, pools.first()) {
                (None, Some(best)) => return Err(self.refusal(*best)),
                (found, _) => reserved.extend(found),
            }
        }
        for one in &reserved {
            self.wake(one.range);
        }
        if let Some(entry) = self.take(name) {
            self.put(name, Entry { reserved: reserved.clone(), ..entry });
        }
        Ok(reserved)
    }

    fn free_range(&self, pool: Pool, services: &[IpNet]) -> Option<IpNet> {
        let in_use = |block: IpNet| {
            let service = services.iter().find(|service| overlap(**service, block));
            service.map(|service| larger(*service, block)).or_else(|| self.taken.obstacle(block))
        };
        if pool.exact {
            return in_use(pool.prefix).is_none().then_some(pool.prefix);
        }
        let obstacle = |block| in_use(block).or_else(|| self.addresses.obstacle(block));
        let obstacle_or_resting = |block| obstacle(block).or_else(|| self.resting.obstacle(block));

        // Gaps below the highest range were probably freed, perhaps under an earlier leader.
        let highest = self.taken.inside(pool.prefix).next_back();
        let mut starts = highest.into_iter().chain([pool.prefix]).map(|start| start.network());
        starts.find_map(|at| first_free(pool.prefix, pool.mask, at, obstacle_or_resting)).or_else(
            || {
                let freed = self.resting_order.iter().filter(|freed| overlap(**freed, pool.prefix));
                freed.copied().find_map(|freed| {
                    let length = freed.prefix_len().clamp(pool.prefix.prefix_len(), pool.mask);
                    let region = around(freed.network().max(pool.prefix.network()), length)?;
                    first_free(region, pool.mask, region.network(), obstacle)
                })
            },
        )
    }

    fn refusal(&self, pool: Pool) -> Refusal {
        if !pool.exact {
            return Refusal::Exhausted(pool);
        }
        let range = pool.prefix;
        let holds = |entry: &Entry| entry.ranges().any(|held| overlap(held, range));
        let holder = match self.nodes.iter().find(|(_, entry)| holds(entry)) {
            Some((name, _)) => {
                format!("that of Node {name}; delete that Node if its machine is gone")
            }
            None => "--service-cluster-ip-range".to_owned(),
        };
        Refusal::Taken { range, holder }
    }

    /// A range in use again loses its place in the line.
    fn wake(&mut self, range: IpNet) {
        if self.resting.obstacle(range).is_some() {
            let resting = &mut self.resting;
            self.resting_order.retain(|freed| {
                let reused = range.contains(freed);
                if reused {
                    resting.remove(*freed);
                }
                !reused
            });
        }
    }

    fn take(&mut self, name: &str) -> Option<Entry> {
        let entry = self.nodes.remove(name)?;
        entry.ranges().for_each(|range| self.taken.remove(range));
        entry.addresses().for_each(|address| self.addresses.remove(address));
        Some(entry)
    }

    fn put(&mut self, name: &str, entry: Entry) {
        entry.ranges().for_each(|range| self.taken.insert(range));
        entry.addresses().for_each(|address| self.addresses.insert(address));
        self.nodes.insert(name.to_owned(), entry);
    }
}

fn larger(a: IpNet, b: IpNet) -> IpNet {
    if a.prefix_len() < b.prefix_len() { a } else { b }
}

/// The first block from `start` on without an obstacle. Each step passes a whole obstacle.
fn first_free(
    region: IpNet,
    mask: u8,
    start: IpAddr,
    obstacle: impl Fn(IpNet) -> Option<IpNet>,
) -> Option<IpNet> {
    let mut block = around(start, mask)?;
    while region.contains(&block) {
        match obstacle(block) {
            Some(obstacle) => block = around(after(obstacle)?, mask)?,
            None => return Some(block),
        }
    }
    None
}

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;
