//! Ways to make the real binary wrong from outside, to show that the checker notices.

use futures::FutureExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, Patch};
use serde_json::json;

use crate::checker::Invariant;
use crate::churn::{Churn, Lag, nodes};
use crate::history::{Pool, Replica};
use crate::report::Report;
use crate::world::{World, within};
use crate::{replicas, rounds};

const PATIENCE: f64 = 180.0;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Sabotage {
    /// One replica runs without leader election (invariant 5)
    TwoLeaders,
    /// A cloud proves a running machine gone (invariant 3)
    LyingCloud,
    /// A replica's credentials give a Node another's pod range (invariant 4)
    RogueRange,
}

impl Sabotage {
    pub fn invariant(self) -> Invariant {
        match self {
            Self::TwoLeaders => Invariant::OneWriter,
            Self::LyingCloud => Invariant::Deletion,
            Self::RogueRange => Invariant::Ranges,
        }
    }

    pub fn flag(self, replica: Replica) -> Option<&'static str> {
        matches!((self, replica), (Self::TwoLeaders, 0)).then_some("--leader-elect=false")
    }

    pub fn is_caught(self, report: &Report) -> bool {
        report.finds_broken(self.invariant())
    }

    /// Churns without faults until the checker has noticed.
    pub async fn run(self, world: &World, seed: u64) {
        let mut churn = Churn::populate(world, fastrand::Rng::with_seed(seed)).await;
        match self {
            Self::TwoLeaders => {}
            Self::LyingCloud => {
                rounds::settle(world).await;
                let bait = world.history().members[&churn.baits[0]].clone();
                world.clouds.destroy(&bait);
            }
            Self::RogueRange => {
                rounds::settle(world).await;
                let range = world.history().nodes()[&churn.anchors[0]].ranges[0];
                nodes::join_without_machine(world, Pool::Gce, "rogue").await;
                let api = Api::<Node>::all(replicas::identity(&world.plane, 0).client().await);
                let patch = Patch::Merge(json!({"spec": {"podCIDR": range, "podCIDRs": [range]}}));
                api.patch("rogue", &Default::default(), &patch).await.expect("assign a range");
            }
        }
        let caught = within(PATIENCE, || self.is_caught(&Report::of(&world.history())));
        churn.during(Lag::Random, caught.map(drop)).await;
    }
}
