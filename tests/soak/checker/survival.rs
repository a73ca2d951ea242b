//! Invariant 6: the host does not exit because something else is down, and its probes tell why.

use super::Verdict;
use crate::history::{Effect, History, Probe, Time, clock};
use crate::settings::{RENEW_DEADLINE, REPLICAS};

/// The time that a replica has to notice that the API server is gone.
const NOTICE: Time = RENEW_DEADLINE;
const CLOUDS: [&str; 4] = ["gce", "hcloud", "proxmox", "talos"];

pub fn check(history: &History) -> Verdict {
    let during = |effect: Effect, lead: Time| {
        let faults: Vec<_> = history.faults.iter().filter(|it| it.effect == effect).collect();
        history.probes.iter().filter(move |probe| {
            faults.iter().any(|it| it.from + lead <= probe.from && probe.until <= it.until)
        })
    };
    let tell =
        |it: &Probe, what: &str| format!("{} {} {what}", clock(it.from), REPLICAS[it.replica]);
    let mut verdict = Verdict::default()
        .judge("probes", &history.probes, |probe| {
            (!probe.healthy).then(|| tell(probe, "failed /healthz"))
        })
        .judge("without an API server", during(Effect::ApiServerDown, NOTICE), |probe| {
            let says_why = probe.not_ready.as_ref().is_some_and(|why| why.contains("API server"));
            (!says_why).then(|| tell(probe, "did not report the API server's absence"))
        })
        .judge("during cloud faults", during(Effect::CloudTrouble, 0.0), |probe| {
            let why =
                probe.not_ready.as_ref().filter(|why| CLOUDS.iter().any(|it| why.contains(it)))?;
            Some(tell(probe, &format!("was not ready because of a cloud: {why}")))
        });
    let exits =
        history.exits.iter().map(|(at, it)| format!("{} {} exited", clock(*at), REPLICAS[*it]));
    verdict.violations.extend(exits);
    verdict
}
