//! Reads from one Proxmox cluster, and remembers for a moment what does not answer.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use wasm_ccm_sdk::breaker::Breaker;
use wasm_ccm_sdk::http::{self, Request, Response, segment};
use wasm_ccm_sdk::{Failure, FailureKind, Power, cache};

use crate::evidence::RIGHTS_FIX;
use crate::smbios::Smbios;

/// Proxmox itself waits up to 30 s for a dead host.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// Hosts report their guests every 10 s, so a fresher list would say little more.
const LIST_MAX_AGE: Duration = Duration::from_secs(5);
/// How long requests to a silent cluster or host fail at once, so that they do not fill every call.
const SILENCE_PAUSE: Duration = Duration::from_secs(10);

/// A cluster, by the name of its region and endpoint.
#[derive(Clone, Copy, PartialEq)]
pub struct Region<'a>(pub &'a str);

impl fmt::Display for Region<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

/// A VM or container in the cluster's list. A silent host's guests have only the first four fields.
#[derive(Clone, Deserialize, Serialize)]
pub struct Guest {
    pub vmid: u32,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(rename = "node")]
    pub host: String,
    #[serde(default, deserialize_with = "or_default")]
    pub status: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default)]
    pub template: Flag,
    /// A container's may be a fraction.
    #[serde(default, deserialize_with = "or_default")]
    pub maxcpu: f64,
    #[serde(default, deserialize_with = "or_default")]
    pub maxmem: u64,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: String,
    #[serde(default, deserialize_with = "or_default")]
    pub pool: String,
}

/// Proxmox writes null for what a host's statistics lack.
pub fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl Guest {
    /// Whether its host reports on it.
    pub fn is_reported(&self) -> bool {
        !matches!(self.status.as_str(), "unknown" | "")
    }

    pub fn is_vm(&self) -> bool {
        self.kind == "qemu"
    }

    pub fn power(&self) -> Power {
        match self.status.as_str() {
            "running" => Power::Running,
            "stopped" => Power::Stopped,
            _ => Power::Unknown,
        }
    }

    fn path(&self, rest: &str) -> String {
        format!("nodes/{}/qemu/{}/{rest}", segment(&self.host), self.vmid)
    }
}

/// Perl's truth: mostly 0 or 1, at times in quotes.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Flag(Value);

impl Flag {
    pub fn is_set(&self) -> bool {
        self.0 == 1 || self.0 == "1" || self.0 == true
    }
}

/// The privileges on one path, each with whether it reaches the paths below.
#[derive(Default, Deserialize)]
pub struct Privileges(BTreeMap<String, Flag>);

impl Privileges {
    pub fn has(&self, privilege: &str) -> bool {
        self.0.contains_key(privilege)
    }

    pub fn reaches_below(&self, privilege: &str) -> bool {
        self.0.get(privilege).is_some_and(Flag::is_set)
    }
}

/// A network interface, as the guest agent reports it.
#[derive(Deserialize)]
pub struct Interface {
    pub name: String,
    #[serde(default, rename = "ip-addresses", deserialize_with = "or_default")]
    pub addresses: Vec<InterfaceAddress>,
}

#[derive(Deserialize)]
pub struct InterfaceAddress {
    #[serde(rename = "ip-address")]
    pub ip: String,
}

impl Region<'_> {
    pub fn request(self, path: impl Into<String>) -> Request {
        Request::get(self.0, path).timeout(TIMEOUT)
    }

    /// Asks the cluster as a whole.
    pub fn send(self, request: &Request) -> Result<Response, Failure> {
        self.silence("").check()?;
        request.send().inspect_err(|failure| self.note_silence("", failure))
    }

    pub fn read<T: DeserializeOwned>(self, request: &Request) -> Result<T, Failure> {
        self.data(request, self.send(request))
    }

    /// The `data` of a successful reply. A null there is an error, not an empty list.
    pub fn data<T: DeserializeOwned>(
        self,
        request: &Request,
        reply: Result<Response, Failure>,
    ) -> Result<T, Failure> {
        #[derive(Deserialize)]
        struct Envelope<T> {
            data: T,
        }
        let envelope = reply.and_then(|response| match response.status {
            200 => response.json::<Envelope<T>>(),
            _ => Err(refusal(&response)),
        });
        let doing = || format!("region {self}: GET /{}", request.path);
        envelope.map(|envelope| envelope.data).map_err(|failure| failure.context(doing()))
    }

    pub fn version(self) -> Result<String, Failure> {
        #[derive(Deserialize)]
        struct Version {
            version: String,
        }
        Ok(self.read::<Version>(&self.request("version"))?.version)
    }

    /// The guests that the credentials may audit. Proxmox leaves out the others without a word.
    pub fn guests(self, max_age: Duration) -> Result<Vec<Guest>, Failure> {
        cache::shared(&format!("guests/{self}"), max_age.min(LIST_MAX_AGE), || {
            self.read(&self.request("cluster/resources").query("type", "vm"))
        })
    }

    pub fn privileges(self, path: &str) -> Result<Privileges, Failure> {
        let mut by_path: BTreeMap<String, Privileges> =
            self.read(&self.request("access/permissions").query("path", path))?;
        Ok(by_path.remove(path).unwrap_or_default())
    }

    /// Reads the VMs' SMBIOS data side by side, each from its own host.
    pub fn smbios(self, vms: &[&Guest]) -> Vec<Result<Smbios, Failure>> {
        #[derive(Deserialize)]
        struct VmConfig {
            #[serde(default)]
            smbios1: String,
        }
        // Without `current`, edits that wait for a restart would show.
        let request = |vm: &Guest| self.request(vm.path("config")).query("current", 1);
        let reachable: Vec<_> =
            vms.iter().map(|vm| self.check_host(vm).map(|()| request(vm))).collect();
        let requests: Vec<Request> = reachable.iter().flatten().cloned().collect();
        let mut replies = http::send_all(&requests).into_iter();
        let read = |(vm, request): (&&Guest, Result<Request, Failure>)| {
            let request = request?;
            let reply = replies.next().ok_or_else(|| Failure::retryable("a reply is missing"))?;
            // Proxmox's own statuses for a host that it could not reach.
            let is_silent = !matches!(&reply, Ok(response) if response.status < 595);
            let config = self.data::<VmConfig>(&request, reply);
            if is_silent && let Err(failure) = &config {
                self.note_silence(&vm.host, failure);
            }
            Ok(Smbios::parse(&config?.smbios1))
        };
        vms.iter().zip(reachable).map(read).collect()
    }

    pub fn agent_interfaces(self, vm: &Guest) -> Result<Vec<Interface>, Failure> {
        #[derive(Deserialize)]
        struct AgentReply {
            result: Vec<Interface>,
        }
        let request = self.request(vm.path("agent/network-get-interfaces"));
        Ok(self.data::<AgentReply>(&request, request.send())?.result)
    }

    /// Whether the cluster failed to answer in the last minutes.
    pub fn was_silent(self) -> bool {
        self.silence("").tripped_lately()
    }

    fn check_host(self, vm: &Guest) -> Result<(), Failure> {
        if !vm.is_reported() {
            return Err(Failure::retryable(format!(
                "region {self}: the host {} does not report on VM {}: it is off, or its pvestatd \
                 is not running",
                vm.host, vm.vmid
            )));
        }
        self.silence(&vm.host).check()
    }

    /// The breaker of a host, or with an empty name that of the cluster.
    fn silence(self, host: &str) -> Breaker {
        Breaker::new(&format!("{self}/{host}"))
    }

    fn note_silence(self, host: &str, failure: &Failure) {
        if failure.kind == FailureKind::Retryable {
            self.silence(host).trip(failure, SILENCE_PAUSE);
        }
    }
}

fn refusal(response: &Response) -> Failure {
    #[derive(Deserialize)]
    struct Explained {
        message: String,
    }
    // The reason is in the status line, which proxies drop; newer versions repeat it in the body.
    let reason = response.json::<Explained>().map_or(response.reason.clone(), |body| body.message);
    let mut failure = response.failure(reason.trim());
    match response.status {
        401 => failure.message += ": check the credentials in the config",
        403 => failure.message += &format!(": {RIGHTS_FIX}"),
        _ => {}
    }
    failure
}
