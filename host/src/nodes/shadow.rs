//! Runs a set of plugins over Nodes without writing, for a trial, a plan or an explanation.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::Note;
use super::answers::{Answers, Memo};
use super::diff::{Update, diff};
use super::dispatch::Dispatcher;
use super::resolve::{Resolution, resolve};
use crate::agenda::sleep_until;
use crate::node::Node;
use crate::plugins::set::PluginSet;

/// What the node controller would make of one Node.
pub struct Shadowed {
    pub node: Arc<Node>,
    pub resolution: Resolution,
    pub update: Update,
    /// Those of the resolution and of the diff.
    pub notes: Vec<Note>,
}

/// Asks the plugins whatever the given answers lack, and hands over each Node when it is decided.
pub async fn run(
    nodes: Vec<(Arc<Node>, Answers)>,
    plugins: &PluginSet,
    mut decided: impl FnMut(Shadowed),
) {
    let mut dispatcher = Dispatcher::shadow();
    let mut open: std::collections::BTreeMap<_, _> =
        nodes.into_iter().map(|entry| (entry.0.name.clone(), entry)).collect();
    let mut due: Vec<_> = open.keys().cloned().collect();
    loop {
        for name in due.drain(..) {
            let Some((node, answers)) = open.get_mut(&name) else { continue };
            let mut memo =
                Memo { node, answers, dispatcher: &mut dispatcher, now: None, wake_at: None };
            let mut resolution = resolve(node, plugins, &BTreeSet::new(), &mut memo);
            if !resolution.pending {
                let (update, more) = diff(node, &resolution, plugins);
                let notes = [std::mem::take(&mut resolution.notes), more].concat();
                decided(Shadowed { node: node.clone(), resolution, update, notes });
                open.remove(&name);
            }
            tokio::task::consume_budget().await;
        }
        if dispatcher.is_idle() {
            return;
        }
        let paced = dispatcher.start_calls(Instant::now());
        let answers = tokio::select! {
            answers = dispatcher.next_answers() => answers,
            () = sleep_until(paced) => continue,
        };
        for (question, answer) in answers {
            if let Some((_, answers)) = open.get_mut(&question.node.name) {
                answers.record(&question, answer, Instant::now());
                due.push(question.node.name.clone());
            }
        }
    }
}
