//! Further questions that follow from a case, put to the sound cloud or to its recording.

use std::mem::discriminant;

use wasm_ccm_contract::{Access, Node, Query, RouteTable, Subject, Target, Verdict};

use super::Baseline;
use super::judge::{self, difference, is_positive, summary, verdict};
use super::report::{Findings, Place};
use super::rule::Rule;
use crate::test::answer::Machine;
use crate::test::question::{Answer, Question};
use crate::test::session::{MOST_CALLS, Run, Session};

struct Probes<'a> {
    session: &'a Session<'a>,
    baseline: &'a Baseline<'a>,
    findings: &'a mut Findings,
}

/// Asks what follows from the last of the cases that have passed so far.
pub async fn after_last(session: &Session<'_>, all: &[Baseline<'_>], findings: &mut Findings) {
    let Some(baseline) = all.last() else { return };
    let peers = session.file.peers(baseline.case);
    let is_alike = |other: &&Baseline| {
        peers.contains(&other.case.number) && is_same_kind(&other.run, &baseline.run)
    };
    let alike: Vec<&Run> = all.iter().filter(is_alike).map(|other| &other.run).collect();
    let mut probes = Probes { session, baseline, findings };
    if baseline.run.question.changes() {
        return probes.repeat_change().await;
    }
    if is_positive(baseline.run.answer()) {
        probes.repeat_read().await;
    }
    probes.batch(&alike).await;
    let is_first = all.iter().filter(|other| is_same_kind(&other.run, &baseline.run)).count() == 1;
    if is_first {
        probes.strangers().await;
    }
}

fn is_same_kind(a: &Run, b: &Run) -> bool {
    match (&a.question, &b.question) {
        (Question::Lookup(a, _), Question::Lookup(b, _)) => a == b,
        (a, b) => discriminant(a) == discriminant(b),
    }
}

fn company(query: &Query) -> &'static str {
    if query.alone { "" } else { ", beside other providers" }
}

impl Probes<'_> {
    /// `name` marks the probe's requests in the traffic file.
    fn begin(&self, name: &'static str, when: &str) -> Place {
        self.session.begin(self.baseline.case, Some(name));
        Place::new(self.session.file, self.baseline.case).when(when)
    }

    /// `None` if the traffic does not suffice to check `rule`.
    async fn ask(&mut self, question: Question, rule: Rule, place: &Place) -> Option<Run> {
        let run = self.session.run(question, MOST_CALLS).await;
        self.if_answered(run, rule, place)
    }

    fn if_answered(&mut self, run: Run, rule: Rule, place: &Place) -> Option<Run> {
        if let Some(request) = run.unanswered().first() {
            let why = format!("no reply to {request}: run `plugin conformance --record`");
            self.findings.unchecked(rule, place, &why);
            return None;
        }
        judge::any_run(&run, place, self.findings);
        Some(run)
    }

    async fn repeat_read(&mut self) {
        let (sound, place) = (&self.baseline.run, self.begin("again", "when asked again"));
        if let Some(run) = self.ask(sound.question.clone(), Rule::Repeatable, &place).await {
            self.findings.check(Rule::Repeatable, &place, difference(sound.answer(), run.answer()));
        }
    }

    /// Asks about the Nodes of `alike` in one call, last first.
    async fn batch(&mut self, alike: &[&Run]) {
        let (mut subjects, mut nodes) = (Vec::<Subject>::new(), Vec::<Node>::new());
        let mut truths = Vec::new();
        for run in alike.iter().rev() {
            match &run.question {
                Question::Evaluate(one) => subjects.extend(one.clone()),
                // No two Nodes of a cluster have one name.
                Question::Lookup(_, one) if nodes.iter().all(|it| it.name != one[0].name) => {
                    nodes.extend(one.clone());
                }
                _ => continue,
            }
            truths.push(run.answer());
        }
        let question = match &self.baseline.run.question {
            Question::Evaluate(_) if truths.len() > 1 => Question::Evaluate(subjects),
            Question::Lookup(query, _) if truths.len() > 1 => {
                Question::Lookup(query.clone(), nodes)
            }
            Question::ListRoutes(nodes) if nodes.len() > 1 => {
                truths = vec![self.baseline.run.answer()];
                Question::ListRoutes(nodes.iter().rev().cloned().collect())
            }
            _ => return,
        };
        let place = self.begin("batch", "with all Nodes so far in one call, last first");
        let Some(run) = self.ask(question, Rule::Batches, &place).await else { return };
        // Other Nodes may help to prove that a machine is gone, so only what is found must agree.
        let mismatch = |(truth, answer): (&&Answer, &Answer)| {
            if is_positive(truth) || is_positive(answer) { difference(truth, answer) } else { None }
        };
        self.findings.check(
            Rule::Batches,
            &place,
            truths.iter().zip(&run.answers).find_map(mismatch),
        );
    }

    async fn strangers(&mut self) {
        let unknown = unknown_node(self.session.traffic.started_ms());
        match &self.baseline.run.question {
            Question::Evaluate(_) => {
                let place = self.begin("unknown", "for a Node of which nothing is known");
                let subject = Subject { node: unknown, instance: Machine::default().to_contract() };
                let run = self.session.run(Question::Evaluate(vec![subject]), 1).await;
                judge::any_run(&run, &place, self.findings);
            }
            Question::Lookup(query, _) => {
                for alone in [true, false] {
                    let query = Query { alone, ..query.clone() };
                    self.unknown(query.clone(), unknown.clone()).await;
                    self.foreign(query, unknown.clone()).await;
                }
            }
            _ => {}
        }
    }

    async fn unknown(&mut self, query: Query, node: Node) {
        let place =
            self.begin("unknown", &format!("for a Node named {}{}", node.name, company(&query)));
        let question = Question::Lookup(query, vec![node]);
        let Some(run) = self.ask(question, Rule::UnknownNode, &place).await else { return };
        let is_wrong = matches!(verdict(run.answer()), Some(Verdict::Found(_) | Verdict::Gone(_)));
        self.findings.check(Rule::UnknownNode, &place, is_wrong.then(|| summary(run.answer())));
    }

    async fn foreign(&mut self, query: Query, node: Node) {
        const ID: &str = "another-cloud://zone/1";
        let place = self.begin("foreign", &format!("for the provider ID {ID}{}", company(&query)));
        let (alone, provider_id) = (query.alone, Some(ID.to_owned()));
        let question =
            Question::Lookup(query, vec![Node { provider_id, initialized: true, ..node }]);
        let Some(run) = self.ask(question, Rule::ForeignNode, &place).await else { return };
        // A failure keeps the next provider from being asked.
        let is_right = match verdict(run.answer()) {
            Some(Verdict::NotMine | Verdict::Absent(_)) => true,
            Some(Verdict::Gone(_)) => false,
            _ => alone,
        };
        self.findings.check(Rule::ForeignNode, &place, (!is_right).then(|| summary(run.answer())));
    }

    /// As a new leader would, which knows only what is in the cloud and on the Service.
    async fn repeat_change(&mut self) {
        let sound = &self.baseline.run;
        let is_finished = match sound.answer() {
            Answer::Ready(balancer) => balancer.refusal.is_none(),
            other => matches!(other, Answer::Done),
        };
        if !is_finished {
            return;
        }
        let place = self.begin("again", "when asked again after a restart");
        self.session.plugin.clear_cache();
        let outcome = match &sound.question {
            Question::Ensure(_) => self.repeat_ensure(&place).await,
            Question::Delete(_) => self.repeat(sound.after.clone(), &place).await,
            _ => self.repeat_routes(&place).await,
        };
        if let Some(outcome) = outcome {
            self.findings.check(Rule::Idempotent, &place, outcome.err());
        }
    }

    async fn repeat(&mut self, question: Question, place: &Place) -> Option<Result<(), String>> {
        let run = self.ask(question, Rule::Idempotent, place).await?;
        Some(if matches!(run.answer(), Answer::Done) { Ok(()) } else { Err(summary(run.answer())) })
    }

    /// No change is needed, so none is let through.
    async fn repeat_ensure(&mut self, place: &Place) -> Option<Result<(), String>> {
        let sound = &self.baseline.run;
        let run = self.session.run_with(sound.after.clone(), MOST_CALLS, Access::Read).await;
        let run = self.if_answered(run, Rule::Idempotent, place)?;
        if let Some(change) = run.sent.iter().find(|sent| sent.is_change) {
            return Some(Err(format!("it sent {}, although all matches", change.request)));
        }
        Some(match run.answer() {
            Answer::Ready(_) => difference(sound.answer(), run.answer()).map_or(Ok(()), Err),
            other => Err(summary(other)),
        })
    }

    async fn repeat_routes(&mut self, place: &Place) -> Option<Result<(), String>> {
        let question = &self.baseline.run.question;
        if let Err(problem) = self.list_shows(question, place).await? {
            return Some(Err(format!("after the first time, {problem}")));
        }
        if let Err(problem) = self.repeat(question.clone(), place).await? {
            return Some(Err(problem));
        }
        self.list_shows(question, place).await
    }

    async fn list_shows(&mut self, done: &Question, place: &Place) -> Option<Result<(), String>> {
        let list = Question::ListRoutes(self.session.nodes(self.baseline.case));
        Some(match self.ask(list, Rule::Idempotent, place).await?.answer() {
            Answer::Routes(table) => shows(table, done),
            other => Err(format!("in listing the routes, {}", summary(other))),
        })
    }
}

/// Whether the table is as a change of routes should leave it.
fn shows(table: &RouteTable, done: &Question) -> Result<(), String> {
    match done {
        Question::CreateRoutes(routes) => routes.iter().try_for_each(|wanted| {
            let (destination, name) = (&wanted.destination, &wanted.node.name);
            let listed = table.routes.iter().filter(|route| route.destination == *destination);
            match listed.filter(|route| route.target == Target::Node(name.clone())).count() {
                1 => Ok(()),
                count => Err(format!("{count} routes of {destination} to {name} are listed")),
            }
        }),
        Question::DeleteRoutes(routes) => {
            match routes.iter().find(|gone| table.routes.iter().any(|it| it.id == gone.id)) {
                Some(route) => Err(format!("the route of {} is still listed", route.destination)),
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

/// Old enough for any cloud to list its machine, if it had one.
fn unknown_node(now_ms: u64) -> Node {
    const AGE_MS: u64 = 3_600_000;
    Node {
        name: "no-such-machine".into(),
        uid: "5f3c8a52-1d0e-4b7a-9c46-7e2b90d4a1f8".into(),
        created_ms: now_ms.saturating_sub(AGE_MS),
        system_uuid: "c1d7e0b4-62a9-4f35-8b1c-3a95f7d28e60".into(),
        initialized: false,
        ..wasm_ccm_kube::node::Node::default().to_contract("")
    }
}
