//! The target pool behind an external balancer.

use serde_json::{Value, json};

use super::backends::Backends;
use super::cloud::{Step, items, merged, path_in};
use super::{Goal, Pass};
use crate::operation::Write;

/// The API refuses a larger insert.
const MOST_AT_CREATION: usize = 200;

impl Pass<'_> {
    /// Returns the fields of a forwarding rule that leads to the pool.
    pub(super) fn ensure_pool(&self, goal: &Goal) -> Step<Value> {
        let Goal { wish, backends, address, .. } = goal;
        let path = self.parts.pool();
        let pool = self.claim(&path)?;
        let check = self.ensure_check(wish)?;
        let wanted = backends.usable.iter().map(|machine| machine.location.path());
        let [low, high] = [wish.ports.first(), wish.ports.last()].map(|port| port.unwrap_or(&0));
        let rule = json!({
            "loadBalancingScheme": "EXTERNAL",
            "target": path,
            "IPProtocol": wish.protocol,
            "portRange": format!("{low}-{high}"),
        });
        let rule = merged(rule, &address.place.as_field());

        // Affinity cannot be edited. The API does not always show it, which is no reason to rebuild.
        if pool["sessionAffinity"].as_str().is_some_and(|shown| shown != wish.affinity()) {
            self.remove_all_rules(goal, &rule)?;
            self.cloud.delete(&path)?;
        }
        if self.cloud.read(&path)?.is_null() {
            let pool = json!({
                "description": self.parts.description(),
                "sessionAffinity": wish.affinity(),
                "healthChecks": [check],
                "instances": wanted.take(MOST_AT_CREATION).collect::<Value>(),
            });
            self.cloud.apply(Write::insert(&path, &pool))?;
        }
        let pool = self.cloud.read(&path)?;
        self.set_check(&path, &pool, &check)?;
        self.set_pool_members(&pool, backends)?;
        Ok(rule)
    }

    pub(super) fn set_pool_members(&self, pool: &Value, backends: &Backends) -> Step<()> {
        let present = items(&pool["instances"]).iter().map(|vm| path_in(vm).to_owned()).collect();
        let wanted = backends.usable.iter().map(|machine| machine.location.path()).collect();
        let verbs = ["addInstance", "removeInstance"];
        self.set_members(&self.parts.pool(), verbs, &present, &wanted, backends).map(drop)
    }

    /// A pool takes one check. Between the two writes it counts every member as healthy.
    fn set_check(&self, path: &str, pool: &Value, wanted: &str) -> Step<()> {
        let change = |verb, check: &str| {
            let body = json!({"healthChecks": [{"healthCheck": check}]});
            self.cloud.apply(Write::verb(path, verb, &body))
        };
        match items(&pool["healthChecks"]).first().map(path_in) {
            Some(present) if present == wanted => return Ok(()),
            Some(other) => change("removeHealthCheck", other)?,
            None => {}
        }
        change("addHealthCheck", wanted)
    }
}
