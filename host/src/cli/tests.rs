//! Whole command lines, and the manual's table of flags.

use std::time::Duration;

use wasm_ccm_base::settings::Controller::{self, Csr, Ipam, Lifecycle, Node, Route, Service};

use super::*;
use crate::flags::ignored;

fn host(line: &str) -> Result<(Settings, Vec<String>), String> {
    match parse(line.split_whitespace().map(OsString::from).collect()) {
        Ok(Invocation::Host(settings, notices)) => Ok((*settings, notices)),
        Ok(Invocation::Command(_)) => Err("a command".into()),
        Err(error) => Err(error.to_string()),
    }
}

#[test]
fn the_definition_is_consistent() {
    Cli::command().debug_assert();
    for name in ignored::switches().chain(ignored::with_value()) {
        assert!(Cli::command().get_arguments().all(|flag| flag.get_long() != Some(name)), "{name}");
    }
}

#[test]
fn a_talos_manifest_works_with_one_notice() {
    let (settings, notices) = host(
        "-v5 --cloud-provider=talos --cloud_config /etc/talos/ccm-config.yaml --kubeconfig= \
         --controllers=cloud-node --controllers node-ipam-controller,node-csr-approval \
         --leader-elect-resource-name=cloud-controller-manager-talos --allocate-node-cidrs \
         --use-service-account-credentials --secure-port=1 --secure-port=50258 --port 0 \
         --authorization-always-allow-paths=/healthz,/livez,/readyz,metrics",
    )
    .unwrap();
    assert_eq!(settings.logging.verbosity, 5);
    assert_eq!(settings.cloud_config, Some("/etc/talos/ccm-config.yaml".into()));
    assert_eq!((settings.api.kubeconfig, settings.plugin_namespace), (None, None));
    assert_eq!(settings.controllers, [Node, Ipam, Csr].into());
    assert_eq!(settings.serving.address.unwrap().port(), 50258);
    assert_eq!(settings.serving.always_allow_paths[3], "/metrics");
    assert_eq!(settings.election.unwrap().name, "cloud-controller-manager-talos");
    assert_eq!(settings.ipam.mask_size_ipv6, Some(80));
    let notice = "ignoring flags that mean nothing here: --port --use-service-account-credentials";
    assert_eq!(notices, [notice]);
}

#[test]
fn a_providers_own_flags_are_kept_for_it() {
    let (settings, notices) = host(
        "--enable-l4-deny-firewall --enable-rbs-default-l4-netlb=false \
         --cloud-provider-gce-lb-src-cidrs=192.0.2.0/24,198.51.100.0/24",
    )
    .unwrap();
    let expected = [
        ("enable-l4-deny-firewall".into(), "true".into()),
        ("cloud-provider-gce-lb-src-cidrs".into(), "192.0.2.0/24,198.51.100.0/24".into()),
    ];
    assert_eq!((settings.provider_options, notices), (expected.into(), Vec::new()));
}

#[test]
fn the_defaults_need_no_tuning_and_a_dry_run_takes_no_lease_or_port() {
    let (settings, notices) = host("").unwrap();
    assert_eq!((settings.api.rate_limit, notices), (None, Vec::new()));
    assert_eq!(settings.plugin_namespace, Some(settings.namespace));
    assert_eq!(settings.election.unwrap().lease_duration, Duration::from_secs(15));
    // Below both the NodePort range and Linux's ephemeral ports.
    assert!(settings.serving.address.unwrap().port() < 30000);

    let (settings, _) =
        host("--dry-run --cluster-cidr=fd00::1/48 --node-cidr-mask-size=56").unwrap();
    assert_eq!((settings.election, settings.serving.address), (None, None));
    assert_eq!(settings.cluster_cidrs, ["fd00::/48".parse().unwrap()]);
    assert_eq!((settings.ipam.mask_size_ipv4, settings.ipam.mask_size_ipv6), (None, Some(56)));
}

#[test]
fn an_allocator_runs_only_where_the_replaced_ccm_ran_one() {
    let usual = [Node, Lifecycle, Route, Service];
    let with_ipam = [Node, Lifecycle, Route, Service, Ipam];
    let cases: [(&str, &[Controller]); 10] = [
        ("--allocate-node-cidrs", &with_ipam),
        ("--cloud-provider=gce --allocate-node-cidrs=true --leader-elect=T", &with_ipam),
        (
            "--cloud-provider=gce --allocate-node-cidrs --controllers=*,-nodeipam,-gke-tenant",
            &usual,
        ),
        ("--cloud-provider=gce", &usual),
        (
            "--cloud-provider=hcloud --allow-untagged-cloud --allocate-node-cidrs=true \
             --cluster-cidr=10.244.0.0/16 --route-reconciliation-period=30s \
             --webhook-secure-port=0 --leader-elect=false --feature-gates=A=true",
            &usual,
        ),
        ("--cloud-provider=talos --allocate-node-cidrs", &usual),
        ("--cloud-provider=talos --allocate-node-cidrs --controllers=*,nodeipam", &with_ipam),
        ("--controllers=nodeipam,cloud-node-lifecycle", &[Lifecycle]),
        ("--controllers=-service,*,service --configure-cloud-routes=0", &[Node, Lifecycle]),
        ("--controllers -route", &[]),
    ];
    for (line, expected) in cases {
        assert_eq!(Vec::from_iter(host(line).unwrap().0.controllers), expected, "{line}");
    }
}

#[test]
fn a_wrong_flag_is_named_with_its_fix() {
    for (line, expected) in [
        ("--cloud-provder=talos", "did you mean --cloud-provider?"),
        ("--cloud-provider=talso", "did you mean talos?"),
        ("--leader-elect false", "as in --leader-elect=false"),
        ("--leader-elect=no", "write true or false"),
        ("--v=2 completions", "a command goes before its flags"),
        ("--kubeconfig", "--kubeconfig needs a value"),
        ("--controllers=cloud-nodes", "did you mean cloud-node?"),
        ("--cloud-config=f", "--cloud-provider"),
        ("--host-config=f --host-config-map=m", "cannot be used with"),
        ("--tls-cert-file=f", "--tls-private-key-file"),
        ("--plugin-namespace=a/../b", "lower-case letters"),
        ("--node-monitor-period=5", "write it like 500ms"),
        ("--node-monitor-period=0", "the shortest period"),
        ("--kube-api-qps=NaN", "--kube-api-qps must be"),
        ("--leader-elect-lease-duration=10s", "longer than --leader-elect-renew-deadline (10s)"),
        ("--leader-elect-retry-period=9s", "1.2 times --leader-elect-retry-period (9s)"),
        ("--cluster-cidr=10.0.0.0/8,10.1.0.0/16", "one IPv4 and one IPv6"),
        ("--cluster-cidr=10.0.0.0/8,fd00::/48 --node-cidr-mask-size=24", "-size-ipv4 and"),
        ("--cluster-cidr=10.0.0.0/25 --allocate-node-cidrs", "raise --node-cidr-mask-size-ipv4"),
        ("--authorization-always-allow-paths=/*/a", "* only last"),
    ] {
        let error = host(line).unwrap_err();
        assert!(error.contains(expected), "{line}: {error}");
    }
}

const GENERATED: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --lib cli:: -->\n";

fn flag_tables() -> String {
    let (mut text, mut heading, command) = (String::new(), None, Cli::command());
    for flag in command.get_arguments() {
        if heading != flag.get_help_heading() {
            heading = flag.get_help_heading();
            text += &format!("\n## {}\n\n| Flag | Default | Meaning |\n", heading.unwrap());
            text += "|---|---|---|\n";
        }
        let help = flag.get_help().unwrap().to_string().replace('*', "`*`");
        let (help, default) = match (help.split_once(" [default: "), flag.get_default_values()) {
            (Some((help, default)), _) => (help, default.trim_end_matches(']').to_owned()),
            (None, [value]) => (&*help, format!("`{}`", value.display())),
            (None, _) => (&*help, String::new()),
        };
        let choices = flag.get_possible_values();
        let choices: Vec<_> =
            choices.iter().map(|value| format!("`{}`", value.get_name())).collect();
        let choices = if choices.is_empty() {
            String::new()
        } else {
            format!(" One of {}.", choices.join(", "))
        };
        let (name, value) = (flag.get_long().unwrap(), &flag.get_value_names().unwrap()[0]);
        text += &format!("| `--{name}={value}` | {default} | {help}.{choices} |\n");
    }
    let mut names: Vec<_> = ignored::switches().chain(ignored::with_value()).collect();
    names.sort_unstable();
    format!("{text}\n## Accepted and ignored\n\n`--{}`.\n", names.join("`, `--"))
}

#[test]
fn the_manual_lists_the_flags_as_they_are() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/flags.md");
    let page = std::fs::read_to_string(path).unwrap();
    let expected = format!("{}{GENERATED}{}", page.split_once(GENERATED).unwrap().0, flag_tables());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &expected).unwrap();
    }
    let page = std::fs::read_to_string(path).unwrap();
    assert!(page == expected, "docs/flags.md is out of date: run this test with UPDATE_DOCS=1");
}
