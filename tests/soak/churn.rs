//! What kubelets, an autoscaler and the cluster's users do meanwhile.

pub mod certificates;
pub mod nodes;
pub mod services;

use std::cell::Cell;

use fastrand::Rng;

use crate::history::{Pool, Serial, now};
use crate::settings::{BUDGET, FORBIDDEN_LABEL, FORBIDDEN_TAINT};
use crate::world::{World, pause};

/// Beside the Nodes that stay for the whole soak.
const MOST_CHURNED: usize = 18;
const FEWEST_CHURNED: usize = 10;
/// With the anchors and baits, more than any plugin may disrupt in the largest cluster.
const STEADY: usize = 8;
const MOST_SERVICES: usize = 5;

/// How long a destroyed machine's Node stays Ready, which delays the deletion of others.
#[derive(Clone, Copy, PartialEq)]
pub enum Lag {
    None,
    Random,
}

pub struct Churn<'a> {
    world: &'a World,
    rng: Rng,
    /// For each pool, a Node that is always Ready.
    pub anchors: Vec<Serial>,
    /// For each pool that has a judge, a Node that is never Ready although its machine runs. A
    /// cloud fault that is taken for proof deletes it.
    pub baits: Vec<Serial>,
    /// Nodes on GCE that are always Ready and ask for no certificate, so any address will do.
    pub steady: Vec<Serial>,
    /// The Nodes whose machines exist and are fair game.
    churned: Vec<Serial>,
    /// Nodes that still look Ready although their machine is gone.
    dying: Vec<Serial>,
}

impl<'a> Churn<'a> {
    /// Registers the first Nodes and Services.
    pub async fn populate(world: &'a World, rng: Rng) -> Self {
        let (anchors, baits, steady, churned, dying) = Default::default();
        let mut churn = Self { world, rng, anchors, baits, steady, churned, dying };
        let (label, taint) =
            (format!("label {FORBIDDEN_LABEL}"), format!("taint {FORBIDDEN_TAINT}"));
        let deeds = [Some("panic"), Some(&*label), Some(&*taint), None];
        for (pool, deed) in Pool::ALL.into_iter().zip(deeds) {
            let anchor = nodes::join(world, pool, &format!("{}-anchor", pool.name())).await;
            nodes::set_deed(world, anchor, deed).await;
            churn.anchors.push(anchor);
            if pool != Pool::Metal {
                let role = if pool == Pool::Gce { "spot-bait" } else { "bait" };
                let bait = nodes::join(world, pool, &format!("{}-{role}", pool.name())).await;
                nodes::set_ready(world, bait, false).await;
                churn.baits.push(bait);
            }
        }
        for number in 1..=STEADY {
            churn.steady.push(nodes::join(world, Pool::Gce, &format!("gce-steady-{number}")).await);
        }
        nodes::join_without_machine(world, Pool::Gce, "ghost").await;
        for pool in Pool::ALL.into_iter().cycle().take(FEWEST_CHURNED) {
            churn.join(pool).await;
        }
        for flavor in services::Flavor::ALL {
            services::create(world, flavor).await;
        }
        churn
    }

    /// Takes steps until `faults` is over, and leaves nothing half done.
    pub async fn during(&mut self, lag: Lag, faults: impl Future<Output = ()>) {
        let done = Cell::new(false);
        let steps = async {
            services::retire_oldest(self.world, false).await;
            while !done.get() {
                self.step().await;
                if lag == Lag::None {
                    self.notice_the_dead().await;
                }
                pause(0.1 + 0.4 * self.rng.f64()).await;
            }
            self.notice_the_dead().await;
        };
        tokio::join!(steps, async {
            faults.await;
            done.set(true);
        });
    }

    async fn step(&mut self) {
        let world = self.world;
        let pool = Pool::ALL[self.rng.usize(..Pool::ALL.len())];
        if self.churned.len() < FEWEST_CHURNED {
            return self.join(pool).await;
        }
        let index = self.rng.usize(..self.churned.len());
        let serial = self.churned[index];
        let member = world.history().members[&serial].clone();
        match self.rng.u8(..100) {
            0..22 if self.churned.len() < MOST_CHURNED => self.join(pool).await,
            0..30 => self.destroy(serial),
            30..36 => {
                self.churned.swap_remove(index);
                nodes::retire(world, serial).await;
            }
            36..42 if !member.stopped => self.churned[index] = nodes::rejoin(world, serial).await,
            36..52 => nodes::set_power(world, serial, member.stopped).await,
            52..62 if !member.stopped => {
                nodes::set_ready(world, serial, member.not_ready_since.is_some()).await;
            }
            52..70 => nodes::heartbeat(world, serial).await,
            70..76 => nodes::strip_label(world, serial).await,
            76..90 => self.notice_the_dead().await,
            90..98 => self.change_services().await,
            _ => certificates::request(world, self.anchors[pool as usize]).await,
        }
    }

    /// Adds a Node to each pool.
    pub async fn grow(&mut self) -> Vec<Serial> {
        for pool in Pool::ALL {
            self.join(pool).await;
        }
        self.churned[self.churned.len() - Pool::ALL.len()..].to_vec()
    }

    /// Has the kubelet of a Node that is no longer there register again.
    pub async fn register_again(&mut self, lost: Serial) -> Serial {
        let serial = nodes::register_again(self.world, lost).await;
        self.churned.retain(|other| *other != lost);
        self.churned.push(serial);
        serial
    }

    /// Takes the lowest name that is free, so that names return with other machines.
    async fn join(&mut self, pool: Pool) {
        /// The time in which a cloud can make and boot a machine.
        const BOOT_TIME: f64 = 10.0;
        let name = {
            let history = self.world.history();
            let nodes = history.nodes();
            let taken = history.members.iter().filter(|(serial, member)| {
                let ended = member.destroyed_at.or(member.removed_at);
                // The steps that a dying Node has left go by its name, and would hit its successor.
                let is_in_play = nodes.contains_key(serial) || self.dying.contains(serial);
                is_in_play || ended.is_none_or(|at| now() < at + BOOT_TIME)
            });
            let taken: Vec<&String> = taken.map(|(_, member)| &member.name).collect();
            let mut names = (1..).map(|number| format!("{}-{number}", pool.name()));
            names.find(|name| !taken.contains(&name)).expect("names never run out")
        };
        self.churned.push(nodes::join(self.world, pool, &name).await);
    }

    fn destroy(&mut self, serial: Serial) {
        self.churned.retain(|other| *other != serial);
        self.dying.push(serial);
        nodes::destroy(self.world, serial);
    }

    /// More than the deletion budget allows at once.
    pub async fn lose_many_machines(&mut self) {
        let mut judged = self.churned.clone();
        judged.retain(|serial| self.world.history().members[serial].pool != Pool::Metal);
        judged.into_iter().take(2 * BUDGET + 1).for_each(|serial| self.destroy(serial));
        self.notice_the_dead().await;
    }

    /// Marks the Nodes of destroyed machines not Ready, and removes those that no host may.
    async fn notice_the_dead(&mut self) {
        for serial in std::mem::take(&mut self.dying) {
            nodes::set_ready(self.world, serial, false).await;
            let is_judged = {
                let history = self.world.history();
                history.members[&serial].pool != Pool::Metal
                    && history.nodes().get(&serial).is_some_and(|node| node.is_open())
            };
            if !is_judged {
                nodes::remove(self.world, serial).await;
            }
        }
    }

    async fn change_services(&mut self) {
        if services::in_use(self.world).len() < self.rng.usize(2..=MOST_SERVICES) {
            let flavors = services::Flavor::ALL;
            services::create(self.world, flavors[self.rng.usize(..flavors.len())]).await;
        } else {
            services::retire_oldest(self.world, self.rng.bool()).await;
        }
    }
}
