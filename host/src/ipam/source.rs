//! Where the address plan comes from: the flags, and a provider for what they leave out.

use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::plan::Plan;
use super::prefixes::same_family;
use crate::backoff::Backoff;
use crate::config::grant::Role;
use crate::plugins::set::{Entry, PluginSet};
use crate::settings::{AllocatorType, Settings};
use crate::text;

#[derive(Debug, Default)]
pub struct Ranges {
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
}

pub fn has_provider(plugins: &PluginSet) -> bool {
    plugins.with_role(Role::Instances).next().is_some()
}

/// Sends the plan, or why there is none, whenever it changes. A failure never replaces a plan.
pub(super) async fn follow(
    settings: &Settings,
    mut plugins: watch::Receiver<Arc<PluginSet>>,
    plans: mpsc::UnboundedSender<Result<Plan, String>>,
) {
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
            let mut plan = complete(&flags, &set).await;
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

async fn complete(flags: &Plan, plugins: &PluginSet) -> Result<Plan, String> {
    let ranges = provider_ranges(plugins).await.map_err(|problem| {
        format!(
            "cannot learn the cluster's ranges from its provider ({problem}); to do without it, \
             set both --cluster-cidr and --service-cluster-ip-range"
        )
    })?;
    let or = |given: &Vec<IpNet>, other| if given.is_empty() { other } else { given.clone() };
    let (pods, services) = (or(&flags.pods, ranges.pods), or(&flags.services, ranges.services));
    let has_offers = flags.settings.allocator == AllocatorType::Cloud && has_provider(plugins);
    if pods.is_empty() && !has_offers {
        return Err("no provider knows the cluster's pod ranges; set --cluster-cidr".to_owned());
    }
    Ok(Plan { pods, services, settings: flags.settings })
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
    Ok(Ranges { pods: parse(&ranges.pods)?, services: parse(&ranges.services)? })
}

fn parse(list: &[String]) -> Result<Vec<IpNet>, String> {
    let prefixes = list.iter().map(|item| match item.trim().parse::<IpNet>() {
        Ok(prefix) => Ok(prefix.trunc()),
        Err(_) => Err(format!("`{}` is not a prefix", text::printable(item))),
    });
    let prefixes: Vec<IpNet> = prefixes.collect::<Result<_, _>>()?;
    match prefixes[..] {
        [] | [_] => Ok(prefixes),
        [first, second] if !same_family(first, second) => Ok(prefixes),
        _ => Err("it gives more than one range of an IP family".to_owned()),
    }
}
