//! Flags of the Go CCMs, past and present, that mean nothing here but must not break a manifest.

use crate::builtin::provider::PROVIDERS;

/// Those that stand alone.
pub fn switches() -> impl Iterator<Item = &'static str> {
    let own = PROVIDERS.iter().flat_map(|it| &it.ignored.switches);
    SWITCHES.iter().copied().chain(own.map(String::as_str))
}

pub fn with_value() -> impl Iterator<Item = &'static str> {
    let own = PROVIDERS.iter().flat_map(|it| &it.ignored.with_value);
    WITH_VALUE.iter().copied().chain(own.map(String::as_str))
}

const SWITCHES: &[&str] = &[
    "add-dir-header",
    "allow-untagged-cloud",
    "alsologtostderr",
    "authentication-tolerate-lookup-failure",
    "contention-profiling",
    "disable-http2-serving",
    "enable-leader-migration",
    "log-json-split-stream",
    "log-text-split-stream",
    "logtostderr",
    "one-output",
    "permit-address-sharing",
    "permit-port-sharing",
    "profiling",
    "skip-headers",
    "skip-log-headers",
    "use-service-account-credentials",
    "webhook-disable-http2-serving",
];

const WITH_VALUE: &[&str] = &[
    "address",
    "allow-metric-labels",
    "allow-metric-labels-manifest",
    "authentication-token-webhook-cache-ttl",
    "authorization-webhook-cache-authorized-ttl",
    "authorization-webhook-cache-unauthorized-ttl",
    "cert-dir",
    "concurrent-node-status-updates",
    "controller-start-interval",
    "disabled-metrics",
    "emulated-version",
    "external-cloud-volume-plugin",
    "feature-gates",
    "http2-max-streams-per-connection",
    "kube-api-content-type",
    "leader-migration-config",
    "log-backtrace-at",
    "log-dir",
    "log-file",
    "log-file-max-size",
    "log-flush-frequency",
    "log-json-info-buffer-size",
    "log-text-info-buffer-size",
    "min-compatibility-version",
    "min-resync-period",
    "node-sync-period",
    "port",
    "requestheader-allowed-names",
    "requestheader-client-ca-file",
    "requestheader-extra-headers-prefix",
    "requestheader-group-headers",
    "requestheader-uid-headers",
    "requestheader-username-headers",
    "show-hidden-metrics-for-version",
    "stderrthreshold",
    "tls-cipher-suites",
    "tls-curve-preferences",
    "tls-sni-cert-key",
    "vmodule",
    "webhook-bind-address",
    "webhook-cert-dir",
    "webhook-secure-port",
    "webhook-tls-cert-file",
    "webhook-tls-cipher-suites",
    "webhook-tls-curve-preferences",
    "webhook-tls-min-version",
    "webhook-tls-private-key-file",
    "webhook-tls-sni-cert-key",
    "webhooks",
];
