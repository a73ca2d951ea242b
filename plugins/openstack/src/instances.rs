//! Finding a Node's server, and proving that it was deleted.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasm_ccm_sdk::config::is_label_value;
use wasm_ccm_sdk::lookup::{Lookup, Proof};
use wasm_ccm_sdk::provider_id::MachineId;
use wasm_ccm_sdk::system_uuid::SystemUuid;
use wasm_ccm_sdk::{
    Absence, Failure, Instance, Instances, Node, Power, Purpose, Query, Verdict, cache, clock,
    http, names, settings,
};

use crate::OpenStack;
use crate::cloud::{self, Cloud};
use crate::ports::{self, Port};

/// Up to this many Nodes are cheaper to ask about one by one than by listing the project.
const FEW: usize = 4;
const MOST_SINGLE_QUESTIONS: u32 = 400;
const HOUR: Duration = Duration::from_secs(3600);

pub struct ServerId {
    region: String,
    pub uuid: String,
}

impl MachineId for ServerId {
    const SCHEMES: &[&str] = &["openstack"];
    const FORM: &str = "openstack:///UUID or openstack://REGION/UUID";

    fn parse(_scheme: &str, rest: &str) -> Option<Self> {
        let (region, uuid) = rest.split_once('/')?;
        Some(Self { region: region.into(), uuid: SystemUuid::parse(uuid)?.to_string() })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Server {
    id: String,
    name: String,
    status: String,
    flavor: Flavor,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    zone: Option<String>,
    #[serde(default, rename = "accessIPv4")]
    pub access_ipv4: String,
    #[serde(default, rename = "accessIPv6")]
    pub access_ipv6: String,
    pub metadata: BTreeMap<String, String>,
    /// By the name of the network.
    pub addresses: BTreeMap<String, Vec<Attached>>,
}

/// The legacy `/v2` endpoint knows no microversions, and gives only the ID.
#[derive(Clone, Serialize, Deserialize)]
struct Flavor {
    id: Option<String>,
    #[serde(alias = "original_name")]
    name: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Attached {
    pub addr: IpAddr,
    #[serde(default, rename = "OS-EXT-IPS:type")]
    pub kind: String,
}

struct Search<'a> {
    plugin: &'a OpenStack,
    cloud: &'a Cloud,
    purpose: Purpose,
    /// The project's servers and ports, or none if they were not listed.
    servers: Vec<Server>,
    ports: Vec<Port>,
    listed_ms: u64,
    questions: Cell<u32>,
}

impl Instances for OpenStack {
    fn lookup(&self, query: &Query, nodes: &[Node]) -> Result<Vec<Verdict>, Failure> {
        let (cloud, purpose) = (&Cloud::open(&self.login)?, query.purpose);
        let (listed_ms, servers) = shared_list("servers", query, nodes, || {
            let request = cloud.nova("GET", "servers/detail")?.query("limit", 500);
            Ok((clock::now_ms(), cloud::list(request)?))
        })?;
        let all_ports = || ports::with(cloud, "project_id", &[&cloud.project]);
        let ports = match purpose {
            Purpose::Describe => shared_list("ports", query, nodes, all_ports)?,
            Purpose::Lifecycle => Vec::new(),
        };
        let questions = Cell::new(0);
        Ok(Search { plugin: self, cloud, purpose, servers, ports, listed_ms, questions }
            .verdicts(nodes))
    }
}

/// A few Nodes use a list that is there, and cause none to be read.
fn shared_list<T: Default + Serialize + DeserializeOwned>(
    key: &str,
    query: &Query,
    nodes: &[Node],
    read: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    if nodes.len() > FEW {
        return cache::shared(key, query.max_age(), read);
    }
    Ok(cache::shared(key, query.max_age(), || Err(Failure::retryable("unread")))
        .unwrap_or_default())
}

impl Lookup for Search<'_> {
    type Id = ServerId;

    fn by_id(&self, node: &Node, id: &ServerId) -> Result<Option<Instance>, Failure> {
        if !id.region.is_empty() && id.region != self.cloud.region {
            let (theirs, ours) = (&id.region, &self.cloud.region);
            return Err(Failure::permanent(format!(
                "the server is in region {theirs:?}, not {ours}"
            )));
        }
        // A list leaves out the servers of a cell that is down, so it proves no absence.
        let server =
            self.listed(&id.uuid).map_or_else(|| self.read(&id.uuid), |it| Ok(Some(it)))?;
        server.map(|server| self.describe(node, server)).transpose()
    }

    fn without_id(&self, node: &Node) -> Result<Option<Instance>, Failure> {
        // An older list may lack the server, and hold an earlier one of the same name.
        let is_list_newer = self.listed_ms > node.created_ms;
        if let Some(uuid) = SystemUuid::parse(&node.system_uuid).map(|uuid| uuid.to_string()) {
            let listed = self.listed(&uuid);
            let server = if listed.is_some() || is_list_newer { listed } else { self.read(&uuid)? };
            if let Some(server) = server {
                return self.describe(node, server).map(Some);
            }
        }
        let mut alike = Vec::new();
        if !is_list_newer {
            // The filter is a pattern: `node-1` alone would also find `node-10`.
            let pattern = format!("^{}$", node.name);
            alike = cloud::list(self.ask()?.nova("GET", "servers/detail")?.query("name", pattern))?;
        }
        let servers = if is_list_newer { &self.servers } else { &alike };
        // A kubelet puts the host name in lower case.
        let mut named = servers.iter().filter(|it| it.name.eq_ignore_ascii_case(&node.name));
        match (named.next(), named.next()) {
            (Some(one), Some(other)) => Err(Failure::retryable(format!(
                "servers {} and {} are both named {:?}: rename one, or set the kubelet's --provider-id",
                one.id, other.id, node.name
            ))),
            (server, _) => server.map(|server| self.describe(node, server.clone())).transpose(),
        }
    }

    /// Nova says "not found" to every other project too. Only the server's own sees its actions.
    fn prove_gone(&self, _node: &Node, ServerId { uuid, .. }: &ServerId) -> Result<Proof, Failure> {
        let request = self.ask()?.nova("GET", &format!("servers/{uuid}/os-instance-actions"))?;
        let actions: Vec<Value> = cloud::find(request)?.unwrap_or_default();
        if actions.iter().any(|action| action["action"] == "delete") {
            return Ok(Proof::Gone(format!("Nova has recorded the deletion of server {uuid}")));
        }
        Ok(Proof::Unproved(Absence::incomplete(format!(
            "{} has neither server {uuid} nor a record of its deletion: check that cloud.conf is for \
             the cluster's project, or delete the Node if Nova has purged the record",
            self.cloud.place()
        ))))
    }

    fn absence(&self, node: &Node) -> Result<Absence, Failure> {
        let place = self.cloud.place();
        Ok(Absence::incomplete(format!(
            "no server of {place} has the UUID or name of {}",
            node.name
        )))
    }
}

impl Search<'_> {
    /// Keeps questions about single Nodes from costing all others their answers.
    fn ask(&self) -> Result<&Cloud, Failure> {
        self.questions.set(self.questions.get() + 1);
        if self.questions.get() > MOST_SINGLE_QUESTIONS || clock::remaining().as_secs() < 3 {
            return Err(Failure::retryable("too many servers are missing from Nova's list"));
        }
        Ok(self.cloud)
    }

    fn listed(&self, uuid: &str) -> Option<Server> {
        self.servers.iter().find(|server| server.id == uuid).cloned()
    }

    fn read(&self, uuid: &str) -> Result<Option<Server>, Failure> {
        cloud::find(self.ask()?.nova("GET", &format!("servers/{uuid}"))?)
    }

    fn describe(&self, node: &Node, mut server: Server) -> Result<Instance, Failure> {
        let region = self.plugin.login.get("region");
        let is_regional = settings::env("OS_CCM_REGIONAL").is_some_and(|it| it == "true");
        let prefix = if is_regional { region.unwrap_or_default() } else { "" };
        let new_id = || format!("openstack://{prefix}/{}", server.id);
        let mut instance = Instance::new(node.provider_id.clone().unwrap_or_else(new_id));
        instance.instance_id = Some(server.id.clone());
        instance.power = match server.status.as_str() {
            "ACTIVE" => Power::Running,
            "SHUTOFF" | "SUSPENDED" | "SHELVED" | "SHELVED_OFFLOADED" | "SOFT_DELETED" => {
                Power::Stopped
            }
            _ => Power::Unknown,
        };
        if self.purpose == Purpose::Lifecycle {
            return Ok(instance);
        }
        let ports = self.ports_of(&mut server)?;
        instance.addresses = self.plugin.networking.addresses(&server, &ports);
        instance.region = region.map(str::to_owned);
        instance.zone = server.zone.as_deref().and_then(label_value);
        instance.instance_type = self.instance_type(&server.flavor)?;
        instance.add_fact("platform", "openstack");
        instance.add_fact("instanceID", server.id);
        instance.add_fact("hostname", server.name);
        // More could pass the host's limit on the size of an answer.
        for (key, value) in server.metadata.into_iter().take(50) {
            instance.add_fact(format!("tags.{key}"), value);
        }
        Ok(instance)
    }

    fn ports_with(
        &self,
        field: &str,
        id: &str,
        of: fn(&Port) -> &str,
    ) -> Result<Vec<Port>, Failure> {
        let listed: Vec<Port> = self.ports.iter().filter(|port| of(port) == id).cloned().collect();
        if listed.is_empty() { ports::with(self.ask()?, field, &[id]) } else { Ok(listed) }
    }

    /// Also gives the server the addresses of its trunks' subports, of which Nova knows nothing.
    fn ports_of(&self, server: &mut Server) -> Result<Vec<Port>, Failure> {
        let ports = self.ports_with("device_id", &server.id, |port| &port.device_id)?;
        let subports = ports.iter().flat_map(|port| cloud::items(&port.trunk_details["sub_ports"]));
        for id in subports.filter_map(|subport| subport["port_id"].as_str()) {
            for subport in self.ports_with("id", id, |port| &port.id)? {
                let path = format!("networks/{}", http::segment(&subport.network_id));
                let read = || cloud::fetch::<Value>(self.ask()?.neutron("GET", &path)?);
                let name = cache::shared(&path, HOUR, read)?["name"].as_str().unwrap_or("").into();
                let fixed = subport.fixed_ips.iter();
                let fixed = fixed.map(|it| Attached { addr: it.ip_address, kind: String::new() });
                server.addresses.entry(name).or_default().extend(fixed);
            }
        }
        Ok(ports)
    }

    /// The flavor's name if a label can hold it, else its ID.
    fn instance_type(&self, flavor: &Flavor) -> Result<Option<String>, Failure> {
        let valid = |text: &Option<String>| text.clone().filter(|text| is_label_value(text));
        if let Some(name) = valid(&flavor.name) {
            return Ok(Some(name));
        }
        let read = || cloud::list::<Flavor>(self.ask()?.nova("GET", "flavors")?);
        let all = cache::shared("flavors", HOUR, read)?;
        let known = all.iter().find(|it| it.name == flavor.name || it.id == flavor.id);
        Ok(known.and_then(|known| valid(&known.name).or(valid(&known.id))))
    }
}

fn label_value(text: &str) -> Option<String> {
    let parts = text.split(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it));
    let joined = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-");
    let is_mark = |it: char| !it.is_ascii_alphanumeric();
    let value = names::cut(joined.trim_start_matches(is_mark), 63).trim_end_matches(is_mark);
    if value.is_empty() { None } else { Some(value.to_owned()) }
}
