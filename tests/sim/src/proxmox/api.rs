//! The paths of the Proxmox API that cloud controllers read.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{Method, header, request::Parts};
use serde_json::{Map, Value, json};
use url::form_urlencoded;

use super::{Cluster, HostState, Membership, PASSWORD, TOKEN_ID, USER, VisibleVms, Vm};

/// The pool of [`VisibleVms::AllBut`].
const HIDDEN_POOL: &str = "/pool/hidden";

type Fields = BTreeMap<String, String>;
type Answer = Result<Value, Refusal>;

pub(super) struct Refusal {
    pub status: u16,
    pub reason: String,
    /// What is wrong with each parameter.
    pub errors: Option<Value>,
    pub delay: Duration,
}

fn refusal(status: u16, reason: impl Into<String>) -> Refusal {
    Refusal { status, reason: reason.into(), errors: None, delay: Duration::ZERO }
}

fn bad_parameter(name: &str, problem: &str) -> Refusal {
    Refusal {
        errors: Some(json!({name: problem})),
        ..refusal(400, "Parameter verification failed.")
    }
}

fn require(granted: bool, path: &str, privilege: &str) -> Result<(), Refusal> {
    let denial = || refusal(403, format!("Permission check failed ({path}, {privilege})"));
    granted.then_some(()).ok_or_else(denial)
}

pub(super) fn answer(cluster: &mut Cluster, head: &Parts, body: &[u8]) -> Answer {
    let path =
        head.uri.path().strip_prefix("/api2/json").ok_or_else(|| refusal(500, "no such file"))?;
    let query = head.uri.query().unwrap_or_default();
    cluster.requests.push(format!("{} {path}?{query}", head.method).trim_end_matches('?').into());
    if let Some(status) = cluster.failing_with {
        return Err(refusal(status, "simulated failure"));
    }
    if head.method == Method::POST && path == "/access/ticket" {
        return log_in(cluster, body);
    }
    authenticate(cluster, head)?;

    let query: Fields = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let segments: Vec<&str> = path.split('/').skip(1).collect();
    let unknown = || refusal(501, format!("Method '{} {path}' not implemented", head.method));
    let sys_audit = require(cluster.rights.sys_audit, "/", "Sys.Audit");
    match segments[..] {
        _ if head.method != Method::GET => Err(unknown()),
        ["version"] => {
            let release = format!("{}.1", cluster.major_version);
            Ok(json!({"version": format!("{release}.4"), "release": release, "repoid": "0123abcd"}))
        }
        ["access", "permissions"] => Ok(permissions(cluster, query.get("path"))),
        ["access", "acl"] => Ok(acls(cluster)),
        ["cluster", "resources"] if query.get("type").is_some_and(|kind| kind == "node") => {
            Ok(hosts(cluster))
        }
        ["cluster", "resources"] => Ok(guests(cluster)),
        ["cluster", "nextid"] => next_id(cluster, query.get("vmid")),
        ["cluster", "status"] => sys_audit.map(|()| status(cluster)),
        ["cluster", "config", "nodes"] => sys_audit.map(|()| corosync_nodes(cluster)),
        ["cluster", "ha", "groups"] => sys_audit.and_then(|()| ha_groups(cluster)),
        ["cluster", "ha", "rules"] if cluster.major_version >= 9 => {
            sys_audit.map(|()| ha_rules(cluster))
        }
        ["nodes", host, "qemu", id, ref rest @ ..] => {
            let vm = reach(cluster, host, id)?;
            match rest {
                ["config"] => Ok(config(vm)),
                ["status", "current"] => Ok(current_status(vm)),
                ["agent", "network-get-interfaces"] => agent_interfaces(cluster, vm),
                _ => Err(unknown()),
            }
        }
        _ => Err(unknown()),
    }
}

fn log_in(cluster: &mut Cluster, body: &[u8]) -> Answer {
    let fields: Fields = serde_json::from_slice(body)
        .unwrap_or_else(|_| form_urlencoded::parse(body).into_owned().collect());
    let is = |key: &str, expected: &str| fields.get(key).is_some_and(|value| value == expected);
    if !(is("username", USER) && is("password", PASSWORD)) {
        return Err(refusal(401, "authentication failure"));
    }
    let ticket = format!("PVE:{USER}:{:08X}::c2ln+bmF0/dXJl==", fastrand::u32(..));
    cluster.tickets.push(ticket.clone());
    Ok(json!({"username": USER, "ticket": ticket, "CSRFPreventionToken": "6543210F:Y3NyZg"}))
}

fn authenticate(cluster: &Cluster, head: &Parts) -> Result<(), Refusal> {
    let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    if let Some(token) = text(header::AUTHORIZATION) {
        let is_valid = token == format!("PVEAPIToken={TOKEN_ID}={}", cluster.token_secret);
        return is_valid.then_some(()).ok_or_else(|| refusal(401, "invalid token value!"));
    }
    let mut cookies = text(header::COOKIE).unwrap_or_default().split("; ");
    match cookies.find_map(|cookie| cookie.strip_prefix("PVEAuthCookie=")) {
        Some(ticket) if cluster.tickets.iter().any(|valid| valid == ticket) => Ok(()),
        Some(_) => Err(refusal(401, "permission denied - invalid PVE ticket")),
        None => Err(refusal(401, "No ticket")),
    }
}

/// Each privilege maps to whether it reaches the paths below.
fn permissions(cluster: &Cluster, path: Option<&String>) -> Value {
    let path = path.map_or("/", String::as_str);
    let rights = &cluster.rights;
    let from_root = !matches!(rights.vm_audit, VisibleVms::Only(_));
    let id = path.strip_prefix("/vms/").and_then(|id| id.parse().ok());
    let vm_audit = id.map_or(from_root && path != HIDDEN_POOL, |id| cluster.may_audit(id));
    let held = [
        ("VM.Audit", vm_audit),
        ("VM.GuestAgent.Audit", vm_audit && rights.guest_agent_audit),
        ("Sys.Audit", rights.sys_audit),
        ("Pool.Audit", rights.pool_audit),
    ];
    let held = held.iter().filter(|(_, held)| *held);
    let privileges: Map<_, _> =
        held.map(|(name, _)| (name.to_string(), u8::from(from_root).into())).collect();
    json!({path: privileges})
}

/// Without `Sys.Audit` the list is empty, not refused.
fn acls(cluster: &Cluster) -> Value {
    let acl = |path: &str, role: &str| json!({"path": path, "type": "user", "ugid": USER, "roleid": role, "propagate": 1});
    match cluster.rights.vm_audit {
        _ if !cluster.rights.sys_audit => json!([]),
        VisibleVms::All => json!([acl("/", "PVEAuditor")]),
        VisibleVms::AllBut(_) => json!([acl("/", "PVEAuditor"), acl(HIDDEN_POOL, "NoAccess")]),
        VisibleVms::Only(_) => json!([acl("/", "SysAuditor"), acl("/pool/visible", "PVEAuditor")]),
    }
}

fn guests(cluster: &Cluster) -> Value {
    let entry = |vm: &Vm| {
        let kind = if vm.container { "lxc" } else { "qemu" };
        let mut entry = json!({
            "id": format!("{kind}/{}", vm.id), "type": kind, "vmid": vm.id, "node": vm.host,
            "status": "unknown",
        });
        if cluster.hosts[&vm.host] != HostState::Down {
            entry["name"] = json!(vm.is_name_listed.then_some(&vm.name));
            entry["status"] = json!(vm.status());
            entry["template"] = json!(u8::from(vm.template));
            entry["maxcpu"] = json!(vm.cpus);
            entry["maxmem"] = json!(vm.memory_mib << 20);
        }
        if !vm.tags.is_empty() {
            entry["tags"] = json!(vm.tags.join(";"));
        }
        if vm.pool.is_some() && cluster.rights.pool_audit {
            entry["pool"] = json!(vm.pool);
        }
        entry
    };
    cluster.vms.values().filter(|vm| cluster.may_audit(vm.id)).map(entry).collect()
}

/// Unlike the list, this sees every guest, whatever the caller's rights.
fn next_id(cluster: &Cluster, wanted: Option<&String>) -> Answer {
    let Some(wanted) = wanted else {
        return Ok(json!(
            (100..).find(|id| !cluster.vms.contains_key(id)).map(|id| id.to_string())
        ));
    };
    match wanted.parse::<u32>() {
        Ok(id) if cluster.vms.contains_key(&id) => {
            Err(bad_parameter("vmid", &format!("VM {id} already exists")))
        }
        Ok(100..) => Ok(json!(wanted)),
        _ => Err(bad_parameter("vmid", "value must have a minimum value of 100")),
    }
}

fn status(cluster: &Cluster) -> Value {
    let whole = json!({
        "type": "cluster", "id": "cluster", "name": "simulated", "nodes": cluster.hosts.len(),
        "quorate": u8::from(cluster.membership == Membership::Quorate), "version": 1,
    });
    let knows_cluster = matches!(cluster.membership, Membership::Quorate | Membership::Minority);
    let hosts = cluster.members().into_iter().map(|(name, is_online)| {
        let online = u8::from(is_online);
        json!({"type": "node", "id": format!("node/{name}"), "name": name, "online": online})
    });
    knows_cluster.then_some(whole).into_iter().chain(hosts).collect()
}

/// Any user may read this list.
fn hosts(cluster: &Cluster) -> Value {
    let entry = |(name, is_online)| {
        let status = if is_online { "online" } else { "offline" };
        json!({"type": "node", "id": format!("node/{name}"), "node": name, "status": status})
    };
    cluster.members().into_iter().map(entry).collect()
}

/// From `corosync.conf`, whether or not corosync runs.
fn corosync_nodes(cluster: &Cluster) -> Value {
    if cluster.membership == Membership::Alone {
        return json!([]);
    }
    cluster
        .hosts
        .keys()
        .map(|name| json!({"node": name, "name": name, "quorum_votes": "1"}))
        .collect()
}

fn ha_groups(cluster: &Cluster) -> Answer {
    if cluster.major_version >= 9 {
        return Err(refusal(500, "cannot index groups: ha groups have been migrated to rules"));
    }
    let group = |(name, hosts)| json!({"type": "group", "group": name, "nodes": hosts});
    Ok(cluster.ha_groups.iter().map(group).collect())
}

fn ha_rules(cluster: &Cluster) -> Value {
    let rule = |(name, hosts)| {
        let rule = format!("ha-group-{name}");
        json!({"type": "node-affinity", "rule": rule, "nodes": hosts, "resources": "vm:100"})
    };
    let used =
        cluster.ha_groups.iter().filter(|(name, _)| !cluster.unused_ha_groups.contains(*name));
    used.map(rule).collect()
}

/// Finds a VM as the API does: rights first, then the way to its host, then its config file there.
fn reach<'a>(cluster: &'a Cluster, host: &str, id: &str) -> Result<&'a Vm, Refusal> {
    let id: u32 = id.parse().map_err(|_| bad_parameter("vmid", "type check ('integer') failed"))?;
    require(cluster.may_audit(id), &format!("/vms/{id}"), "VM.Audit")?;
    match cluster.hosts.get(host) {
        Some(HostState::Up) => {}
        Some(_) => {
            return Err(Refusal {
                delay: cluster.dead_host_delay,
                ..refusal(595, "No route to host")
            });
        }
        None => return Err(refusal(500, format!("hostname lookup '{host}' failed"))),
    }
    cluster.vms.get(&id).filter(|vm| vm.host == host && !vm.container).ok_or_else(|| {
        refusal(
            500,
            format!("Configuration file 'nodes/{host}/qemu-server/{id}.conf' does not exist"),
        )
    })
}

fn config(vm: &Vm) -> Value {
    json!({
        "name": vm.name, "smbios1": vm.smbios1(), "cores": vm.cpus, "sockets": 1,
        "memory": vm.memory_mib.to_string(),
    })
}

fn current_status(vm: &Vm) -> Value {
    json!({
        "vmid": vm.id, "name": vm.name, "status": vm.status(), "qmpstatus": vm.status(),
        "cpus": vm.cpus, "maxmem": vm.memory_mib << 20,
    })
}

fn agent_interfaces(cluster: &Cluster, vm: &Vm) -> Answer {
    require(cluster.rights.guest_agent_audit, &format!("/vms/{}", vm.id), "VM.GuestAgent.Audit")?;
    if !vm.running {
        return Err(refusal(500, format!("VM {} is not running", vm.id)));
    }
    if vm.agent_addresses.is_empty() {
        return Err(refusal(500, "QEMU guest agent is not running"));
    }
    let interfaces = vm.agent_addresses.chunk_by(|a, b| a.0 == b.0).map(|addresses| {
        let entries = addresses.iter().map(|(_, ip)| {
            let (family, prefix) = if ip.is_ipv4() { ("ipv4", 24) } else { ("ipv6", 64) };
            json!({"ip-address": ip, "ip-address-type": family, "prefix": prefix})
        });
        json!({"name": addresses[0].0, "ip-addresses": entries.collect::<Value>()})
    });
    // An interface without addresses has no such key.
    Ok(json!({"result": interfaces.chain([json!({"name": "bond0"})]).collect::<Value>()}))
}
