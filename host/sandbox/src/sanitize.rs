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
pub trait Sanitize {
    fn sanitize(&mut self);

    /// The parts of the answer that are failures.
    fn failures(&mut self) -> Vec<&mut Failure> {
        Vec::new()
    }
}

impl Sanitize for String {
    fn sanitize(&mut self) {
        *self = printable(self);
    }
}

impl<T: Sanitize> Sanitize for Vec<T> {
    fn sanitize(&mut self) {
        self.iter_mut().for_each(T::sanitize);
    }

    fn failures(&mut self) -> Vec<&mut Failure> {
        self.iter_mut().flat_map(T::failures).collect()
    }
}

impl<T: Sanitize, E: Sanitize> Sanitize for Result<T, E> {
    fn sanitize(&mut self) {
        match self {
            Ok(value) => value.sanitize(),
            Err(error) => error.sanitize(),
        }
    }

    fn failures(&mut self) -> Vec<&mut Failure> {
        self.as_mut().map_or_else(E::failures, T::failures)
    }
}

fn sanitize_warnings(warnings: &mut Vec<String>) {
    warnings.truncate(WARNING_LIMIT);
    warnings.sanitize();
}

impl Sanitize for Failure {
    fn sanitize(&mut self) {
        self.message.sanitize();
        self.retry_after_ms = self.retry_after_ms.map(|delay| delay.min(DELAY_LIMIT_MS));
    }

    fn failures(&mut self) -> Vec<&mut Failure> {
        vec![self]
    }
}

impl Sanitize for Description {
    fn sanitize(&mut self) {
        self.name.sanitize();
        self.version.sanitize();
        self.summary.sanitize();
        self.env.sanitize();
    }
}

impl Sanitize for Setup {
    fn sanitize(&mut self) {
        self.batch_size = self.batch_size.clamp(1, BATCH_LIMIT);
        self.concurrency = self.concurrency.clamp(1, CONCURRENCY_LIMIT);
        sanitize_warnings(&mut self.warnings);
    }
}

impl Sanitize for Verdict {
    fn sanitize(&mut self) {
        match self {
            Verdict::Found(instance) => {
                instance.evicted.iter_mut().for_each(String::sanitize);
                sanitize_warnings(&mut instance.warnings);
            }
            Verdict::Gone(evidence) => evidence.sanitize(),
            Verdict::Absent(absence) => absence.detail.sanitize(),
            Verdict::NotMine => {}
            Verdict::Failed(failure) => failure.sanitize(),
        }
    }

    fn failures(&mut self) -> Vec<&mut Failure> {
        match self {
            Verdict::Failed(failure) => vec![failure],
            _ => Vec::new(),
        }
    }
}

impl Sanitize for Outcome {
    fn sanitize(&mut self) {
        sanitize_warnings(&mut self.warnings);
    }
}

impl Sanitize for Pending {
    fn sanitize(&mut self) {
        self.detail.sanitize();
        self.retry_after_ms = self.retry_after_ms.min(DELAY_LIMIT_MS);
    }
}

impl Sanitize for Progress {
    fn sanitize(&mut self) {
        if let Progress::Pending(pending) = self {
            pending.sanitize();
        }
    }
}

impl Sanitize for Ensured {
    fn sanitize(&mut self) {
        match self {
            Ensured::Ready(balancer) => {
                balancer.warnings.truncate(BALANCER_WARNING_LIMIT);
                for warning in &mut balancer.warnings {
                    warning.reason.sanitize();
                    warning.message.sanitize();
                }
            }
            Ensured::Pending(pending) => pending.sanitize(),
            Ensured::NotMine(reason) => reason.sanitize(),
        }
    }
}

impl Sanitize for RouteTable {
    fn sanitize(&mut self) {}
}

impl Sanitize for Needs {
    fn sanitize(&mut self) {}
}

impl Sanitize for Ranges {
    fn sanitize(&mut self) {}
}
