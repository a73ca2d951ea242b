//! Where the Go CCM that a built-in replaces gives the same flags another meaning.

#[derive(Debug, Clone, Copy)]
pub struct Defaults {
    /// Whether `--controllers=*` includes the allocator. Hetzner's manifests pass
    /// `--allocate-node-cidrs` while kube-controller-manager allocates, and a second allocator
    /// would hand out the same ranges.
    pub ipam: bool,
    pub mask_size_ipv6: Option<u8>,
}

pub const WITHOUT_PROVIDER: Defaults = Defaults { ipam: true, mask_size_ipv6: None };

/// The values of `--cloud-provider`.
pub const PROVIDERS: [(&str, Defaults); 4] = [
    ("talos", Defaults { ipam: false, mask_size_ipv6: Some(80) }),
    ("gce", Defaults { ipam: true, mask_size_ipv6: None }),
    ("hcloud", Defaults { ipam: false, mask_size_ipv6: None }),
    ("proxmox", Defaults { ipam: false, mask_size_ipv6: None }),
];
