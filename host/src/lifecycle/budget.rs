//! Limits how fast Nodes are deleted, so that a cloud that wrongly reports all gone does bounded harm.

use tokio::time::Instant;

use super::config::BudgetConfig;

/// Counts what has been spent, so that raising the budget takes effect at once.
pub struct Budget {
    spent: f64,
    as_of: Instant,
}

impl Budget {
    pub fn new(now: Instant) -> Self {
        Self { spent: 0.0, as_of: now }
    }

    /// How many of the cluster's `nodes` may be deleted now.
    pub fn available(&mut self, config: &BudgetConfig, nodes: usize, now: Instant) -> usize {
        let whole = whole(config, nodes);
        let refilled = whole * now.duration_since(self.as_of).div_duration_f64(config.refill);
        (self.spent, self.as_of) = ((self.spent - refilled).max(0.0), now);
        (whole - self.spent) as usize
    }

    fn take(&mut self, config: &BudgetConfig, nodes: usize, now: Instant) -> bool {
        let allowed = self.available(config, nodes, now) > 0;
        self.spent += f64::from(allowed);
        allowed
    }

    /// Charges a Node once, however often its deletion fails. Else one that the API server will
    /// not delete would take every refill from the others.
    pub fn take_once(
        &mut self,
        paid: &mut bool,
        config: &BudgetConfig,
        nodes: usize,
        now: Instant,
    ) -> bool {
        *paid = (*paid && whole(config, nodes) > 0.0) || self.take(config, nodes, now);
        *paid
    }
}

fn whole(config: &BudgetConfig, nodes: usize) -> f64 {
    f64::from(config.nodes).max((nodes * usize::from(config.percent) / 100) as f64)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn it_allows_a_burst_then_refills_with_time_but_never_beyond_whole() {
        let (config, start) = (BudgetConfig::default(), Instant::now());
        let mut budget = Budget::new(start);
        let mut taken = |nodes, seconds| {
            (0..500)
                .filter(|_| budget.take(&config, nodes, start + Duration::from_secs(seconds)))
                .count()
        };
        assert_eq!([taken(8, 0), taken(8, 199), taken(8, 201), taken(8, 90_000)], [3, 0, 1, 3]);
        assert_eq!(taken(1000, 180_000), 100);
    }

    #[test]
    fn a_deletion_that_keeps_failing_is_charged_once() {
        let (config, now) = (BudgetConfig::default(), Instant::now());
        let (mut budget, mut paid) = (Budget::new(now), false);
        assert!((0..10).all(|_| budget.take_once(&mut paid, &config, 8, now)));
        assert_eq!(budget.available(&config, 8, now), 2);
        let stopped = BudgetConfig { nodes: 0, percent: 0, ..config };
        assert!(!budget.take_once(&mut paid, &stopped, 8, now));
    }

    #[test]
    fn a_budget_of_nothing_deletes_nothing() {
        let config = BudgetConfig { nodes: 0, percent: 0, ..BudgetConfig::default() };
        assert!(!Budget::new(Instant::now()).take(&config, 100, Instant::now()));
    }
}
