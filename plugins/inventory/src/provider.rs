//! The provider: a Node's machine as its record describes it.
//!
//! It never says "gone". Nothing shows that a list has every machine which exists.

use wasm_ccm_sdk::{Address, Failure, Instance, Instances, Node, Power, Query, Verdict};

use crate::Inventory;
use crate::config::{ADDRESS_TYPES, Config};
use crate::list::{List, Search};
use crate::record::{Record, pairs};

impl Instances for Inventory {
    fn lookup(&self, query: &Query, nodes: &[Node]) -> Result<Vec<Verdict>, Failure> {
        let config = &self.config;
        let provider = config.provider.as_ref().ok_or_else(no_provider)?;
        let mut list = None;
        let mut verdict = |node: &Node| {
            let id = node.provider_id.as_deref().unwrap_or_default();
            if !id.is_empty() && !id.starts_with(&provider.id_prefix) {
                return Ok(Verdict::NotMine);
            }
            let max_age = query.max_age().min(config.max_age);
            let list = list.get_or_insert_with(|| List::shared(config, max_age));
            match list.as_ref().map_err(Clone::clone)?.search(config, node, None)? {
                Search::Found(record) => {
                    instance(config, &provider.id_prefix, record).map(Verdict::Found)
                }
                Search::Missing(detail) => Ok(Verdict::not_seen(detail)),
            }
        };
        Ok(nodes.iter().map(|node| verdict(node).into()).collect())
    }
}

fn instance(config: &Config, id_prefix: &str, record: &Record) -> Result<Instance, Failure> {
    let values = record.values()?;
    let machine = values.machine.as_ref().ok_or_else(no_provider)?;
    let addresses = machine.addresses.iter().zip(ADDRESS_TYPES);
    let addresses = addresses
        .flat_map(|(values, (_, kind))| values.iter().map(move |value| Address::new(kind, value)));
    let mut facts = vec![("instanceID".to_owned(), record.id.clone())];
    facts.extend(pairs(&config.facts, &values.facts));
    Ok(Instance {
        addresses: addresses.collect(),
        zone: machine.zone.clone(),
        region: machine.region.clone(),
        instance_type: machine.instance_type.clone(),
        power: match machine.running {
            Some(true) => Power::Running,
            Some(false) => Power::Stopped,
            None => Power::Unknown,
        },
        labels: pairs(&config.labels, &values.labels),
        annotations: pairs(&config.annotations, &values.annotations),
        facts,
        ..Instance::new(format!("{id_prefix}{}", record.id))
    })
}

fn no_provider() -> Failure {
    Failure::permanent("the config has no `provider`")
}
