//! Lists a project's machines: in all zones at once, and zone by zone when that fails.

use std::collections::BTreeSet;
use std::time::Duration;

use wasm_ccm_sdk::{Failure, FailureKind, cache, clock};

use crate::compute::{self, Aggregate, Cause, Error};
use crate::machine::{self, Machine};

/// How long a list that gave no reply is left out, so that not every call waits for it.
const HANG_PAUSE: Duration = Duration::from_secs(60);

/// Times a list, to tell one that hangs from one that fails at once.
struct Watch {
    late_ms: u64,
}

impl Watch {
    fn start() -> Self {
        // The host's timer may be a little ahead of this clock.
        Self { late_ms: clock::now_ms() + compute::patience().as_millis() as u64 * 9 / 10 }
    }

    fn note_failure(&self, project: &str, scope: &str) {
        if clock::now_ms() >= self.late_ms {
            cache::set(&format!("hangs/{project}/{scope}"), &true, HANG_PAUSE);
        }
    }
}

fn hangs(project: &str, scope: &str) -> bool {
    cache::get::<bool>(&format!("hangs/{project}/{scope}")).is_some()
}

/// Whether another list may work. Missing rights, a rate limit or a wrong project stop them all.
pub fn is_outage(error: &Error) -> bool {
    error.cause == Cause::Other && error.failure.kind == FailureKind::Retryable
}

pub fn everywhere(project: &str, name_pattern: &str) -> Result<Aggregate<Machine>, Error> {
    const SCOPE: &str = "aggregated";
    if hangs(project, SCOPE) {
        return Err(Failure::retryable("the list of all zones' machines gives no reply").into());
    }
    let watch = Watch::start();
    compute::aggregated(project, "instances", name_pattern, machine::FIELDS)
        .inspect_err(|_| watch.note_failure(project, SCOPE))
}

/// Asks the zones side by side. It fails if none answers.
pub fn in_zones(
    project: &str,
    zones: &BTreeSet<String>,
    name_pattern: &str,
) -> Result<Aggregate<Machine>, Failure> {
    let (unreachable, asked): (BTreeSet<String>, _) =
        zones.iter().cloned().partition(|zone| hangs(project, zone));
    let request = |zone: &String| {
        compute::get(&format!("projects/{project}/zones/{zone}/instances"))
            .query("filter", compute::name_filter(name_pattern))
            .timeout(compute::patience())
    };
    let watch = Watch::start();
    let lists = compute::list_all(asked.iter().map(request).collect(), machine::FIELDS);
    let mut all = Aggregate { items: Vec::new(), unreachable };
    for (zone, list) in asked.into_iter().zip(lists) {
        match list {
            Ok(machines) => all.items.extend(machines),
            Err(error) if is_outage(&error) || error.cause == Cause::NotFound => {
                watch.note_failure(project, &zone);
                all.unreachable.insert(zone);
                if all.unreachable == *zones {
                    return Err(error.into());
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(all)
}
