//! The policy: a Node's facts, labels, annotations and taints from its record.

use wasm_ccm_rule_language::names;
use wasm_ccm_sdk::{Failure, Instance, Node, Outcome, Policy, WantedTaint};

use crate::Inventory;
use crate::list::{List, Search};
use crate::record::pairs;

impl Policy for Inventory {
    fn evaluate(&self, node: &Node, instance: &Instance) -> Result<Outcome, Failure> {
        let config = &self.config;
        let list = self.list.get_or_init(|| List::shared(config, config.max_age));
        let list = list.as_ref().map_err(Clone::clone)?;
        let values = match list.search(config, node, Some(instance))? {
            Search::Found(record) => record.values()?,
            // An empty outcome would strip the Node, and a list can be partial without a sign.
            Search::Missing(detail) => return Err(Failure::retryable(detail)),
        };
        let taints = pairs(&config.taints, &values.taints).into_iter().map(|(key, text)| {
            let taint = names::taint(&key, &text).map_err(Failure::permanent)?;
            Ok(WantedTaint { taint, keep: true })
        });
        Ok(Outcome {
            facts: pairs(&config.facts, &values.facts),
            labels: pairs(&config.labels, &values.labels),
            annotations: pairs(&config.annotations, &values.annotations),
            taints: taints.collect::<Result<_, Failure>>()?,
            ..Outcome::default()
        })
    }
}
