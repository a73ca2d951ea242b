//! Judges a history by the nine invariants. It is pure, and shares no code with the host.

mod calm;
mod convergence;
mod deletion;
mod guard;
mod isolation;
mod one_writer;
mod opening;
mod ranges;
mod survival;
mod swaps;
#[cfg(test)]
mod tests;

pub use self::calm::compare;
pub use self::guard::is_any_node_hit;
use crate::history::{History, clock};

/// Numbered as in docs/architecture.md.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    Opening = 1,
    Convergence,
    Deletion,
    Ranges,
    OneWriter,
    Survival,
    Isolation,
    Swaps,
    Guard,
}

impl Invariant {
    pub fn title(self) -> &'static str {
        match self {
            Self::Opening => "A node opens only when it is whole",
            Self::Convergence => "Nodes keep converging, and only our keys change",
            Self::Deletion => "Absence is not proof",
            Self::Ranges => "No two Nodes share a pod address",
            Self::OneWriter => "There is one writer",
            Self::Survival => "The host does not exit because something else is down",
            Self::Isolation => "A plugin cannot hurt the host or another plugin",
            Self::Swaps => "A swap is all or nothing",
            Self::Guard => "No plugin disrupts more than its share of the Nodes",
        }
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// How many of each kind of thing were judged.
    pub evidence: Vec<(&'static str, usize)>,
    pub violations: Vec<String>,
}

impl Verdict {
    /// A check that had nothing to judge has shown nothing.
    pub fn has_evidence(&self) -> bool {
        self.evidence.iter().all(|(_, count)| *count > 0)
    }

    /// Looks for a fault in each case.
    fn judge<T>(
        mut self,
        what: &'static str,
        cases: impl IntoIterator<Item = T>,
        mut fault: impl FnMut(T) -> Option<String>,
    ) -> Self {
        let mut count = 0;
        self.violations.extend(cases.into_iter().inspect(|_| count += 1).filter_map(&mut fault));
        self.witness(what, count)
    }

    /// Counts something that shows that the invariant was put to the test.
    fn witness(mut self, what: &'static str, count: usize) -> Self {
        self.evidence.push((what, count));
        self
    }
}

pub fn check(history: &History) -> Vec<(Invariant, Verdict)> {
    let mut verdicts = vec![
        (Invariant::Opening, opening::check(history)),
        (Invariant::Convergence, convergence::check(history)),
        (Invariant::Deletion, deletion::check(history)),
        (Invariant::Ranges, ranges::check(history)),
        (Invariant::OneWriter, one_writer::check(history)),
        (Invariant::Survival, survival::check(history)),
        (Invariant::Isolation, isolation::check(history)),
        (Invariant::Swaps, swaps::check(history)),
        (Invariant::Guard, guard::check(history)),
    ];
    for calm in &history.calms {
        for (invariant, problem) in &calm.unsettled {
            let violation = format!("{} after the calm, {problem}", clock(calm.at));
            verdicts[*invariant as usize - 1].1.violations.push(violation);
        }
    }
    for (at, invariant, problem) in &history.overdue {
        verdicts[*invariant as usize - 1].1.violations.push(format!("{} {problem}", clock(*at)));
    }
    verdicts
}

/// The first of these requirements that does not hold.
fn first_unmet<const N: usize>(requirements: [(bool, &str); N]) -> Option<&str> {
    requirements.into_iter().find(|(holds, _)| !holds).map(|(_, otherwise)| otherwise)
}
