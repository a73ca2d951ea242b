//! Plays a case again under each outage. Nothing here reaches an endpoint.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::fault::Fault;
use super::faulty_cloud::{FaultyCloud, Outage, first_pages};
use super::report::{Findings, Place};
use super::rule::Rule;
use super::{Baseline, judge};
use crate::test::question::{Answer, Question};
use crate::test::session::{Run, Session};
use crate::test::traffic::Sent;

/// How long a plugin may go on failing after its cloud has recovered.
const RECOVERY: Duration = Duration::from_secs(90);
/// Of one case's requests, which each fail in turn.
const MOST_REQUESTS: usize = 100;

pub async fn check(
    session: &Session<'_>,
    Baseline { case, run: sound }: &Baseline<'_>,
    all: &[Baseline<'_>],
    findings: &mut Findings,
) {
    let peers = session.file.peers(case);
    let peers = all.iter().filter(|other| peers.contains(&other.case.number));
    let background: Vec<Sent> = peers.flat_map(|other| other.run.sent.clone()).collect();
    let replay = async |outage| {
        let cloud = Arc::new(Mutex::new(FaultyCloud::new(&sound.sent, background.clone(), outage)));
        let shared = cloud.clone();
        session.traffic.stand_in(Box::new(move |it, changes| shared.lock().reply(it, changes)));
        (session.run(sound.question.clone(), sound.calls + 1).await, cloud)
    };
    for outage in outages(sound) {
        session.plugin.restore(&sound.before);
        let (run, cloud) = replay(Some(outage.clone())).await;
        if cloud.lock().spoiled_replies == 0 {
            continue;
        }
        let place = Place::new(session.file, case).when(outage.describe());
        judge::under(&outage, sound, &run, &cloud.lock(), &place, findings);

        let is_total = matches!(outage, Outage::Everywhere(it) if !Fault::MISLEADING.contains(&it));
        if is_total && judge::is_positive(sound.answer()) {
            session.plugin.pass_time(RECOVERY).await;
            let (later, _) = replay(None).await;
            let is_failure = matches!(later.answer(), Answer::Failed(_));
            if is_failure && let Some(request) = later.unanswered().first() {
                let why = format!("no case has a reply to {request}, which it asks afterwards");
                findings.unchecked(Rule::Recovery, &place, &why);
            } else {
                let difference = judge::difference(sound.answer(), later.answer());
                findings.check(Rule::Recovery, &place, difference.map(|it| format!("later, {it}")));
            }
        }
    }
}

fn outages(sound: &Run) -> Vec<Outage> {
    let mut distinct: Vec<&Sent> = Vec::new();
    for sent in sound.sent.iter().filter(|sent| !sent.is_refused()) {
        if distinct.len() < MOST_REQUESTS && distinct.iter().all(|it| it.request != sent.request) {
            distinct.push(sent);
        }
    }
    if distinct.is_empty() {
        return Vec::new();
    }
    let plain = Fault::ERRORS.into_iter().chain(Fault::GARBLED);
    let mut outages: Vec<_> = plain.map(Outage::Everywhere).collect();
    // To a plugin that is to delete something, "it is not there" is a fair answer.
    if !sound.question.changes() {
        outages.extend(Fault::MISLEADING.map(Outage::Everywhere));
    }
    // With one request, its outage is the one of all.
    if distinct.len() > 1 {
        for sent in distinct {
            let of = |fault| Outage::Of(Box::new(sent.clone()), fault);
            outages.extend(Fault::SAMPLE.map(of));
            // With every list empty there would be no route to misjudge.
            if matches!(sound.question, Question::ListRoutes(_)) {
                outages.push(of(Fault::EmptyLists));
            }
        }
    }
    let endless = |page: &Sent| Outage::Endless(Box::new(page.clone()));
    outages.extend(first_pages(&sound.sent).into_iter().map(endless));
    outages
}
