//! Pod routes on one router, each with the address pair that lets the Node's port carry its range.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Value, json};
use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::routes::NextHops;
use wasm_ccm_sdk::step::{self, Step, Stop};
use wasm_ccm_sdk::{
    AddressKind, Failure, Family, Node, Progress, Route, RouteTable, Routes, Target, WantedRoute,
    cache, clock, http,
};

use crate::OpenStack;
use crate::cloud::{self, Cloud};
use crate::instances::ServerId;
use crate::ports::{self, Port};

/// Each list reads every port on the router's networks.
const LEAST_PERIOD: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct RouterRoutes {
    routes: Vec<RouterRoute>,
}

#[derive(Deserialize)]
struct RouterRoute {
    destination: String,
    nexthop: IpAddr,
}

/// A router, and the ports that it can reach.
struct Router {
    cloud: Cloud,
    id: String,
    routes: Vec<RouterRoute>,
    interfaces: Vec<Port>,
    ports: Vec<Port>,
}

impl Routes for OpenStack {
    fn list_routes(&self, nodes: &[Node]) -> Result<RouteTable, Failure> {
        if self.router.is_none() {
            return Ok(RouteTable::new(&[]));
        }
        let router = self.read_router()?;
        let mut table = RouteTable::new(&router.families())
            .option("network", &router.id)
            .option("routes-follow-nodes", true)
            .option("min-resync-ms", LEAST_PERIOD.as_millis());
        let mut hops = NextHops::new(nodes);
        for node in nodes {
            table.served.extend(ProviderId::<ServerId>::of(node).own().map(|_| node.name.clone()));
            let own = router.hops_of(node);
            if own.is_empty() {
                hops.add_unplaced(node);
            }
            own.into_iter().for_each(|hop| hops.add(hop, node));
        }
        let is_ours = !hops.is_empty();
        let seen = if router.routes.is_empty() { Vec::new() } else { router.ranges_in_sight()? };
        for route @ RouterRoute { destination, nexthop } in &router.routes {
            let port = router.port_at(*nexthop);
            let is_vacant = || port.is_none() && seen.iter().any(|range| range.contains(nexthop));
            let mut target = hops.target(nexthop, destination, is_vacant);
            if !is_ours {
                target = Target::Unknown;
            }
            // Without its pair the route carries nothing. The host asks for what is not listed.
            if let Target::Node(name) = &target
                && port.is_some_and(|port| lacks_pair(port, destination))
                && nodes.iter().any(|it| it.name == *name && it.pod_cidrs.contains(destination))
            {
                continue;
            }
            let id = router.name_of(route);
            table.routes.push(Route { id, destination: destination.clone(), target });
        }
        Ok(table)
    }

    fn create_routes(&self, routes: &[WantedRoute]) -> Vec<Result<Progress, Failure>> {
        self.change_each(routes, Router::add)
    }

    fn delete_routes(&self, routes: &[Route]) -> Vec<Result<Progress, Failure>> {
        self.change_each(routes, Router::remove)
    }
}

impl OpenStack {
    fn read_router(&self) -> Result<Router, Failure> {
        let id = self.router.clone().ok_or(Failure::permanent("[Route] has no router-id"))?;
        let cloud = Cloud::open(&self.login)?;
        let request = cloud.neutron("GET", &format!("routers/{}", http::segment(&id)))?;
        let RouterRoutes { routes } = cloud::find(request)?.ok_or_else(|| {
            let place = cloud.place();
            Failure::unauthorized(format!("{place} has no router {id}: check router-id in [Route]"))
        })?;
        let mut interfaces = ports::with(&cloud, "device_id", &[&id])?;
        let others = ["network:router_gateway", "network:router_ha_interface"];
        interfaces.retain(|port| !others.contains(&port.device_owner.as_str()));
        let ports = ports::with(&cloud, "network_id", &networks(&interfaces))?;
        Ok(Router { cloud, id, routes, interfaces, ports })
    }

    fn change_each<T>(
        &self,
        items: &[T],
        change: fn(&mut Router, &T) -> Step<()>,
    ) -> Vec<Result<Progress, Failure>> {
        let _only_writer = cache::lock("routes");
        let mut router = self.read_router();
        let reserve = clock::remaining() / 3;
        let results = items.iter().map(|item| {
            let router = router.as_mut().map_err(|failure| failure.clone())?;
            if clock::remaining() < reserve {
                return Err(Stop::pending("other routes come first", Duration::from_secs(1)));
            }
            change(router, item)
        });
        results.map(step::progress).collect()
    }
}

fn networks(ports: &[Port]) -> Vec<&str> {
    BTreeSet::from_iter(ports.iter().map(|port| port.network_id.as_str())).into_iter().collect()
}

fn pair_range(pair: &Value) -> Option<IpNet> {
    pair["ip_address"].as_str()?.parse().ok()
}

/// Some installers allow the whole cluster's range on each port, which is enough.
fn lacks_pair(port: &Port, destination: &str) -> bool {
    let (Some(pairs), Ok(range)) = (&port.allowed_address_pairs, destination.parse::<IpNet>())
    else {
        return false;
    };
    port.port_security_enabled != Some(false)
        && !pairs.iter().filter_map(pair_range).any(|allowed| allowed.contains(&range))
}

impl Router {
    fn name_of(&self, route: &RouterRoute) -> String {
        format!("{} via {} on router {}", route.destination, route.nexthop, self.id)
    }

    fn families(&self) -> Vec<Family> {
        let own = || self.interfaces.iter().flat_map(|port| &port.fixed_ips);
        let has = |family: &Family| own().any(|it| Family::of(it.ip_address) == *family);
        [Family::Ipv4, Family::Ipv6].into_iter().filter(has).collect()
    }

    /// The subnets whose every port is listed. A project sees only its own ports on a shared
    /// network, and a next hop can also lie on the external one.
    fn ranges_in_sight(&self) -> Result<Vec<IpNet>, Failure> {
        let ids = networks(&self.interfaces);
        let request =
            self.cloud.neutron("GET", "networks")?.query("project_id", &self.cloud.project);
        let own: Vec<Value> = cloud::list(ids.iter().fold(request, |it, id| it.query("id", id)))?;
        if ids.is_empty() || own.len() != ids.len() {
            return Ok(Vec::new());
        }
        let request = self.cloud.neutron("GET", "subnets")?;
        let subnets: Vec<Value> =
            cloud::list(ids.iter().fold(request, |it, id| it.query("network_id", id)))?;
        Ok(subnets.iter().filter_map(|subnet| subnet["cidr"].as_str()?.parse().ok()).collect())
    }

    fn port_at(&self, ip: IpAddr) -> Option<&Port> {
        self.ports.iter().find(|port| port.fixed_ips.iter().any(|it| it.ip_address == ip))
    }

    /// The Node's addresses on the router's subnets, in the order in which the Node shows them.
    fn hops_of(&self, node: &Node) -> Vec<IpAddr> {
        let server = ProviderId::<ServerId>::of(node).own().map(|id| id.uuid);
        let internal = node.addresses.iter().filter(|it| it.kind == AddressKind::InternalIp);
        let shown: Vec<IpAddr> = internal.filter_map(|address| address.ip()).collect();
        let subnets = || self.interfaces.iter().flat_map(|port| &port.fixed_ips);
        let mut hops = Vec::new();
        for port in &self.ports {
            let is_its_own = server.as_ref() == Some(&port.device_id);
            // A subport names its trunk, and not the server. Any other port with an address that
            // the Node shows is a later server's, or on a network that has the same range.
            let is_subport = port.device_owner == "trunk:subport";
            for it in &port.fixed_ips {
                if (is_its_own || (is_subport && shown.contains(&it.ip_address)))
                    && subnets().any(|own| own.subnet_id == it.subnet_id)
                {
                    hops.push(it.ip_address);
                }
            }
        }
        hops.sort_by_key(|hop| shown.iter().position(|ip| ip == hop).unwrap_or(usize::MAX));
        hops
    }

    fn add(&mut self, WantedRoute { node, destination }: &WantedRoute) -> Step<()> {
        let mut hops = self.hops_of(node);
        hops.retain(|hop| hop.is_ipv6() == destination.contains(':'));
        let existing = self.routes.iter().find(|route| route.destination == *destination);
        let hop = match existing.map(|route| route.nexthop) {
            Some(hop) if hops.contains(&hop) => hop,
            // Neutron would take both, and share the traffic. Only the host may delete the other.
            Some(hop) => {
                return Err(Failure::retryable(format!("{destination} is routed to {hop}")).into());
            }
            None => *hops.first().ok_or_else(|| {
                let message =
                    format!("{} has no port on a subnet of router {}", node.name, self.id);
                Failure::retryable(message)
            })?,
        };
        let is_missing = existing.is_none();
        if self.port_at(hop).is_some_and(|port| lacks_pair(port, destination)) {
            self.edit_pairs(hop, |pairs| pairs.push(json!({"ip_address": destination})))?;
        }
        if is_missing {
            self.edit_routes("add_extraroutes", destination, hop)?;
        }
        Ok(())
    }

    /// The pair goes first: once the route is gone, nothing leads to it any more.
    fn remove(&mut self, unwanted: &Route) -> Step<()> {
        let found = self.routes.iter().find(|route| self.name_of(route) == unwanted.id);
        let Some(hop) = found.map(|route| route.nexthop) else { return Ok(()) };
        let range = unwanted.destination.parse().ok();
        self.edit_pairs(hop, |pairs| pairs.retain(|pair| pair_range(pair) != range))?;
        self.edit_routes("remove_extraroutes", &unwanted.destination, hop)
    }

    fn edit_routes(&mut self, action: &str, destination: &str, hop: IpAddr) -> Step<()> {
        let path = format!("routers/{}/{action}", http::segment(&self.id));
        let body = json!({"router": {"routes": [{"destination": destination, "nexthop": hop}]}});
        self.routes =
            cloud::fetch::<RouterRoutes>(self.cloud.neutron("PUT", &path)?.json(&body))?.routes;
        Ok(())
    }

    fn edit_pairs(&mut self, hop: IpAddr, edit: impl FnOnce(&mut Vec<Value>)) -> Step<()> {
        let has_hop = |port: &&mut Port| port.fixed_ips.iter().any(|it| it.ip_address == hop);
        let Some(port) = self.ports.iter_mut().find(has_hop) else { return Ok(()) };
        let Some(mut pairs) = port.allowed_address_pairs.clone() else { return Ok(()) };
        edit(&mut pairs);
        if port.allowed_address_pairs.as_ref() != Some(&pairs) {
            *port = port.update(&self.cloud, json!({"allowed_address_pairs": pairs}))?;
        }
        Ok(())
    }
}

impl Port {
    /// Neutron replaces whole lists, so the write holds only if the port is still as it was read.
    pub fn update(&self, cloud: &Cloud, fields: Value) -> Step<Port> {
        let request = cloud.neutron("PUT", &format!("ports/{}", http::segment(&self.id)))?;
        let revision = format!("revision_number={}", self.revision_number);
        let request = request.header("if-match", revision).json(&json!({"port": fields}));
        let response = request.send()?;
        if response.status == 412 {
            let refusal = Failure::retryable(format!("others keep changing port {}", self.id));
            return Err(Stop::conflict(refusal, Duration::from_secs(1), Duration::from_secs(60)));
        }
        Ok(cloud::read(&cloud::accepted(&request, response)?)?)
    }
}
