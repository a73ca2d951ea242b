//! A plugin must not pass for want of cases.

use wasm_ccm_config::grant::Role;
use wasm_ccm_contract::{Purpose, Target, Verdict};

use super::Baseline;
use super::report::{Findings, Place};
use super::rule::Rule;
use crate::test::question::{Answer, Question};
use crate::test::session::{Run, Suite};

type Need = (Role, &'static str, fn(&Run) -> bool);

const NEEDS: [Need; 8] = [
    (Role::Policy, "gives an outcome", |run| matches!(run.answer(), Answer::Outcome(_))),
    (Role::Instances, "finds a machine", |run| finds(run, Purpose::Describe)),
    (Role::Lifecycle, "finds a machine by its provider ID", |run| finds(run, Purpose::Lifecycle)),
    (Role::Routes, "lists a route to a Node", |run| match run.answer() {
        Answer::Routes(table) => table.routes.iter().any(|it| matches!(it.target, Target::Node(_))),
        _ => false,
    }),
    (Role::Routes, "creates a route", |run| {
        matches!(run.question, Question::CreateRoutes(_)) && has_changed(run)
    }),
    (Role::Routes, "deletes a route", |run| {
        matches!(run.question, Question::DeleteRoutes(_)) && has_changed(run)
    }),
    (Role::LoadBalancers, "creates or changes a balancer", |run| {
        matches!(run.question, Question::Ensure(_)) && has_changed(run)
    }),
    (Role::LoadBalancers, "deletes a balancer", |run| {
        matches!(run.question, Question::Delete(_)) && has_changed(run)
    }),
];

pub fn check(suite: &Suite, baselines: &[Baseline], findings: &mut Findings) {
    let everywhere = Place::default();
    for (role, what, is_met) in NEEDS {
        if suite.grant.roles.contains(&role) && suite.exports(role) {
            let is_covered = baselines.iter().any(|baseline| is_met(&baseline.run));
            let gap = format!("no passing case of the role {role} {what}");
            findings.check(Rule::Coverage, &everywhere, (!is_covered).then_some(gap));
        }
    }
    if baselines.iter().any(|it| it.case.node.is_some()) && !findings.has_tried(Rule::Batches) {
        findings.unchecked(Rule::Batches, &everywhere, "no two cases of one role are in a file");
    }
    if baselines.iter().any(|it| !it.run.sent.is_empty()) && !findings.has_tried(Rule::EndlessList)
    {
        let why = "no case reads a second page; if the API has pages, record one that does";
        findings.unchecked(Rule::EndlessList, &everywhere, why);
    }
}

fn finds(run: &Run, purpose: Purpose) -> bool {
    let (Question::Lookup(query, nodes), Answer::Verdict(verdict)) = (&run.question, run.answer())
    else {
        return false;
    };
    query.purpose == purpose
        && matches!(**verdict, Verdict::Found(_))
        && (purpose == Purpose::Describe || nodes.iter().all(|node| node.provider_id.is_some()))
}

fn has_changed(run: &Run) -> bool {
    matches!(run.answer(), Answer::Done | Answer::Ready(_))
        && run.sent.iter().any(|sent| sent.is_change)
}
