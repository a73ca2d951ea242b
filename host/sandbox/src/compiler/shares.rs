//! Divides memory among the compilers that run side by side.

use tokio::sync::watch;

const MOST_COMPILERS: usize = 4;

/// The memory that compilers may have.
#[derive(Clone, Copy)]
pub struct MemoryLimits {
    pub for_all: usize,
    pub for_one: usize,
}

/// The memory of each compiler that runs.
#[derive(Default)]
pub struct Shares(watch::Sender<Vec<usize>>);

pub struct Share<'a> {
    shares: &'a Shares,
    pub memory: usize,
    /// Whether no compiler could have more.
    pub is_largest: bool,
}

impl Shares {
    /// Waits until `needed` is free. There is no line, so small code passes large code that waits.
    pub async fn take(&self, needed: usize, room: impl Fn() -> MemoryLimits) -> Share<'_> {
        let mut returns = self.0.subscribe();
        loop {
            let (room, mut given) = (room(), None);
            self.0.send_if_modified(|taken| {
                given = next_share(taken, needed, room);
                taken.extend(given);
                false
            });
            if let Some(memory) = given {
                return Share { shares: self, memory, is_largest: memory == room.for_one };
            }
            // The sender lives as long as `self`.
            let _ = returns.changed().await;
        }
    }
}

/// Half of what is free, so that another compiler can start, unless more is needed.
fn next_share(taken: &[usize], needed: usize, room: MemoryLimits) -> Option<usize> {
    let free = room.for_all.saturating_sub(taken.iter().sum());
    let share = needed.max(free / 2).min(room.for_one);
    (taken.len() < MOST_COMPILERS && share <= free).then_some(share)
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.shares.0.send_modify(|taken| {
            if let Some(index) = taken.iter().position(|memory| *memory == self.memory) {
                taken.swap_remove(index);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn compilers_together_never_get_more_than_there_is() {
        let (ample, tight) = (
            MemoryLimits { for_all: 4000, for_one: 2000 },
            MemoryLimits { for_all: 500, for_one: 500 },
        );
        for (taken, needed, room, expected) in [
            (&[][..], 100, ample, Some(2000)),
            (&[2000], 100, ample, Some(1000)),
            (&[2000], usize::MAX, ample, Some(2000)),
            (&[1, 1, 1, 1], 100, ample, None),
            (&[], 100, tight, Some(250)),
            (&[250], 200, tight, Some(200)),
            (&[250], 600, tight, None),
            (&[], 600, tight, Some(500)),
        ] {
            assert_eq!(next_share(taken, needed, room), expected, "{needed} beside {taken:?}");
        }
    }

    #[tokio::test]
    async fn large_code_waits_for_room_and_lets_small_code_pass() {
        let (shares, room) = (Shares::default(), || MemoryLimits { for_all: 500, for_one: 500 });
        let first = shares.take(100, room).await;
        let mut large = std::pin::pin!(shares.take(500, room));
        assert!(large.as_mut().now_or_never().is_none());
        assert!(shares.take(100, room).now_or_never().is_some());
        drop(first);
        assert!(large.await.is_largest);
    }
}
