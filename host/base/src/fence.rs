//! The right to write, which ends at the leader's renew deadline.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// A write was refused or cancelled because this process does not lead.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("this replica does not lead, so it writes nothing")]
pub struct Fenced;

/// Open until a deadline that only its [`FenceKeeper`] can move. Once closed it stays closed.
///
/// The deadline is compared with the clock on every check, so a process that wakes from a long
/// pause is fenced before any timer has fired.
#[derive(Clone)]
pub struct Fence {
    deadline: watch::Receiver<Instant>,
}

/// Keeps a [`Fence`] open. Dropping it closes the fence.
pub struct FenceKeeper {
    deadline: watch::Sender<Instant>,
}

impl FenceKeeper {
    pub fn until(deadline: Instant) -> Self {
        Self { deadline: watch::Sender::new(deadline) }
    }

    /// For a host that runs without an election.
    pub fn forever() -> Self {
        const THIRTY_YEARS: Duration = Duration::from_secs(30 * 365 * 86_400);
        Self::until(Instant::now() + THIRTY_YEARS)
    }

    pub fn fence(&self) -> Fence {
        Fence { deadline: self.deadline.subscribe() }
    }

    /// Moves the deadline, unless it has passed.
    pub fn extend(&self, deadline: Instant) -> Result<(), Fenced> {
        self.fence().check()?;
        self.deadline.send_replace(deadline);
        Ok(())
    }
}

impl Fence {
    /// For a dry run.
    pub fn never_open() -> Self {
        FenceKeeper::until(Instant::now()).fence()
    }

    pub fn check(&self) -> Result<(), Fenced> {
        let kept = self.deadline.has_changed().is_ok();
        if kept && Instant::now() < *self.deadline.borrow() { Ok(()) } else { Err(Fenced) }
    }

    /// Returns when the fence has closed.
    pub async fn closed(&self) {
        let mut deadline = self.deadline.clone();
        while self.check().is_ok() {
            let until = *deadline.borrow_and_update();
            let _ = tokio::time::timeout_at(until, deadline.changed()).await;
        }
    }

    /// Runs `write`, and never polls it again once the fence has closed.
    pub async fn guard<T>(&self, write: impl Future<Output = T>) -> Result<T, Fenced> {
        let mut write = std::pin::pin!(write);
        let checked = std::future::poll_fn(|context| match self.check() {
            Ok(()) => write.as_mut().poll(context).map(Ok),
            Err(fenced) => std::task::Poll::Ready(Err(fenced)),
        });
        tokio::select! {
            biased;
            result = checked => result,
            () = self.closed() => Err(Fenced),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_write_in_flight_is_cancelled_at_the_deadline() {
        let keeper = FenceKeeper::until(Instant::now() + SECOND);
        assert_eq!(keeper.fence().guard(tokio::time::sleep(2 * SECOND)).await, Err(Fenced));
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_renewal_does_not_reopen_the_fence() {
        let keeper = FenceKeeper::until(Instant::now() + SECOND);
        assert_eq!(keeper.extend(Instant::now() + 2 * SECOND), Ok(()));
        assert_eq!(keeper.fence().guard(tokio::time::sleep(SECOND)).await, Ok(()));
        tokio::time::advance(2 * SECOND).await;
        assert_eq!(keeper.extend(Instant::now() + SECOND), Err(Fenced));
        assert_eq!(keeper.fence().check(), Err(Fenced));
    }

    #[tokio::test]
    async fn dropping_the_keeper_closes_the_fence() {
        let fence = FenceKeeper::forever().fence();
        fence.closed().await;
        assert_eq!(fence.guard(async {}).await, Err(Fenced));
    }
}
