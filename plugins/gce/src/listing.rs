//! Lists that a hanging zone can hold up: of all zones at once, and zone by zone when that fails.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wasm_ccm_sdk::cache::notes;
use wasm_ccm_sdk::http::Request;
use wasm_ccm_sdk::{Failure, FailureKind, clock};

use crate::compute::{self, Aggregate, Cause, Error};
use crate::machine::{self, Machine};

/// How long the answers of other zones wait for a reply.
pub const PROMPT: Duration = Duration::from_secs(2);
/// How long a list that gave no reply is left out, so that not every call waits for it.
const HANG_PAUSE: Duration = Duration::from_secs(60);
const SLOW_MEMORY: Duration = Duration::from_secs(600);

/// How a list fared lately.
#[derive(Serialize, Deserialize)]
enum Pace {
    /// It answered after this long.
    Slow(Duration),
    /// It was not prompt, and nobody has waited longer yet.
    Late,
    Silent,
}

/// Lists either promptly or with patience.
pub struct Lister {
    is_patient: bool,
    was_cut_short: Cell<bool>,
}

/// One list under way.
struct Timer {
    key: String,
    began_ms: u64,
    timeout: Duration,
}

/// Whether another list may work. Missing rights, a rate limit or a wrong project stop them all.
pub fn is_outage(error: &Error) -> bool {
    error.cause == Cause::Other && error.failure.kind == FailureKind::Retryable
}

impl Lister {
    pub fn prompt() -> Self {
        Self { is_patient: false, was_cut_short: Cell::new(false) }
    }

    pub fn patient() -> Self {
        Self { is_patient: true, ..Self::prompt() }
    }

    /// Whether patience might have got more.
    pub fn was_cut_short(&self) -> bool {
        self.was_cut_short.get()
    }

    /// `None` if the list is to be left out.
    fn start(&self, list: &Request) -> Option<Timer> {
        let key = format!("pace/{}", list.path);
        let timeout = match notes::get(&key) {
            Some(Pace::Silent) => return None,
            _ if self.is_patient => Duration::MAX,
            Some(Pace::Late) => {
                self.was_cut_short.set(true);
                return None;
            }
            Some(Pace::Slow(took)) => PROMPT + took * 2,
            None => PROMPT,
        };
        Some(Timer { key, began_ms: clock::now_ms(), timeout: timeout.min(compute::patience()) })
    }

    fn finish<T>(&self, timer: &Timer, result: &Result<T, Error>) {
        let took = Duration::from_millis(clock::now_ms().saturating_sub(timer.began_ms));
        // The host's timer may be a little ahead of this clock.
        let timed_out = result.is_err() && took >= timer.timeout * 9 / 10;
        if timed_out && self.is_patient {
            notes::set(&timer.key, &Pace::Silent, HANG_PAUSE);
        } else if timed_out {
            self.was_cut_short.set(true);
            notes::set(&timer.key, &Pace::Late, HANG_PAUSE);
        } else if result.is_ok() && self.is_patient {
            notes::set(&timer.key, &Pace::Slow(took), SLOW_MEMORY);
        }
    }

    /// Sends requests from [`compute::aggregated`] side by side.
    pub fn aggregates<T: DeserializeOwned>(
        &self,
        lists: Vec<Request>,
    ) -> Vec<Result<Aggregate<T>, Error>> {
        self.run(lists, compute::aggregates)
    }

    pub fn aggregate<T: DeserializeOwned>(&self, list: Request) -> Result<Aggregate<T>, Error> {
        self.aggregates(vec![list]).remove(0)
    }

    /// One result for each list, in their order.
    fn run<T>(
        &self,
        lists: Vec<Request>,
        send: impl FnOnce(Vec<Request>) -> Vec<Result<T, Error>>,
    ) -> Vec<Result<T, Error>> {
        let timed: Vec<_> = lists.into_iter().map(|list| (self.start(&list), list)).collect();
        let asked = timed
            .iter()
            .filter_map(|(timer, list)| Some(list.clone().timeout(timer.as_ref()?.timeout)));
        let mut results = send(asked.collect()).into_iter();
        let result = |(timer, list): (Option<Timer>, Request)| {
            let answered = timer.and_then(|timer| Some((timer, results.next()?)));
            let Some((timer, result)) = answered else {
                return Err(Failure::retryable(format!("{} gives no reply", list.path)).into());
            };
            self.finish(&timer, &result);
            result
        };
        timed.into_iter().map(result).collect()
    }

    pub fn everywhere(&self, project: &str, pattern: &str) -> Result<Aggregate<Machine>, Error> {
        self.aggregate(compute::aggregated(project, "instances", pattern, machine::FIELDS))
    }

    /// Asks the zones side by side. It fails if none answers.
    pub fn in_zones(
        &self,
        project: &str,
        zones: &BTreeSet<String>,
        pattern: &str,
    ) -> Result<Aggregate<Machine>, Failure> {
        let request = |zone: &String| {
            compute::get(&format!("projects/{project}/zones/{zone}/instances"))
                .query("filter", compute::name_filter(pattern))
        };
        let requests = zones.iter().map(request).collect();
        let lists = self.run(requests, |asked| compute::list_all(asked, machine::FIELDS));
        let mut all = Aggregate { items: Vec::new(), unreachable: BTreeSet::new() };
        for (zone, list) in zones.iter().zip(lists) {
            match list {
                Ok(machines) => all.items.extend(machines),
                Err(error) if is_outage(&error) || error.cause == Cause::NotFound => {
                    all.unreachable.insert(zone.clone());
                    if all.unreachable == *zones {
                        return Err(error.into());
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(all)
    }
}
