//! Drives the allocator against a model of the API server, whose watch lags and whose writes may
//! fail, or land at any later time.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const NAMES: usize = 14;

struct Write {
    name: String,
    version: String,
    ranges: Vec<IpNet>,
}

struct World {
    random: Rng,
    version: u64,
    stored: BTreeMap<String, ObservedNode>,
    /// Watch events that the leader has not yet seen.
    events: VecDeque<(String, Option<ObservedNode>)>,
    in_flight: Vec<Write>,
    seen: BTreeMap<String, ObservedNode>,
    allocator: Allocator,
    pools: [Pool; 2],
    services: [IpNet; 2],
    assigned: usize,
    refused: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let pool =
            |prefix: &str, mask| Pool { prefix: prefix.parse().unwrap(), mask, exact: false };
        Self {
            random: Rng::with_seed(seed),
            version: 0,
            stored: BTreeMap::new(),
            events: VecDeque::new(),
            in_flight: Vec::new(),
            seen: BTreeMap::new(),
            allocator: Allocator::default(),
            pools: [pool("10.0.0.0/21", 24), pool("fd00::/76", 80)],
            services: ["10.0.3.0/26", "fd00:0:0:0:4::/79"].map(|range| range.parse().unwrap()),
            assigned: 0,
            refused: 0,
        }
    }

    fn store(&mut self, name: &str, ranges: Vec<IpNet>) {
        self.version += 1;
        let node =
            ObservedNode { version: self.version.to_string(), ranges, addresses: Vec::new() };
        self.stored.insert(name.to_owned(), node.clone());
        self.events.push_back((name.to_owned(), Some(node)));
    }

    fn deliver(&mut self, count: usize) {
        for (name, node) in self.events.drain(..count.min(self.events.len())) {
            if let Some(node) = node {
                self.allocator.observe(&name, node.clone());
                self.seen.insert(name, node);
            } else {
                self.allocator.forget(&name);
                self.seen.remove(&name);
            }
        }
    }

    fn reconcile(&mut self, name: &str) {
        let Some(node) = self.seen.get(name).filter(|node| node.ranges.is_empty()) else { return };
        let wanted = self.pools.map(|pool| vec![pool]);
        match self.allocator.reserve(name, &node.version, &wanted, &self.services) {
            Ok(assignments) => {
                let ranges: Vec<_> = assignments.iter().map(|one| one.range).collect();
                assert_eq!(ranges.len(), 2);
                for (range, pool) in ranges.iter().zip(self.pools) {
                    assert!(pool.prefix.contains(range) && range.prefix_len() == pool.mask);
                }
                self.in_flight.push(Write {
                    name: name.into(),
                    version: node.version.clone(),
                    ranges,
                });
            }
            Err(refusal) => assert!(matches!(refusal, Refusal::Exhausted(_)), "{refusal}"),
        }
    }

    fn land(&mut self, write: Write) {
        if self.stored.get(&write.name).is_some_and(|node| node.version == write.version) {
            self.store(&write.name, write.ranges);
            self.assigned += 1;
        }
    }

    fn move_versions_of_nodes_without_ranges(&mut self) {
        for (name, node) in self.stored.clone() {
            if node.ranges.is_empty() {
                self.store(&name, Vec::new());
            }
        }
    }

    /// The predecessor's writes stay in flight.
    fn restart(&mut self) {
        self.move_versions_of_nodes_without_ranges();
        (self.allocator, self.seen) = Default::default();
        self.events = self.stored.iter().map(|(k, node)| (k.clone(), Some(node.clone()))).collect();
        self.deliver(usize::MAX);
        self.pools[0].mask = self.random.u8(23..=25);
        self.pools[1].mask = self.random.u8(79..=81);
    }

    fn step(&mut self) {
        let name = format!("w{}", self.random.usize(..NAMES));
        match self.random.u8(..100) {
            // A join, or a change by somebody else.
            0..15 => {
                let ranges = self.stored.get(&name).map(|node| node.ranges.clone());
                self.store(&name, ranges.unwrap_or_default());
            }
            15..21 if self.stored.remove(&name).is_some() => self.events.push_back((name, None)),
            21..41 => self.deliver(2),
            41..80 => self.reconcile(&name),
            action @ 80..98 if !self.in_flight.is_empty() => {
                let write = self.in_flight.swap_remove(self.random.usize(..self.in_flight.len()));
                if action < 94 {
                    self.land(write);
                }
            }
            98.. => self.restart(),
            _ => {}
        }
    }

    fn in_use(&self) -> Vec<IpNet> {
        self.stored.values().flat_map(|node| node.ranges.clone()).chain(self.services).collect()
    }

    fn assert_no_overlap(&self) {
        let ranges = self.in_use();
        for (index, a) in ranges.iter().enumerate() {
            assert!(ranges[..index].iter().all(|b| !overlap(*a, *b)), "{a} in {:?}", self.stored);
        }
    }

    /// Without a restart, which would hide a leak: new Nodes must get every last free block.
    fn assert_no_leak(&mut self) {
        self.move_versions_of_nodes_without_ranges();
        self.deliver(usize::MAX);
        let in_use = self.in_use();
        for pool in self.pools {
            let blocks = pool.prefix.subnets(pool.mask).unwrap();
            let free: Vec<_> = blocks.filter(|b| in_use.iter().all(|r| !overlap(*r, *b))).collect();
            let mut given = Vec::new();
            for number in 0..=free.len() {
                let name = format!("{}-{number}", pool.prefix);
                self.allocator.observe(&name, ObservedNode::default());
                match self.allocator.reserve(&name, "", &[vec![pool]], &self.services) {
                    Ok(assignments) => given.push(assignments[0].range),
                    Err(_) => self.refused += 1,
                }
            }
            given.sort();
            assert_eq!(given, free);
        }
    }
}

#[test]
fn no_history_leads_to_an_overlap_or_a_leak() {
    let mut assigned = 0;
    for seed in 0..200 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..400 {
            world.step();
            world.assert_no_overlap();
        }
        world.assert_no_leak();
        assert_eq!(world.refused, 2);
        assigned += world.assigned;
    }
    assert!(assigned > 1000, "the histories hardly assign anything: {assigned}");
}
