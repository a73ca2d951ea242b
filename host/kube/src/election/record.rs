//! What a Lease's record means and what to write into it. No I/O.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::LeaseSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use tokio::time::Instant;

use crate::watch::is_newer;

/// The holder written into a deleted Lease when it is created again. A leader whose term still runs
/// takes it back.
pub const UNKNOWN_HOLDER: &str = "wasm-ccm.io/unknown";

pub fn duration(record: &LeaseSpec) -> Option<Duration> {
    u64::try_from(record.lease_duration_seconds?).ok().map(Duration::from_secs)
}

/// How a Lease follows from the one seen before.
#[derive(Debug, PartialEq)]
pub enum Continuity {
    Kept,
    /// It was deleted and made again.
    Replaced,
    /// Its version is older, so etcd has been restored.
    Restored,
}

pub fn holder(record: &LeaseSpec) -> Option<&str> {
    record.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// The last record seen, and when we first saw it. The times inside a record come from another
/// machine's clock, so they are only ever compared with each other.
#[derive(Default)]
pub struct Observer {
    seen: Option<(LeaseSpec, Instant)>,
    /// The UID and version of the last Lease seen.
    object: Option<[String; 2]>,
}

impl Observer {
    pub fn follow(&mut self, lease: &ObjectMeta) -> Continuity {
        let [uid, version] =
            [&lease.uid, &lease.resource_version].map(|field| field.clone().unwrap_or_default());
        let continuity = match &self.object {
            Some([_, last]) if is_newer(last, &version) => Continuity::Restored,
            Some([last, _]) if *last != uid => Continuity::Replaced,
            _ => Continuity::Kept,
        };
        self.object = Some([uid, version]);
        continuity
    }

    pub fn observe(&mut self, record: &LeaseSpec, now: Instant) {
        if self.record() != Some(record) {
            self.seen = Some((record.clone(), now));
        }
    }

    pub fn record(&self) -> Option<&LeaseSpec> {
        self.seen.as_ref().map(|(record, _)| record)
    }

    /// Until when `candidate` must leave the Lease alone, or `None` if it may take it now.
    pub fn blocked_until(&self, candidate: &str, now: Instant) -> Option<Instant> {
        let (record, since) = self.seen.as_ref()?;
        holder(record).filter(|holder| *holder != candidate)?;
        Some(*since + duration(record)?).filter(|end| now < *end)
    }
}

/// The record that takes or renews the Lease.
pub fn claimed(old: Option<&LeaseSpec>, by: &str, duration: Duration, now: Timestamp) -> LeaseSpec {
    let mut record = old.cloned().unwrap_or_default();
    if holder(&record) != Some(by) {
        record.holder_identity = Some(by.to_owned());
        record.acquire_time = Some(MicroTime(now));
        record.lease_transitions =
            Some(old.map_or(0, |old| old.lease_transitions.unwrap_or(0).saturating_add(1)));
    }
    // Rounded up, or a standby could take over before our renew deadline.
    record.lease_duration_seconds = Some(duration.as_secs_f64().ceil() as i32);
    record.renew_time = Some(MicroTime(now));
    record
}

pub fn released(old: &LeaseSpec, now: Timestamp) -> LeaseSpec {
    LeaseSpec {
        holder_identity: Some(String::new()),
        lease_duration_seconds: Some(1),
        acquire_time: Some(MicroTime(now)),
        renew_time: Some(MicroTime(now)),
        ..old.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(15);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_lease_runs_from_when_we_saw_it_change_whatever_its_own_times_say() {
        let (mut observer, start) = (Observer::default(), Instant::now());
        assert_eq!(observer.blocked_until("b", start), None);
        let ancient = claimed(None, "a", LEASE, at(0));
        observer.observe(&ancient, start);
        observer.observe(&ancient, start + LEASE / 2);
        assert_eq!(observer.blocked_until("b", start), Some(start + LEASE));
        assert_eq!(observer.blocked_until("b", start + LEASE), None);
        assert_eq!(observer.blocked_until("a", start), None);

        observer.observe(&claimed(Some(&ancient), "a", 2 * LEASE, at(1)), start + LEASE);
        assert_eq!(observer.blocked_until("b", start + LEASE), Some(start + 3 * LEASE));
        observer.observe(&released(&ancient, at(2)), start + LEASE);
        assert_eq!(observer.blocked_until("b", start + LEASE), None);
    }

    #[test]
    fn only_a_new_holder_counts_as_a_transition() {
        let first = claimed(None, "a", Duration::from_millis(1100), at(1));
        assert_eq!((first.lease_transitions, first.lease_duration_seconds), (Some(0), Some(2)));
        let renewed = claimed(Some(&first), "a", LEASE, at(2));
        assert_eq!(
            (renewed.lease_transitions, &renewed.acquire_time),
            (Some(0), &first.acquire_time)
        );
        let taken = claimed(Some(&released(&renewed, at(3))), "b", LEASE, at(4));
        assert_eq!(
            (taken.lease_transitions, taken.acquire_time),
            (Some(1), Some(MicroTime(at(4))))
        );
    }
}
