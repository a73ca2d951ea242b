//! Where the address plan comes from: the flags, and a provider for what they leave out.

use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::mpsc;
use tokio::time::sleep;
use wasm_ccm_base::backoff::Backoff;
use wasm_ccm_base::settings::{AllocatorType, IpamSettings};
use wasm_ccm_base::text;
use wasm_ccm_config::grant::Role;
use wasm_ccm_kube::node::Node;
use wasm_ccm_plugins::set::{Entry, PluginSet};

use super::plan::Plan;
use super::prefixes::same_family;
use super::record;
use crate::leader::Leader;

#[derive(Debug, Default)]
pub struct Ranges {
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
    /// The size of a Node's range, for those of `pods` that name one.
    pub mask_sizes: Vec<(IpNet, u8)>,
    /// Sizes that count instead, as long as some Node has a range of that size.
    pub former_mask_sizes: Vec<(IpNet, u8)>,
}

pub fn has_provider(plugins: &PluginSet) -> bool {
    plugins.with_role(Role::Instances).next().is_some()
}

/// Sends the plan, or why there is none, whenever it changes. A failure never replaces a plan.
pub(super) async fn follow(leader: &Leader, plans: mpsc::UnboundedSender<Result<Plan, String>>) {
    let (settings, mut plugins) = (&leader.settings, leader.plugins.clone());
    let flags = Plan {
        pods: settings.cluster_cidrs.clone(),
        services: settings.service_cidrs.clone(),
        settings: settings.ipam,
    };
    if !flags.pods.is_empty() && !flags.services.is_empty() {
        let _ = plans.send(Ok(flags));
        return;
    }
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
    let mut sent = None;
    loop {
        let set = plugins.borrow_and_update().clone();
        let mut delay = settings.node_refresh.max(Duration::from_secs(1));
        if set.with_role(Role::Instances).all(|provider| provider.loading_until.is_none()) {
            let mut plan = complete(&flags, &set, &leader.nodes.list()).await;
            if let Err(problem) = &plan {
                tracing::warn!("{problem}");
                delay = backoff.next_delay();
                if let Some(Ok(earlier)) = &sent {
                    plan = Ok(Plan::clone(earlier));
                }
            } else {
                backoff.reset();
            }
            if sent.as_ref() != Some(&plan) {
                let _ = plans.send(sent.insert(plan).clone());
            }
        }
        tokio::select! {
            Ok(()) = plugins.changed() => {}
            () = sleep(delay) => {}
        }
    }
}

async fn complete(flags: &Plan, plugins: &PluginSet, nodes: &[Arc<Node>]) -> Result<Plan, String> {
    let mut ranges = provider_ranges(plugins).await.map_err(|problem| {
        format!(
            "cannot learn the cluster's ranges from its provider ({problem}); to do without it, \
             set both --cluster-cidr and --service-cluster-ip-range"
        )
    })?;
    let mut settings = flags.settings;
    // The sizes go with the provider's ranges.
    if flags.pods.is_empty() {
        ranges.former_mask_sizes.retain(|(pool, size)| {
            let mut held = nodes.iter().flat_map(|node| record::ranges(node));
            held.any(|range| same_family(range, *pool) && range.prefix_len() == *size)
        });
        settings =
            with_mask_sizes(settings, &[ranges.former_mask_sizes, ranges.mask_sizes].concat());
    }
    let or = |given: &Vec<IpNet>, other| if given.is_empty() { other } else { given.clone() };
    let (pods, services) = (or(&flags.pods, ranges.pods), or(&flags.services, ranges.services));
    let has_offers = flags.settings.allocator == AllocatorType::Cloud && has_provider(plugins);
    if pods.is_empty() && !has_offers {
        return Err("no provider knows the cluster's pod ranges; set --cluster-cidr".to_owned());
    }
    Ok(Plan { pods, services, settings })
}

/// Fills in the sizes that no flag gives, with the first of each family.
fn with_mask_sizes(mut settings: IpamSettings, sizes: &[(IpNet, u8)]) -> IpamSettings {
    let first = |is_ipv4| sizes.iter().find(|it| it.0.addr().is_ipv4() == is_ipv4).map(|it| it.1);
    settings.mask_size_ipv4 = settings.mask_size_ipv4.or(first(true));
    if !settings.has_ipv6_flag {
        settings.mask_size_ipv6 = first(false).or(settings.mask_size_ipv6);
    }
    settings
}

/// The answer of the first provider that has one. Empty if none does.
pub async fn provider_ranges(plugins: &PluginSet) -> Result<Ranges, String> {
    for provider in plugins.with_role(Role::Instances) {
        let ranges =
            ask(provider).await.map_err(|problem| format!("{}: {problem}", provider.name))?;
        if !ranges.pods.is_empty() || !ranges.services.is_empty() {
            return Ok(ranges);
        }
    }
    Ok(Ranges::default())
}

async fn ask(provider: &Entry) -> Result<Ranges, String> {
    let running = provider.running.as_ref().ok_or_else(|| provider.why_not_running().message)?;
    if !running.plugin.exports().cluster_ranges {
        return Ok(Ranges::default());
    }
    let ranges = running.plugin.cluster_ranges().await.map_err(|failure| failure.message)?;
    read(&ranges.pods, &ranges.services)
}

/// A pod range may be followed by options, as in `10.244.0.0/16 node-mask-size=25`.
fn read(pods: &[String], services: &[String]) -> Result<Ranges, String> {
    let mut ranges = Ranges { pods: parse(pods)?, services: parse(services)?, ..Ranges::default() };
    for (entry, range) in pods.iter().zip(&ranges.pods) {
        for (option, text) in entry.split_whitespace().filter_map(|it| it.split_once('=')) {
            let list = match option {
                "node-mask-size" => &mut ranges.mask_sizes,
                "former-node-mask-size" => &mut ranges.former_mask_sizes,
                _ => continue,
            };
            let sizes = range.prefix_len()..=range.max_prefix_len();
            let size = text.parse().ok().filter(|size| sizes.contains(size)).ok_or_else(|| {
                format!("the node mask size `{}` does not fit {range}", text::printable(text))
            })?;
            list.push((*range, size));
        }
    }
    Ok(ranges)
}

fn parse(list: &[String]) -> Result<Vec<IpNet>, String> {
    let prefixes = list.iter().map(|item| {
        match item.split_whitespace().next().unwrap_or_default().parse::<IpNet>() {
            Ok(prefix) => Ok(prefix.trunc()),
            Err(_) => Err(format!("`{}` is not a prefix", text::printable(item))),
        }
    });
    let prefixes: Vec<IpNet> = prefixes.collect::<Result<_, _>>()?;
    match prefixes[..] {
        [] | [_] => Ok(prefixes),
        [first, second] if !same_family(first, second) => Ok(prefixes),
        _ => Err("it gives more than one range of an IP family".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_providers_mask_size_beats_a_default_but_not_a_flag() {
        let pods = ["10.0.0.0/16 later=1 node-mask-size=25", "fd00::/48 node-mask-size=64"];
        let ranges = read(&pods.map(String::from), &[]).unwrap();
        for (mask_size_ipv4, has_ipv6_flag, expected) in
            [(None, false, [25, 64]), (Some(26), true, [26, 80])]
        {
            let flags = IpamSettings {
                mask_size_ipv4,
                mask_size_ipv6: Some(80),
                has_ipv6_flag,
                ..Default::default()
            };
            let settings = with_mask_sizes(flags, &ranges.mask_sizes);
            assert_eq!([settings.mask_size_ipv4, settings.mask_size_ipv6], expected.map(Some));
        }
        for size in ["15", "33", "big"] {
            assert!(read(&[format!("10.0.0.0/16 node-mask-size={size}")], &[]).is_err(), "{size}");
        }
    }
}
