//! The `lifecycle` section of the host config.

use std::time::Duration;

use serde::Deserialize;

use crate::units;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LifecycleConfig {
    /// How long the leader must have seen a Node, and seen it not Ready, before it may go.
    #[serde(deserialize_with = "units::duration")]
    pub grace_period: Duration,
    /// The least time between the two reports that a deletion needs.
    #[serde(deserialize_with = "units::duration")]
    pub confirm_after: Duration,
    pub budget: BudgetConfig,
    /// Delete a Node that was never initialized and that a complete search does not find.
    pub delete_absent: bool,
    /// Delete the Node of an evicted spot machine, even if it is Ready.
    pub delete_evicted: bool,
    /// Delete a Node whose machine has another instance ID than at first, even if it is Ready.
    pub delete_replaced: bool,
}

/// The larger of `nodes` and `percent` may be deleted at once.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct BudgetConfig {
    pub nodes: u32,
    pub percent: u8,
    /// The time in which a spent budget becomes whole again.
    #[serde(deserialize_with = "units::duration")]
    pub refill: Duration,
}

impl Default for LifecycleConfig {
    fn default() -> Self {
        Self {
            grace_period: Duration::from_secs(60),
            confirm_after: Duration::from_secs(10),
            budget: BudgetConfig::default(),
            delete_absent: false,
            delete_evicted: false,
            delete_replaced: false,
        }
    }
}

impl Default for BudgetConfig {
    fn default() -> Self {
        Self { nodes: 3, percent: 10, refill: Duration::from_secs(600) }
    }
}

impl LifecycleConfig {
    pub fn check(&self) -> Result<(), String> {
        if self.budget.percent > 100 || self.budget.refill.is_zero() {
            return Err("lifecycle.budget needs a percent from 0 to 100, and a refill above zero"
                .to_owned());
        }
        Ok(())
    }

    pub fn checks_ready_nodes(&self) -> bool {
        self.delete_evicted || self.delete_replaced
    }
}
