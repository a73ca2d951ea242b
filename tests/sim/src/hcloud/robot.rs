//! The Robot API for dedicated servers.

use base64::Engine;
use serde_json::{Value, json};

use super::model::{Project, RobotServer};
use super::wire::{Reply, refusal};
use super::{ROBOT_PASSWORD, ROBOT_USER};

fn to_json(number: u64, server: &RobotServer) -> Value {
    json!({"server": {"server_number": number, "server_name": server.name, "server_ip": server.ipv4,
        "server_ipv6_net": server.ipv6, "product": server.product, "dc": server.datacenter,
        "status": "ready", "cancelled": false, "ip": [server.ipv4], "subnet": null}})
}

/// The `Authorization` header that Robot accepts.
pub fn login() -> String {
    let login = base64::prelude::BASE64_STANDARD.encode(format!("{ROBOT_USER}:{ROBOT_PASSWORD}"));
    format!("Basic {login}")
}

pub fn answer(project: &Project, authorization: &str, path: &[&str]) -> Reply {
    if authorization != login() {
        return Err(refusal(401, "UNAUTHORIZED", "Unauthorized"));
    }
    let servers = &project.robot_servers;
    let missing = || refusal(404, "SERVER_NOT_FOUND", "Server not found");
    let find = |text: &str| {
        text.parse().ok().and_then(|number: u64| servers.get_key_value(&number)).ok_or_else(missing)
    };
    let body = match path {
        // An account without servers gets an error, not an empty list.
        ["server"] if servers.is_empty() => return Err(missing()),
        ["server"] => servers.iter().map(|(number, server)| to_json(*number, server)).collect(),
        ["server", number] => find(number).map(|(number, server)| to_json(*number, server))?,
        ["reset", number] => {
            let (number, server) = find(number)?;
            let status = if server.running { "running" } else { "shut off" };
            json!({"reset": {"server_number": number, "type": ["hw"], "operating_status": status}})
        }
        _ => return Err(refusal(404, "NOT_FOUND", "Not found")),
    };
    Ok((200, body))
}
