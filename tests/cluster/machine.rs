//! A machine with containerd and a kubelet, which `machine.sh` runs.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use wasm_ccm_harness::{Cmd, ControlPlane, Process, Scratch, repository, tool};

use crate::enclosure::script;

/// The control-plane node has the network of this process, so its pods find the API server and the simulated
/// cloud on 127.0.0.1. The range is one of the simulated GCE's.
pub const CONTROL_PLANE_IP: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 2);
pub const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";
pub const SHELL_IMAGE: &str = "localhost/shell:1";

const SWITCH: &str = "switch";
const CGROUPS_VARIABLE: &str = "WASM_CCM_CGROUPS";
const LOG_LINES_SHOWN: usize = 60;

/// What a cloud and a kubelet both know of a machine.
#[derive(Clone)]
pub struct Hardware {
    pub name: String,
    /// Unique in its cluster, and the last byte of its address.
    pub number: u8,
}

impl Hardware {
    pub fn control_plane() -> Self {
        Self { name: "cp-1".into(), number: CONTROL_PLANE_IP.octets()[3] }
    }

    pub fn worker(index: u8) -> Self {
        Self { name: format!("worker-{index}"), number: 10 + index }
    }

    pub fn ip(&self) -> Ipv4Addr {
        let [a, b, c, _] = CONTROL_PLANE_IP.octets();
        Ipv4Addr::new(a, b, c, self.number)
    }

    pub fn uuid(&self) -> String {
        format!("6d616368-696e-4500-8000-{:012x}", self.number)
    }

    fn is_control_plane(&self) -> bool {
        self.ip() == CONTROL_PLANE_IP
    }
}

/// How the machines of one platform are set up.
pub struct System {
    pub os_image: &'static str,
    pub sets_node_ip: bool,
    pub requests_serving_certificate: bool,
}

/// Dropping it pulls the plug.
pub struct Machine {
    process: Process,
    directory: Scratch,
}

pub async fn create_network() {
    ip(&format!("link add {SWITCH} up type bridge")).await;
    ip(&format!("address add {CONTROL_PLANE_IP}/24 dev {SWITCH}")).await;
}

async fn ip(arguments: &str) {
    tool("ip").args(arguments.split(' ')).ok().await;
}

impl Machine {
    pub async fn boot(
        plane: &ControlPlane,
        hardware: &Hardware,
        system: &System,
        images: &[PathBuf],
    ) -> Self {
        let directory = Scratch::create();
        for (name, contents) in [
            ("hostname", hardware.name.clone()),
            ("machine-id", hardware.uuid()),
            ("os-release", format!("PRETTY_NAME=\"{}\"\n", system.os_image)),
            ("hosts", "127.0.0.1 localhost\n".into()),
            ("resolv.conf", String::new()),
            ("kubeconfig.json", kubeconfig(plane, hardware).to_string()),
            ("kubelet.json", kubelet_config(plane, hardware, system).to_string()),
            ("containerd.toml", containerd_config()),
            ("pod-network/pods.conflist", pod_network(hardware).to_string()),
        ] {
            directory.write(&format!("etc/{name}"), contents);
        }
        let links = directory.path().join("images");
        fs::create_dir(&links).expect("create the machine's directory");
        for (index, image) in images.iter().enumerate() {
            std::os::unix::fs::symlink(image, links.join(index.to_string()))
                .expect("link an image");
        }

        let process = unshare_on_network(hardware)
            .await
            .args(["--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child", "--mount-proc"])
            .arg(script("machine.sh"))
            .arg(directory.path())
            .args(system.sets_node_ip.then(|| format!("--node-ip={}", hardware.ip())))
            .env(CGROUPS_VARIABLE, std::env::var_os(CGROUPS_VARIABLE).expect("enclose.sh sets it"))
            .spawn();
        Self { process, directory }
    }

    pub fn assert_running(&self) {
        self.process.assert_running();
    }
}

impl Drop for Machine {
    /// Reads the files, since `kubectl logs` may be what has failed.
    fn drop(&mut self) {
        if std::thread::panicking() {
            print_logs(&self.directory.path().join("log/pods"));
        }
    }
}

fn print_logs(path: &Path) {
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        print_logs(&entry.path());
    }
    if let Ok(log) = fs::read_to_string(path) {
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        eprintln!("---- {} ----\n{tail}", path.display());
    }
}

/// The `unshare` command, run on the machine's network.
async fn unshare_on_network(hardware: &Hardware) -> Cmd {
    if hardware.is_control_plane() {
        return tool("unshare");
    }
    let name = &hardware.name;
    ip(&format!("netns add {name}")).await;
    ip(&format!("link add {name} up master {SWITCH} type veth peer name eth0 netns {name}")).await;
    ip(&format!("-netns {name} address add {}/24 dev eth0", hardware.ip())).await;
    for link in ["lo", "eth0"] {
        ip(&format!("-netns {name} link set {link} up")).await;
    }
    tool("nsenter").arg(format!("--net=/run/netns/{name}")).arg("unshare")
}

fn kubeconfig(plane: &ControlPlane, hardware: &Hardware) -> Value {
    let identity = plane.kubelet(&hardware.name);
    let file = identity.via((CONTROL_PLANE_IP, plane.address().port()).into()).kubeconfig();
    let mut config: Value =
        serde_json::from_slice(&fs::read(file).expect("read a kubeconfig")).expect("JSON");
    config["clusters"][0]["cluster"]["tls-server-name"] = "kubernetes.default.svc".into();
    config
}

fn kubelet_config(plane: &ControlPlane, hardware: &Hardware, system: &System) -> Value {
    let taint = json!({"key": CONTROL_PLANE_LABEL, "effect": "NoSchedule"});
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": plane.dir().join("ca.crt")}},
        "serverTLSBootstrap": system.requests_serving_certificate,
        "registerWithTaints": Vec::from_iter(hardware.is_control_plane().then_some(taint)),
        // Nothing answers there, as in a new cluster.
        "clusterDNS": ["10.96.0.10"],
        // It ends, rather than write a sysctl.
        "protectKernelDefaults": true,
        "makeIPTablesUtilChains": false,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        // The real machine's swap and free memory are not its business.
        "failSwapOn": false,
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "nodeStatusUpdateFrequency": "2s",
    })
}

fn containerd_config() -> String {
    let cni = std::env::var("CNI_PATH").expect("./dev cluster sets CNI_PATH");
    let template = repository().join("tests/cluster/containerd.toml");
    let template = fs::read_to_string(template).expect("read containerd.toml");
    template.replace("$SHELL_IMAGE", SHELL_IMAGE).replace("$CNI_PATH", &cni)
}

/// Pods get addresses, but no routes to other nodes.
fn pod_network(hardware: &Hardware) -> Value {
    let ipam = json!({"type": "host-local", "subnet": format!("10.244.{}.0/24", hardware.number)});
    json!({
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [{"type": "bridge", "bridge": "pods", "isGateway": true, "ipam": ipam}],
    })
}
