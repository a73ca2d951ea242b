//! Makes the messages and delays in a plugin's answers safe to show and to obey.

use wasm_ccm_base::text::printable;
use wasm_ccm_contract::{
    Description, Ensured, Failure, Needs, Outcome, Pending, Progress, Ranges, RouteTable, Setup,
    Verdict,
};

/// The longest wait that a plugin can ask for: an hour.
pub const DELAY_LIMIT_MS: u32 = 3_600_000;
const WARNING_LIMIT: usize = 16;
/// Among a balancer's warnings are its notes to the host, up to one for each Node.
const BALANCER_WARNING_LIMIT: usize = 8192;
const BATCH_LIMIT: u32 = 1000;
const CONCURRENCY_LIMIT: u32 = 64;

/// Keys, values and addresses stay as they are: the controllers refuse wrong ones.
pub trait Tidy {
    fn tidy(&mut self);

    /// The parts of the answer that are failures.
    fn failures(&mut self) -> Vec<&mut Failure> {
        Vec::new()
    }
}

impl Tidy for String {
    fn tidy(&mut self) {
        *self = printable(self);
    }
}

impl<T: Tidy> Tidy for Vec<T> {
    fn tidy(&mut self) {
        self.iter_mut().for_each(T::tidy);
    }

    fn failures(&mut self) -> Vec<&mut Failure> {
        self.iter_mut().flat_map(T::failures).collect()
    }
}

impl<T: Tidy, E: Tidy> Tidy for Result<T, E> {
    fn tidy(&mut self) {
        match self {
            Ok(value) => value.tidy(),
            Err(error) => error.tidy(),
        }
    }

    fn failures(&mut self) -> Vec<&mut Failure> {
        self.as_mut().map_or_else(E::failures, T::failures)
    }
}

fn tidy_warnings(warnings: &mut Vec<String>) {
    warnings.truncate(WARNING_LIMIT);
    warnings.tidy();
}

impl Tidy for Failure {
    fn tidy(&mut self) {
        self.message.tidy();
        self.retry_after_ms = self.retry_after_ms.map(|delay| delay.min(DELAY_LIMIT_MS));
    }

    fn failures(&mut self) -> Vec<&mut Failure> {
        vec![self]
    }
}

impl Tidy for Description {
    fn tidy(&mut self) {
        self.name.tidy();
        self.version.tidy();
        self.summary.tidy();
        self.env.tidy();
    }
}

impl Tidy for Setup {
    fn tidy(&mut self) {
        self.batch_size = self.batch_size.clamp(1, BATCH_LIMIT);
        self.concurrency = self.concurrency.clamp(1, CONCURRENCY_LIMIT);
        tidy_warnings(&mut self.warnings);
    }
}

impl Tidy for Verdict {
    fn tidy(&mut self) {
        match self {
            Verdict::Found(instance) => {
                instance.evicted.iter_mut().for_each(String::tidy);
                tidy_warnings(&mut instance.warnings);
            }
            Verdict::Gone(evidence) => evidence.tidy(),
            Verdict::Absent(absence) => absence.detail.tidy(),
            Verdict::NotMine => {}
            Verdict::Failed(failure) => failure.tidy(),
        }
    }

    fn failures(&mut self) -> Vec<&mut Failure> {
        match self {
            Verdict::Failed(failure) => vec![failure],
            _ => Vec::new(),
        }
    }
}

impl Tidy for Outcome {
    fn tidy(&mut self) {
        tidy_warnings(&mut self.warnings);
    }
}

impl Tidy for Pending {
    fn tidy(&mut self) {
        self.detail.tidy();
        self.retry_after_ms = self.retry_after_ms.min(DELAY_LIMIT_MS);
    }
}

impl Tidy for Progress {
    fn tidy(&mut self) {
        if let Progress::Pending(pending) = self {
            pending.tidy();
        }
    }
}

impl Tidy for Ensured {
    fn tidy(&mut self) {
        match self {
            Ensured::Ready(balancer) => {
                balancer.warnings.truncate(BALANCER_WARNING_LIMIT);
                for warning in &mut balancer.warnings {
                    warning.reason.tidy();
                    warning.message.tidy();
                }
            }
            Ensured::Pending(pending) => pending.tidy(),
            Ensured::NotMine(reason) => reason.tidy(),
        }
    }
}

impl Tidy for RouteTable {
    fn tidy(&mut self) {}
}

impl Tidy for Needs {
    fn tidy(&mut self) {}
}

impl Tidy for Ranges {
    fn tidy(&mut self) {}
}
