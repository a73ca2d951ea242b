//! The whole plugin, on the SDK's fake host, against the simulator.

mod balancers;
mod instances;
mod routes;

use std::time::Duration;

use wasm_ccm_sdk::http::{Request, Response};
use wasm_ccm_sdk::testing::FakeHost;
use wasm_ccm_sdk::{Diagnostics, Failure, Node, Plugin};
use wasm_ccm_sim::hcloud::{self as sim, Network, Project, Server, TOKEN};

use crate::{Hcloud, robot};

const NETWORK: u64 = 7;

struct World {
    host: FakeHost,
    cloud: sim::Hcloud,
    plugin: Hcloud,
}

fn server(id: u64) -> Server {
    Server::new(id, &format!("w{id}")).attached(NETWORK, &format!("10.0.1.{id}"))
}

/// The Ready Node of `server(id)`.
fn node(id: u64) -> Node {
    Node {
        provider_id: Some(format!("hcloud://{id}")),
        instance_id: Some(id.to_string()),
        pod_cidrs: vec![format!("10.244.{id}.0/24")],
        ready: true,
        initialized: true,
        ..Node::new(format!("w{id}"))
    }
}

fn exchange(cloud: &sim::Hcloud, request: &Request) -> Result<Response, Failure> {
    let root = if request.endpoint == robot::ENDPOINT { "robot" } else { "v1" };
    let path = format!("/{root}/{}", request.path);
    let request = sim::Request::new(&request.method, &path, request.query.clone(), &request.body);
    let answer = cloud.exchange(request).ok_or(Failure::retryable("no reply"))?;
    let mut response = Response::with_json(answer.status, &answer.body);
    let headers = answer.headers.iter();
    response.headers.extend(headers.map(|(k, v)| (k.to_string(), v.to_str().unwrap().into())));
    Ok(response)
}

impl World {
    /// A project with the network `pods` and the servers 1 to `servers`.
    fn new(config: &str, servers: u64) -> Self {
        let (host, cloud) = (FakeHost::install(), sim::Hcloud::in_memory());
        cloud.edit(|project| project.action_time = Duration::ZERO);
        cloud.add_network(Network::new(NETWORK, "pods"));
        (1..=servers).for_each(|id| cloud.add_server(server(id)));
        let api = cloud.clone();
        host.on_http(move |request| exchange(&api, request));
        Self { host, cloud, plugin: Hcloud::new(config).unwrap() }
    }

    /// Begins a new call, a second later.
    fn call(&self) -> &Hcloud {
        self.host.advance(Duration::from_secs(1));
        &self.plugin
    }

    /// Points the token at a project with a network and a server of the same names.
    fn swap_project(&self) {
        let mut other = Project::default();
        other.networks.insert(70, Network::new(70, "pods").route("10.244.9.0/24", "10.0.1.9"));
        other.servers.insert(101, Server::new(101, "w1").attached(70, "10.0.1.1"));
        self.cloud.add_project(TOKEN, other);
        self.host.advance(Duration::from_secs(60));
    }
}

#[test]
fn the_config_text_wins_over_the_environment() {
    FakeHost::install().env("HCLOUD_NETWORK", "old").env("ROBOT_ENABLED", "True");
    let settings = Hcloud::new("\u{feff}HCLOUD_NETWORK: 42\r\n").unwrap().settings;
    assert_eq!(settings.network.as_deref(), Some("42"));
    assert!(settings.robot.is_some());
    assert_eq!(Hcloud::new("HCLOUD_NETWORK: ''").unwrap().settings.network, None);
}

#[test]
fn a_wrong_setting_is_refused_with_its_name_and_the_fix() {
    FakeHost::install().option("config-marks", include_str!("../../proxmox/config-marks"));
    for (config, expected) in [
        ("network: a", "did you mean `HCLOUD_NETWORK`?"),
        ("HCLOUD_TOKEN: hunter2", "HCLOUD_TOKEN: credentials do not belong"),
        ("{HCLOUD_TOKEN:hunter2}", "HCLOUD_TOKEN: credentials do not belong"),
        ("{HCLOUD_NETWORK:a}", "HCLOUD_NETWORK: put a colon and a space"),
        ("HCLOUD_NETWORK: [a]", "HCLOUD_NETWORK: write one value"),
        ("ROBOT_ENABLED: maybe", "ROBOT_ENABLED: \"maybe\" is neither"),
        ("HCLOUD_INSTANCES_ADDRESS_FAMILY: both", "one of ipv4, ipv6, dualstack"),
        ("HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_TIMEOUT: 10", "_TIMEOUT: \"10\" is not a duration"),
        ("HCLOUD_LOAD_BALANCERS_LOCATION: a\nHCLOUD_LOAD_BALANCERS_NETWORK_ZONE: b", "not both"),
        ("clusters:\n- url: x", "`proxmox` plugin"),
    ] {
        let error = Hcloud::new(config).and_then(|plugin| plugin.setup()).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_setting_is_read_as_it_was_written() {
    FakeHost::install();
    for network in ["4711", "1.10", "007", "1e3", "no"] {
        let config = format!("HCLOUD_NETWORK: {network}\nROBOT_ENABLED: yes\nHCLOUD_ENDPOINT:\n");
        let settings = crate::settings::Settings::read(&config).unwrap();
        assert_eq!((settings.network.as_deref(), settings.robot.is_some()), (Some(network), true));
    }
}

#[test]
fn the_check_says_what_the_token_reaches() {
    let world = World::new("HCLOUD_NETWORK: pods\nROBOT_ENABLED: true", 3);
    let expected = "the project has 3 servers; network pods has 0 routes; Robot has 0 servers; ";
    assert!(world.call().check().unwrap().starts_with(expected));
    world.cloud.edit(|project| project.knows_totals = false);
    assert!(world.call().check().unwrap().starts_with(expected));
    world.cloud.rotate_token("another");
    assert!(world.call().check().unwrap_err().message.contains("HCLOUD_TOKEN"));
}
