//! Which IP a balancer gets, and keeping it while the forwarding rule is replaced.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};
use wasm_ccm_sdk::Failure;

use super::Pass;
use super::backends::Backends;
use super::cloud::{Step, Stop, items, path_in};
use super::internal::MOST_LISTED_PORTS;
use super::wish::Wish;
use crate::compute::{self, Cause, Error, text};
use crate::operation::Write;

const DEFAULT_TIER: &str = "PREMIUM";

/// Where an IP lives. It cannot move from one such place to another.
#[derive(PartialEq)]
pub enum Place {
    Tier(String),
    Subnet(String),
    /// It has no subnets, and none of its addresses can be reserved.
    LegacyNetwork,
}

pub struct Choice {
    /// None lets the cloud pick one.
    pub ip: Option<String>,
    pub place: Place,
}

impl Place {
    /// The field that says so on an address or a forwarding rule.
    pub fn as_field(&self) -> Value {
        match self {
            Self::Tier(tier) => json!({"networkTier": tier}),
            Self::Subnet(subnet) => json!({"subnetwork": subnet}),
            Self::LegacyNetwork => json!({}),
        }
    }
}

impl Choice {
    /// The IP of an address or a forwarding rule.
    fn of(holder: &Value) -> Option<Self> {
        let ip = holder["IPAddress"].as_str().or(holder["address"].as_str())?;
        let place =
            if holder["loadBalancingScheme"] == "INTERNAL" || holder["addressType"] == "INTERNAL" {
                match path_in(&holder["subnetwork"]) {
                    "" => Place::LegacyNetwork,
                    subnet => Place::Subnet(subnet.to_owned()),
                }
            } else {
                Place::Tier(holder["networkTier"].as_str().unwrap_or(DEFAULT_TIER).to_owned())
            };
        Some(Self { ip: Some(ip.to_owned()), place })
    }
}

impl Pass<'_> {
    /// The requested IP, else the present one if it can stay. Writes nothing.
    pub(super) fn choose_address(&self, wish: &Wish, backends: &Backends) -> Step<Choice> {
        if wish.internal
            && let Some(range) = self.legacy_range()?
        {
            return self.choose_in_legacy_network(range, wish, backends);
        }
        let place = match wish.internal {
            true => self.subnet(wish.subnet.as_deref())?.map(Place::Subnet),
            false => wish.tier.map(|tier| Place::Tier(tier.to_owned())),
        };
        let fits = |choice: &Choice| {
            matches!(choice.place, Place::Tier(_)) != wish.internal
                && place.as_ref().is_none_or(|place| *place == choice.place)
                && (wish.ip.is_none() || wish.ip == choice.ip)
        };
        let (rule, held) = (self.cloud.read(&self.parts.rule())?, self.held()?);
        if let Some(present) = [&rule, &held].into_iter().filter_map(Choice::of).find(fits) {
            return Ok(present);
        }
        if let Some(ip) = &wish.ip {
            match self.reservation(ip)?.as_ref().and_then(Choice::of) {
                Some(reserved) if fits(&reserved) => return Ok(reserved),
                Some(_) => return Err(refusal(ip, "is reserved for another tier, subnet or type")),
                None if wish.internal => {}
                None => return Err(refusal(ip, "is no static address of this region: reserve it")),
            }
        } else if rule.is_null()
            && let Some(former) = self.former_address()?.filter(fits)
        {
            return Ok(former);
        }
        let place = match place {
            Some(place) => place,
            None if wish.internal => Place::Subnet(self.subnet_for_new_address(&rule, backends)?),
            None => Place::Tier(DEFAULT_TIER.into()),
        };
        Ok(Choice { ip: wish.ip.clone(), place })
    }

    /// The addresses of the network, if it is a legacy one.
    pub(super) fn legacy_range(&self) -> Step<Option<Ipv4Net>> {
        if self.placement.config.subnetwork.is_some() {
            return Ok(None);
        }
        match self.cloud.read(&self.network.path) {
            // A Service that names its subnet does without the right to read the network.
            Err(Stop::Failed(Error { cause: Cause::Forbidden, .. })) => Ok(None),
            network => Ok(text(&network?["IPv4Range"]).parse().ok()),
        }
    }

    /// While the rule is replaced, only the Service's status remembers the IP.
    fn choose_in_legacy_network(
        &self,
        range: Ipv4Net,
        wish: &Wish,
        backends: &Backends,
    ) -> Step<Choice> {
        let is_possible = |ip: &&str| {
            ip.parse::<Ipv4Addr>().is_ok_and(|ip| {
                range.contains(&ip) && !backends.usable.iter().any(|it| it.has_ip(ip.into()))
            })
        };
        if let Some(ip) = wish.ip.as_deref().filter(|ip| !is_possible(ip)) {
            return Err(refusal(ip, &format!("is no free address of the network {range}")));
        }
        let rule = self.cloud.read(&self.parts.rule())?;
        let shown = self.service.ingress.iter().filter_map(|ingress| ingress.ip.as_deref());
        let mut known =
            wish.ip.as_deref().into_iter().chain(rule["IPAddress"].as_str()).chain(shown);
        Ok(Choice { ip: known.find(is_possible).map(str::to_owned), place: Place::LegacyNetwork })
    }

    /// Reserves the chosen IP, unless somebody has.
    pub(super) fn hold_address(&self, choice: &Choice, wish: &Wish) -> Step<()> {
        let (path, held) = (self.parts.address(), self.held()?);
        let reservable = choice.ip.as_ref().filter(|_| choice.place != Place::LegacyNetwork);
        let Some(ip) = reservable else { return Ok(()) };
        if let Some(reserved) = self.reservation(ip)? {
            return self.check_room(&reserved, wish);
        }
        if !held.is_null() {
            self.cloud.delete(&path)?;
        } else if !self.cloud.read(&path)?.is_null() {
            let message =
                format!("{path} is not this Service's, but its name is needed to keep {ip}");
            return Err(
                Failure::permanent(format!("{message}: reserve {ip}, or release it")).into()
            );
        }
        let mut address = choice.place.as_field();
        let internal = matches!(choice.place, Place::Subnet(_));
        address["addressType"] = json!(if internal { "INTERNAL" } else { "EXTERNAL" });
        address["address"] = json!(ip);
        address["description"] = json!(self.parts.description());
        self.cloud.apply(Write::insert(&path, &address))
    }

    /// The API would refuse the new rule only once the old one is gone.
    fn check_room(&self, address: &Value, wish: &Wish) -> Step<()> {
        let is_exclusive = wish.internal && address["purpose"] != "SHARED_LOADBALANCER_VIP";
        let users = items(&address["users"]).iter().map(path_in);
        for user in users.filter(|user| *user != self.parts.rule()) {
            if is_exclusive
                || !user.contains("/forwardingRules/")
                || takes_a_port(&self.cloud.read(user)?, wish)
            {
                let why = format!("is in use by {user}: choose another address or other ports");
                return Err(refusal(text(&address["address"]), &why));
            }
        }
        Ok(())
    }

    /// The temporary address of an earlier pass.
    pub(super) fn held(&self) -> Step<Value> {
        let path = self.parts.address();
        match self.cloud.read(&path)? {
            address if !self.parts.is_own_hold(&address) => Ok(Value::Null),
            address if address["status"] == "RESERVING" => Err(Stop::waiting_for(&path)),
            address => Ok(address),
        }
    }

    fn reservation(&self, ip: &str) -> Step<Option<Value>> {
        let request = compute::get(&format!("{}/addresses", self.parts.region));
        let request = request.query("filter", format!("address = \"{ip}\""));
        let fields = "name,description,address,addressType,networkTier,subnetwork,purpose,users";
        let found =
            compute::list::<Value>(request, fields)?.into_iter().find(|a| a["address"] == ip);
        // An address that an earlier Service left behind keeps its description when it is used again.
        let is_shown = self.service.ingress.iter().any(|shown| shown.ip.as_deref() == Some(ip));
        match found.as_ref().and_then(|address| self.parts.other_owner(address)) {
            Some(owner) if !is_shown => Err(refusal(ip, &format!("is held for {owner}"))),
            _ => Ok(found),
        }
    }

    /// The IP that the Service shows, if somebody made it static and it is free: then no temporary
    /// address was needed to replace the rule, and nothing else remembers it.
    fn former_address(&self) -> Step<Option<Choice>> {
        let shown =
            self.service.ingress.iter().find_map(|i| i.ip.as_deref()?.parse::<Ipv4Addr>().ok());
        let Some(ip) = shown else { return Ok(None) };
        let free = self.reservation(&ip.to_string())?.filter(|a| items(&a["users"]).is_empty());
        Ok(free.as_ref().and_then(Choice::of))
    }

    fn subnets(&self) -> String {
        format!("projects/{}/regions/{}/subnetworks", self.network.project, self.placement.region())
    }

    /// The path of the subnet with this name or link, which must exist.
    fn subnet(&self, named: Option<&str>) -> Step<Option<String>> {
        let Some(named) = named else { return Ok(None) };
        let path = format!("{}/{}", self.subnets(), crate::names::last(named));
        if self.cloud.read(&path)?.is_null() {
            return Err(Failure::permanent(format!("there is no subnet {path}")).into());
        }
        Ok(Some(path))
    }

    /// The config moves no address that exists: one edit would change those of all Services.
    fn subnet_for_new_address(&self, rule: &Value, backends: &Backends) -> Step<String> {
        if let Some(configured) = self.subnet(self.placement.config.subnetwork.as_deref())? {
            return Ok(configured);
        }
        if let Some(automatic) = self.automatic_subnet()? {
            return Ok(automatic);
        }
        let first_backend = backends.usable.first().map_or("", |machine| machine.subnet());
        let known = [path_in(&rule["subnetwork"]), first_backend];
        let message = "an internal balancer needs a subnet: set subnetwork-name in gce.conf";
        let subnet = known.into_iter().find(|path| !path.is_empty());
        Ok(subnet.ok_or_else(|| Failure::permanent(message))?.to_owned())
    }

    /// The region's subnet on an auto-mode network.
    fn automatic_subnet(&self) -> Step<Option<String>> {
        if self.cloud.read(&self.network.path)?["autoCreateSubnetworks"] != true {
            return Ok(None);
        }
        let is_automatic = |subnet: &&Value| {
            let start = text(&subnet["ipCidrRange"]).split('/').next().unwrap_or_default();
            start.parse::<Ipv4Addr>().is_ok_and(|ip| matches!(ip.octets(), [10, 128..=255, _, _]))
                && path_in(&subnet["network"]) == self.network.path
        };
        let all =
            compute::list::<Value>(compute::get(&self.subnets()), "selfLink,network,ipCidrRange")?;
        Ok(all.iter().find(is_automatic).map(|subnet| path_in(&subnet["selfLink"]).to_owned()))
    }
}

/// Whether another rule at the same IP has a port that the Service's rule would cover.
fn takes_a_port(rule: &Value, wish: &Wish) -> bool {
    let wanted: Vec<(u16, u16)> = match wish.internal {
        true if wish.ports.len() > MOST_LISTED_PORTS => vec![(0, u16::MAX)],
        true => wish.ports.iter().map(|port| (*port, *port)).collect(),
        false => Vec::from_iter(wish.ports.first().copied().zip(wish.ports.last().copied())),
    };
    let range = |ports: &Value| {
        let ports = text(ports);
        let (low, high) = ports.split_once('-').unwrap_or((ports, ports));
        low.parse::<u16>().ok().zip(high.parse::<u16>().ok())
    };
    let mut taken = items(&rule["ports"]).iter().chain([&rule["portRange"]]).filter_map(range);
    let overlaps = |(low, high)| wanted.iter().any(|(from, to)| *from <= high && low <= *to);
    rule["IPProtocol"] == wish.protocol && (rule["allPorts"] == true || taken.any(overlaps))
}

fn refusal(ip: &str, why: &str) -> Stop {
    Failure::permanent(format!("the address {ip} {why}")).into()
}
