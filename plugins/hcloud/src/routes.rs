//! Pod routes in the private network, changed one at a time because each change locks it.

use std::cell::LazyCell;
use std::time::Duration;

use serde_json::json;
use wasm_ccm_sdk::cache::{self, notes};
use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::routes::NextHops;
use wasm_ccm_sdk::{
    Failure, FailureKind, Family, Node, Progress, Route, RouteTable, Routes, Target, WantedRoute,
    step,
};

use crate::api::{self, Api, Error};
use crate::network::{self, Network, NetworkRoute};
use crate::servers::{self, Attachment, Inventory};
use crate::{Hcloud, project, provider_id};

const SERVER_AGE: Duration = Duration::from_secs(10);
/// The ID of the network that was last listed, which is the one that the host has decided on.
const LISTED_NETWORK: &str = "routes/network";
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);

fn route_id(network: &Network, route: &NetworkRoute) -> String {
    format!("{}-{} in network {}", route.gateway, route.destination, network.id)
}

impl Routes for Hcloud {
    fn list_routes(&self, nodes: &[Node]) -> Result<RouteTable, Failure> {
        let Some(name) = self.settings.routed_network() else { return Ok(RouteTable::new(&[])) };
        let mut table = RouteTable::new(&[Family::Ipv4]);
        let api = Api::urgent();
        let network = network::fetch(&api, name)?;
        let inventory = Inventory::open(&api, SERVER_AGE, nodes.len())?;

        let (mut gateways, mut found) = (NextHops::new(nodes), Vec::new());
        for node in nodes {
            let id = provider_id::cloud(ProviderId::of(node));
            table.served.extend(id.map(|_| node.name.clone()));
            let server = id.map(|id| inventory.by_id(id)).transpose()?.flatten();
            found.extend(server.as_ref().map(|it| (node, it.id)));
            match server.as_ref().and_then(|server| server.attachment(network.id)) {
                Some(it) => it.addresses().for_each(|ip| gateways.add(ip, node)),
                None => gateways.add_unplaced(node),
            }
        }
        project::CLOUD.add(&found);
        if found.is_empty() && !table.served.is_empty() {
            let ids: Vec<u64> =
                nodes.iter().filter_map(|it| provider_id::cloud(ProviderId::of(it))).collect();
            project::require_any(&api, &ids)?;
        }
        // Another project may well have a network of the same name with the same pod ranges.
        let is_ours = !gateways.is_empty();
        // Routes name no owner, so one that leads to a living server may be another cluster's.
        let everyone = LazyCell::new(|| servers::list(&api, SERVER_AGE));
        let leads_nowhere = |route: &NetworkRoute| {
            everyone.as_ref().is_ok_and(|servers| {
                let attachments = servers.iter().filter_map(|it| it.attachment(network.id));
                attachments.flat_map(Attachment::addresses).all(|ip| ip != route.gateway)
            })
        };
        for route in &network.routes {
            let id = route_id(&network, route);
            let target = if is_ours {
                gateways.target(&route.gateway, &route.destination, || leads_nowhere(route))
            } else {
                Target::Unknown
            };
            table.routes.push(Route { id, destination: route.destination.clone(), target });
        }
        notes::set(LISTED_NETWORK, &network.id, REMEMBERED);

        let requests = 1 + servers::pages().max(1) as u32;
        Ok(table
            .option("network", network.id)
            .option("routes-follow-nodes", true)
            .option("min-resync-ms", api::BUDGET.least_period(requests).as_millis()))
    }

    fn create_routes(&self, routes: &[WantedRoute]) -> Vec<Result<Progress, Failure>> {
        let api = Api::urgent();
        let inventory = Inventory::open(&api, SERVER_AGE, routes.len());
        self.change_each(&api, routes, |network, wanted| {
            create(inventory.as_ref().map_err(Failure::clone)?, network, wanted)
        })
    }

    fn delete_routes(&self, routes: &[Route]) -> Vec<Result<Progress, Failure>> {
        let api = Api::urgent();
        self.change_each(&api, routes, |network, unwanted| {
            let found = network.routes.iter().find(|route| route_id(network, route) == unwanted.id);
            found.cloned().map_or(Ok(()), |route| delete(&api, network, &route))
        })
    }
}

impl Hcloud {
    fn change_each<T>(
        &self,
        api: &Api,
        items: &[T],
        change: impl Fn(&mut Network, &T) -> Result<(), Error>,
    ) -> Vec<Result<Progress, Failure>> {
        let _only_writer = cache::lock("routes");
        let name =
            self.settings.routed_network().ok_or(Failure::permanent("routes are switched off"));
        let mut network = name.and_then(|name| listed_network(api, name)).map_err(Error::Failed);
        let results = items.iter().map(|item| {
            let result = change(network.as_mut().map_err(|error| error.clone())?, item);
            if let Err(error) = &result
                && holds_for_all(error)
            {
                network = Err(error.clone());
            }
            result
        });
        results.map(step::progress).collect()
    }
}

/// The token may have changed to another project's since the routes were listed.
fn listed_network(api: &Api, name: &str) -> Result<Network, Failure> {
    let network = network::fetch(api, name)?;
    match notes::get::<u64>(LISTED_NETWORK) {
        Some(listed) if listed != network.id => Err(Failure::retryable(format!(
            "{name:?} is now network {}, but the routes of network {listed} were listed",
            network.id
        ))),
        _ => Ok(network),
    }
}

/// Whether the remaining routes would only meet the same error.
fn holds_for_all(error: &Error) -> bool {
    match error {
        Error::Unfinished(_) => true,
        Error::Refused { failure, .. } | Error::Failed(failure) => {
            matches!(failure.kind, FailureKind::Throttled | FailureKind::Unauthorized)
        }
    }
}

fn create(inventory: &Inventory, network: &mut Network, wanted: &WantedRoute) -> Result<(), Error> {
    let api = inventory.api;
    if wanted.destination.contains(':') {
        return Err(Failure::permanent("a Hetzner network cannot route IPv6").into());
    }
    let id = provider_id::cloud(ProviderId::of(&wanted.node));
    let id = id.ok_or(Failure::permanent("only Cloud servers can have routes"))?;
    let server = match inventory.by_id(id)?.filter(|it| it.attachment(network.id).is_some()) {
        Some(server) => server,
        None => servers::fetch(api, id)?
            .ok_or(Failure::retryable(format!("server {id} is not found")))?,
    };
    let attachment = server.attachment(network.id).ok_or_else(|| {
        Failure::retryable(format!("server {id} is not attached to network {}", network.id))
    })?;
    let route = NetworkRoute { destination: wanted.destination.clone(), gateway: attachment.ip };
    match network.routes.iter().find(|known| known.destination == route.destination).cloned() {
        Some(known) if known == route || attachment.alias_ips.contains(&known.gateway) => {
            return Ok(());
        }
        // Only the host may decide that a route can go: it knows the cluster's ranges.
        Some(known) => {
            let message = format!("{} is already routed to {}", known.destination, known.gateway);
            return Err(Failure::retryable(message).into());
        }
        None => {}
    }
    api.apply(api::change(
        "POST",
        format!("networks/{}/actions/add_route", network.id),
        &json!(route),
    ))?;
    network.routes.push(route);
    Ok(())
}

fn delete(api: &Api, network: &mut Network, route: &NetworkRoute) -> Result<(), Error> {
    api.apply(api::change(
        "POST",
        format!("networks/{}/actions/delete_route", network.id),
        &json!(route),
    ))?;
    network.routes.retain(|known| known != route);
    Ok(())
}
