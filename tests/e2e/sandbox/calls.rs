//! What happens to a call that goes over a limit.

use std::time::Duration;

use futures::future::join_all;
use wasm_ccm_base::fence::FenceKeeper;
use wasm_ccm_contract::Access;
use wasm_ccm_contract::LoadError;
use wasm_ccm_contract::{FailureKind, Purpose, Query, Route, Target, Verdict};

use super::{assert_says, attempt, subject, unruly};

#[tokio::test]
async fn a_call_over_a_limit_names_it_and_leaves_the_plugin_usable() {
    let plugin = unruly("", "limits: {memory: 16Mi}").await.unwrap();
    for (deed, expected) in [
        ("grow", "more memory than 16Mi: to allow more, raise grants.unruly.limits.memory"),
        ("recurse", "recursed too deeply for its stack of 512Ki"),
        ("output 5000000", "more output than 4Mi"),
        ("panic", r"on \u{1b}[31mpurpose"),
    ] {
        let failure = attempt(&plugin, deed).await.unwrap_err();
        assert_says(&failure.message, expected);
        assert_eq!(failure.kind, FailureKind::Permanent, "{deed}");
    }
    // The panic held the lock that this call takes.
    attempt(&plugin, "sleep 1").await.unwrap();
    assert_eq!(attempt(&plugin, "output 3000000").await.unwrap().len(), 3_000_000);
    assert_eq!(attempt(&plugin, "count").await.unwrap(), "instance 1, cache 1");
    assert_eq!(attempt(&plugin, "count").await.unwrap(), "instance 1, cache 2");
    assert_eq!((plugin.setup().batch_size, plugin.setup().concurrency), (1, 64));

    let query = Query { purpose: Purpose::Lifecycle, alone: true, max_age_ms: 0, options: vec![] };
    let failure = plugin.lookup(&query, &[subject("").node, subject("").node]).await.unwrap_err();
    assert_says(&failure.message, "1 answers to 2 questions");
    assert_says(&plugin.check().await.unwrap_err().message, "does not export this role");
}

#[tokio::test]
async fn an_endless_loop_is_told_from_a_long_wait() {
    let grant = "limits: {deadline: 6s}";
    let plugin = unruly("", grant).await.unwrap();
    let (spin, sleep) = tokio::join!(attempt(&plugin, "spin"), attempt(&plugin, "sleep 3600000"));
    let (spin, sleep) = (spin.unwrap_err(), sleep.unwrap_err());
    assert_says(&spin.message, "computed for over 2.0s");
    assert_says(
        &sleep.message,
        "deadline of 6s: to allow more, raise grants.unruly.limits.deadline",
    );
    assert_eq!((spin.kind, sleep.kind), (FailureKind::Permanent, FailureKind::Retryable));

    let refusal = unruly("at-load=spin", grant).await.err().unwrap();
    assert!(matches!(&refusal, LoadError::Invalid(text) if text.contains("`configure` computed")));
}

#[tokio::test]
async fn many_endless_loops_of_one_plugin_end_within_its_deadline() {
    let plugin = unruly("", "limits: {deadline: 1s}").await.unwrap();
    for ended in join_all((0..64).map(|_| attempt(&plugin, "spin"))).await {
        assert_eq!(ended.unwrap_err().kind, FailureKind::Permanent);
    }
}

#[tokio::test]
async fn a_lookup_that_allows_no_age_sees_only_notes_and_its_own_entries() {
    let plugin = unruly("recall=", "").await.unwrap();
    for (name, max_age_ms, expected) in [
        ("a", 1, "cached nothing, noted nothing, then a"),
        ("b", 1, "cached a, noted a, then b"),
        ("c", 0, "cached nothing, noted b, then c"),
        ("d", 0, "cached nothing, noted c, then d"),
        ("e", 1, "cached d, noted d, then e"),
    ] {
        let query = Query { purpose: Purpose::Lifecycle, alone: true, max_age_ms, options: vec![] };
        let mut node = subject("").node;
        node.name = name.into();
        assert_eq!(plugin.lookup(&query, &[node]).await, Ok(vec![Verdict::Gone(expected.into())]));
    }
}

/// The runtime has one thread, and the loops would run for hours.
#[tokio::test]
async fn endless_loops_leave_room_for_timers_and_other_plugins() {
    let spinner = unruly("", "limits: {deadline: 10h}").await.unwrap();
    let neighbour = unruly("", "").await.unwrap();
    let loops = join_all((0..32).map(|_| attempt(&spinner, "spin")));
    let work = async {
        for round in 1..=5 {
            tokio::time::sleep(Duration::from_millis(10)).await;
            let expected = format!("instance 1, cache {round}");
            assert_eq!(attempt(&neighbour, "count").await.unwrap(), expected);
        }
    };
    tokio::select! {
        ended = loops => panic!("the loops ended: {ended:?}"),
        () = work => {}
    }
}

#[tokio::test]
async fn calls_that_together_need_too_much_memory_take_turns() {
    let plugin = unruly("", "limits: {memory: 4Mi}").await.unwrap();
    let calls = join_all((0..32).map(|_| attempt(&plugin, "sleep 1"))).await;
    assert!(calls.iter().all(Result::is_ok), "{calls:?}");
}

#[tokio::test]
async fn a_writing_call_ends_when_the_lead_is_lost() {
    let plugin = unruly("", "limits: {deadline: 10h}").await.unwrap();
    for deed in ["spin", "sleep 3600000"] {
        let keeper = FenceKeeper::until(tokio::time::Instant::now() + Duration::from_millis(200));
        let route = Route { id: deed.into(), destination: String::new(), target: Target::Stray };
        let ended = plugin.delete_routes(&[route], Access::Write(keeper.fence())).await;
        assert_says(&ended.unwrap_err().message, "does not lead");
    }
}

#[tokio::test]
async fn a_plugin_reads_only_variables_that_it_listed_and_was_granted() {
    let plugin = unruly("env=ZONE", "env: ['*']").await.unwrap();
    assert_eq!(attempt(&plugin, "env ZONE").await.unwrap(), "value of ZONE");
    assert_eq!(attempt(&plugin, "env PATH").await.unwrap(), "unset");
    let refusal = unruly("env=ZONE", "").await.err().unwrap();
    assert_says(&refusal.to_string(), r#"add "ZONE" to grants.unruly.env"#);
}
