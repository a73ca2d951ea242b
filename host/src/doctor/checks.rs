//! Judges the facts. No I/O.

mod host;
mod nodes;
mod plugins;
mod rivals;
mod undone;

use super::api::ReadError;
use super::facts::Facts;
use super::report::{CheckResult, Level};

/// Causes come before their effects, so that the first failure is the one to fix.
pub fn all(facts: &Facts) -> Vec<CheckResult> {
    let checks = [
        host::api,
        host::install,
        host::rights,
        host::leader,
        rivals::managers,
        rivals::allocator,
        plugins::talos,
        plugins::plugins,
        undone::held,
        nodes::kubelets,
        nodes::pools,
        nodes::stuck,
        nodes::certificates,
        undone::nodes,
        undone::services,
    ];
    checks.into_iter().flat_map(|check: fn(&Facts) -> Vec<CheckResult>| check(facts)).collect()
}

pub fn unreachable(error: &ReadError) -> CheckResult {
    Level::Failure.of("api", &error.message).fix(match error.code {
        Some(401) => "log in again, or choose other credentials with --kubeconfig or --context",
        _ => {
            "check that the API server runs, and that --kubeconfig and --context name this cluster"
        }
    })
}

fn unseen(check: &'static str, what: &str, error: &ReadError) -> Vec<CheckResult> {
    match error.code {
        Some(403) => vec![
            Level::Skipped
                .of(check, format!("you may not {what}: an administrator's kubeconfig shows more")),
        ],
        // A check that should have run must not pass for healthy.
        _ => vec![
            Level::Failure
                .of(check, format!("cannot {what}: {}", error.message))
                .fix("check the API server and etcd, or raise --timeout"),
        ],
    }
}

#[cfg(test)]
mod tests;
