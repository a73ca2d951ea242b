//! All that `migrate` knows of each Go CCM.

use wasm_ccm_base::settings::Controller::{self, Csr, Ipam, Lifecycle, Node, Route, Service};

pub struct Upstream {
    /// Its `--cloud-provider`, and the built-in plugin that replaces it.
    pub name: &'static str,
    /// A part of its image's name.
    pub image: &'static str,
    /// The Go framework skips any other controller that the flags name.
    pub controllers: &'static [Controller],
    /// How its provider IDs begin, if it is a cloud that can be the `lifecycleProvider`.
    pub provider_ids: Option<&'static [&'static str]>,
    pub config: ConfigFile,
    /// Patterns for the variables that the plugin reads too. None holds a secret.
    pub variables: &'static [&'static str],
    /// Those of them that name an API, which the grant must then allow.
    pub url_variables: &'static [&'static str],
    pub credentials: &'static [Credential],
    /// Flags that did something there and nothing here, with what to know or do.
    pub lost_flags: &'static [(&'static str, &'static str)],
    /// What the plugin does differently, if that controller runs.
    pub differences: &'static [(Controller, &'static str)],
    pub manual: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ConfigFile {
    /// It has none. The plugin's config takes the same settings as its variables.
    Variables,
    /// `transformations` and the plugin's own sections. It holds no secret, so it can become values.
    Rules,
    /// It may hold secrets, so it stays where it is.
    Private,
}

pub struct Credential {
    /// The source that `plugins.NAME.secrets` binds.
    pub source: &'static str,
    /// The variable that holds it.
    pub variable: Option<&'static str>,
    /// The variable that names its file.
    pub file_variable: &'static str,
    /// Whether the plugin can read that file, if it comes from no Secret.
    pub reads_file: bool,
    pub issued: Option<Issued>,
}

/// A credential that the platform puts into a Secret on request. The chart asks for one of its own.
pub struct Issued {
    pub path: &'static str,
    pub secret_suffix: &'static str,
    /// The value that turns the chart's request off.
    pub switch: [&'static str; 2],
    /// What to allow, if the release is in another namespace.
    pub allow: &'static str,
}

pub static ALL: [Upstream; 4] = [TALOS, GCE, HCLOUD, PROXMOX];

const TALOS: Upstream = Upstream {
    name: "talos",
    image: "talos-cloud-controller-manager",
    controllers: &[Node, Lifecycle, Ipam, Csr],
    provider_ids: None,
    config: ConfigFile::Rules,
    variables: &["TALOS_ENDPOINTS"],
    url_variables: &[],
    credentials: &[Credential {
        source: "env-file:TALOSCONFIG",
        variable: None,
        file_variable: "TALOSCONFIG",
        reads_file: false,
        issued: Some(Issued {
            path: "/var/run/secrets/talos.dev/config",
            secret_suffix: "-talos-secrets",
            switch: ["talos", "createServiceAccount"],
            allow: "allowedKubernetesNamespaces in the control planes' machine config",
        }),
    }],
    lost_flags: &[],
    differences: &[
        (
            Node,
            "Transformations also reach Nodes that are already initialized, and a label or annotation that they stop setting is removed.",
        ),
        (Node, "A Node whose --node-ip is not its own machine's stays tainted."),
        (Node, "A new Node on a cloud platform waits for the platform's provider ID."),
        (
            Ipam,
            "New pod ranges take the mask sizes of KubeNetworkConfig, unless a flag gives them.",
        ),
        (Node, "An address on kube-ipvs0 or a pod bridge is no longer published."),
        (
            Node,
            "The talosccm_* metrics come from recording rules, which monitoring.alerts.enabled adds.",
        ),
        (
            Lifecycle,
            "The Node of an evicted GCP spot machine is deleted only with hostConfig.lifecycle.deleteEvicted.",
        ),
    ],
    manual: "docs/providers/talos.md",
};

const GCE: Upstream = Upstream {
    name: "gce",
    image: "cloud-provider-gcp",
    controllers: &[Node, Lifecycle, Route, Service, Ipam],
    provider_ids: Some(&["gce://"]),
    config: ConfigFile::Private,
    variables: &["GCE_METADATA_HOST"],
    url_variables: &[],
    credentials: &[Credential {
        source: "env-file:GOOGLE_APPLICATION_CREDENTIALS",
        variable: None,
        file_variable: "GOOGLE_APPLICATION_CREDENTIALS",
        reads_file: true,
        issued: None,
    }],
    lost_flags: &[
        (
            "enable-multi-project",
            "add a line `projects = PROJECT` to gce.conf for each other project in the Nodes' provider IDs",
        ),
        ("enable-l4-lb-annotations", "the annotations that name a balancer's parts go stale"),
    ],
    differences: &[
        (Node, "Machines are searched in the whole region, also without multizone."),
        (Node, "An external IPv6 address is listed as an ExternalIP too."),
        (Lifecycle, "The Node of a stopped machine gets the shutdown taint."),
        (Route, "A dual-stack Node gets the route of its second family too."),
        (
            Service,
            "The health-check firewall that external balancers share is no longer tied to the first one's address, and changed tags or protocols in a firewall are repaired.",
        ),
    ],
    manual: "docs/providers/gce.md and gce-load-balancers.md",
};

const fn hetzner(
    source: &'static str,
    variable: &'static str,
    file_variable: &'static str,
) -> Credential {
    Credential { source, variable: Some(variable), file_variable, reads_file: true, issued: None }
}

const HCLOUD: Upstream = Upstream {
    name: "hcloud",
    image: "hcloud-cloud-controller-manager",
    controllers: &[Node, Lifecycle, Route, Service],
    provider_ids: Some(&["hcloud://", "hrobot://"]),
    config: ConfigFile::Variables,
    variables: &[
        "HCLOUD_ENDPOINT",
        "HCLOUD_NETWORK",
        "HCLOUD_NETWORK_ROUTES_ENABLED",
        "HCLOUD_INSTANCES_*",
        "HCLOUD_LOAD_BALANCERS_*",
        "ROBOT_ENABLED",
        "ROBOT_ENDPOINT",
        "ROBOT_CACHE_TIMEOUT",
        "ROBOT_RATE_LIMIT_WAIT_TIME",
        "ROBOT_FORWARD_INTERNAL_IPS",
    ],
    url_variables: &["HCLOUD_ENDPOINT", "ROBOT_ENDPOINT"],
    credentials: &[
        hetzner("env:HCLOUD_TOKEN", "HCLOUD_TOKEN", "HCLOUD_TOKEN_FILE"),
        hetzner("env:ROBOT_USER", "ROBOT_USER", "ROBOT_USER_FILE"),
        hetzner("env:ROBOT_PASSWORD", "ROBOT_PASSWORD", "ROBOT_PASSWORD_FILE"),
    ],
    lost_flags: &[],
    differences: &[
        (Node, "Metrics are on the secure port, with authorization, and not on port 8233."),
        (
            Lifecycle,
            "The Node of a Robot server, or of a server that moved to another project, is never deleted.",
        ),
        (
            Service,
            "Hetzner cannot keep loadBalancerSourceRanges. Such a Service gets LoadBalancerReady=False: its balancer goes on serving, and no new one is made.",
        ),
        (Service, "Managed certificates are replaced and deleted with their Service."),
    ],
    manual: "docs/providers/hetzner.md",
};

const PROXMOX: Upstream = Upstream {
    name: "proxmox",
    image: "proxmox-cloud-controller-manager",
    controllers: &[Node, Lifecycle],
    provider_ids: Some(&["proxmox://"]),
    config: ConfigFile::Private,
    variables: &[],
    url_variables: &[],
    credentials: &[],
    lost_flags: &[],
    differences: &[
        (
            Node,
            "In features.network, a range with ! drops addresses, and a plain range in ip_sort_order comes first. The Proxmox CCM's ip_sort_order did the reverse.",
        ),
        (Node, "Pod, Service and link-local addresses from the guest agent are not published."),
        (Node, "An HA group's label is removed when the VM's host leaves the group."),
    ],
    manual: "docs/providers/proxmox.md",
};

/// What the host does differently from the Go framework, if that controller runs.
pub const FRAMEWORK_DIFFERENCES: &[(Controller, &str)] = &[
    (
        Node,
        "Each Node gets the annotation wasm-ccm.io/managed, and any of the provider's labels and annotations that it lacks. Its instance type is corrected.",
    ),
    (
        Lifecycle,
        "A Node is deleted only on proof that its machine is gone, after a minute, and within hostConfig.lifecycle.budget.",
    ),
    (Route, "A route to a living machine that is not a Node is kept."),
    (
        Service,
        "Each Service with a balancer gets the annotation wasm-ccm.io/load-balancer and the condition LoadBalancerReady. A balancer that was edited by hand is set back to what its Service says.",
    ),
    (Ipam, "A new Node stays tainted until it has its pod ranges."),
    (Csr, "A kubelet's serving certificate may name only what the provider knows of its machine."),
];
