//! Waiting for a condition, with a deadline that only a real failure reaches.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Generous, because tests share a few cores with compilers and other control planes.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

/// One look at a condition: a `bool`, an `Option`, or a `Result` whose error says what was seen instead.
pub trait Probe {
    type Value;

    fn into_result(self) -> Result<Self::Value, String>;
}

impl Probe for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        if self { Ok(()) } else { Err("false".into()) }
    }
}

impl<T> Probe for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(|| "nothing".into())
    }
}

impl<T, E: Debug> Probe for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

/// Polls until the probe succeeds, and returns its value.
pub async fn eventually<P: Probe>(what: &str, probe: impl AsyncFnMut() -> P) -> P::Value {
    eventually_within(PATIENCE, what, probe).await
}

/// [`eventually`] for the rare condition that needs longer, such as a large burst or a compilation.
pub async fn eventually_within<P: Probe>(
    limit: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> P,
) -> P::Value {
    let start = Instant::now();
    let mut last = "no answer".to_owned();
    while let Some(left) = limit.checked_sub(start.elapsed()) {
        match tokio::time::timeout(left, probe()).await.map(Probe::into_result) {
            Ok(Ok(value)) => return value,
            Ok(Err(seen)) => last = seen,
            Err(_) => break,
        }
        // Prompt for what is quick, cheap for what is slow.
        tokio::time::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(250)),
        )
        .await;
    }
    panic!("waited {limit:?} for {what}; last saw: {last}");
}
