//! A store against a scripted API server.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use wasm_ccm_testing::scripted::{self, Server, Stream};

use super::*;

#[derive(Debug, PartialEq, Deserialize)]
struct Thing {
    metadata: kube::core::ObjectMeta,
    #[serde(rename = "size")]
    _size: u8,
}

impl Watched for Thing {
    fn key(&self) -> &str {
        self.metadata.name.as_deref().unwrap()
    }

    fn resource_version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap()
    }
}

/// `a@3` is `a` at version 3; `a@3!` is the same but cannot be decoded.
fn object(text: &str) -> Value {
    let (name, version) = text.trim_end_matches('!').split_once('@').unwrap();
    let size = if text.ends_with('!') { json!("big") } else { json!(1) };
    json!({"metadata": {"name": name, "resourceVersion": version}, "size": size})
}

fn page(version: &str, next: &str, items: &[&str]) -> Value {
    let items: Vec<_> = items.iter().map(|item| object(item)).collect();
    json!({"metadata": {"resourceVersion": version, "continue": next}, "items": items})
}

fn send(stream: &Stream, kind: &str, text: &str) {
    stream.send(&json!({"type": kind, "object": object(text)}));
}

struct Fixture {
    server: Server,
    store: Store<Thing>,
    changes: mpsc::UnboundedReceiver<Change<Thing>>,
    health: Health,
}

impl Fixture {
    fn new() -> Self {
        let ((client, server), health) = (scripted::server(), Health::new());
        let label_selector = Some("a=b&c".into());
        let query = Query { path: "/things".into(), label_selector, field_selector: None };
        let store = watch(client, query, Some(health.clone()));
        Self { server, changes: store.subscribe(), store, health }
    }

    async fn list(&mut self, version: &str, items: &[&str]) {
        let call = self.server.next().await;
        assert_eq!(call.uri, "/things?limit=100&labelSelector=a%3Db%26c");
        call.reply(200, &page(version, "", items));
    }

    async fn watch_from(&mut self, version: &str) -> Stream {
        let call = self.server.next().await;
        assert!(call.uri.contains(&format!("&resourceVersion={version}&")), "{}", call.uri);
        call.stream(200)
    }

    fn observe(&self, text: &str) {
        self.store.observe(serde_json::from_value(object(text)).unwrap());
    }

    /// On the paused clock a sleep ends only when every task is idle.
    async fn news(&mut self) -> String {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let news = std::iter::from_fn(|| self.changes.try_recv().ok()).map(|change| {
            let (sign, thing) = match (change.old, change.new) {
                (old, Some(new)) => (if old.is_some() { '~' } else { '+' }, new),
                (old, None) => ('-', old.unwrap()),
            };
            format!("{sign}{}@{}", thing.key(), thing.resource_version())
        });
        news.collect::<Vec<_>>().join(" ")
    }
}

#[tokio::test(start_paused = true)]
async fn half_a_list_is_never_shown() {
    let mut scene = Fixture::new();
    scene.server.next().await.reply(200, &page("5", "more", &["a@1"]));
    let second = scene.server.next().await;
    assert!(second.uri.contains("continue=more"));
    second.fail(401);
    assert_eq!(scene.news().await, "");
    assert!(!scene.store.is_synced());
    assert!(scene.health.failing()["watch things a=b&c"].contains("401"));

    scene.server.next().await.reply(200, &page("6", "more", &["a@1"]));
    scene.server.next().await.reply(200, &page("6", "", &["b@2", "c@3!"]));
    scene.store.synced().await;
    assert_eq!(scene.news().await, "+a@1 +b@2");
    assert!(scene.health.failing().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_expired_watch_lists_again_and_tells_only_the_differences() {
    let mut scene = Fixture::new();
    scene.list("5", &["a@1", "b@2", "c@3", "d@4"]).await;
    let stream = scene.watch_from("5").await;
    scene.news().await;
    stream.send(&json!({"type": "ERROR", "object": {"code": 410}}));
    scene.list("9", &["a@1", "c@7", "d@8!", "e@9"]).await;
    assert_eq!(scene.news().await, "-b@2 ~c@7 +e@9");

    let stream = scene.watch_from("9").await;
    send(&stream, "MODIFIED", "a@10!");
    send(&stream, "DELETED", "d@11!");
    assert_eq!(scene.news().await, "-d@4");
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_replaced_within_a_minute() {
    let mut scene = Fixture::new();
    scene.list("5", &[]).await;
    let (_silent, start) = (scene.watch_from("5").await, Instant::now());
    scene.list("6", &[]).await;
    assert!((45..60).contains(&start.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ran_its_time_is_resumed_unless_the_server_is_behind_us() {
    let mut scene = Fixture::new();
    scene.list("5", &[]).await;
    for (from, servers) in [("5", "40"), ("40", "39")] {
        let stream = scene.watch_from(from).await;
        send(&stream, "BOOKMARK", "@40");
        tokio::time::sleep(Duration::from_secs(45)).await;
        drop(stream);
        let check = scene.server.next().await;
        assert!(check.uri.contains("limit=1&"), "{}", check.uri);
        check.reply(200, &page(servers, "", &[]));
    }
    scene.list("39", &["a@38"]).await;
    assert_eq!(scene.news().await, "+a@38");
}

#[tokio::test(start_paused = true)]
async fn a_broken_watch_is_followed_by_a_list_whose_versions_may_mean_other_things() {
    let mut scene = Fixture::new();
    scene.list("5", &["a@4", "b@5"]).await;
    drop(scene.watch_from("5").await);
    scene.news().await;
    let mut restored = page("9", "", &["a@4", "b@5"]);
    restored["items"][1]["size"] = json!(2);
    let call = scene.server.next().await;
    assert!(call.uri.contains("limit=100"), "{}", call.uri);
    call.reply(200, &restored);
    assert_eq!(scene.news().await, "~b@5");
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_has_died_is_unhealthy_for_as_long_as_it_is_needed() {
    let mut scene = Fixture::new();
    scene.list("5", &[]).await;
    let _stream = scene.watch_from("5").await;
    scene.store._task.abort();
    scene.news().await;
    assert_eq!(scene.health.failing()["watch things a=b&c"], "the watch has stopped");
    drop(scene.store);
    assert!(scene.health.failing().is_empty());
}

#[tokio::test(start_paused = true)]
async fn our_own_writes_run_ahead_of_the_watch_but_resurrect_nothing() {
    let mut scene = Fixture::new();
    scene.list("5", &["a@1", "b@2"]).await;
    let stream = scene.watch_from("5").await;
    scene.news().await;
    scene.observe("a@10");
    send(&stream, "MODIFIED", "a@9");
    send(&stream, "MODIFIED", "a@10");
    send(&stream, "DELETED", "b@12");
    assert_eq!(scene.news().await, "~a@10 -b@2");
    scene.observe("b@11");
    assert_eq!(scene.news().await, "");
}

#[tokio::test(start_paused = true)]
async fn only_the_watch_and_a_conditional_write_vouch_that_no_version_was_skipped() {
    let mut scene = Fixture::new();
    scene.list("5", &["a@1"]).await;
    let stream = scene.watch_from("5").await;
    scene.news().await;
    let skips = |change: Option<Change<Thing>>| change.unwrap().skips_versions;

    send(&stream, "MODIFIED", "a@6");
    assert!(!skips(scene.changes.recv().await));
    scene.store.observe_successor(serde_json::from_value(object("a@7")).unwrap());
    assert!(!skips(scene.changes.recv().await));
    scene.observe("a@9");
    assert!(skips(scene.changes.recv().await));
    send(&stream, "MODIFIED", "a@10!");
    send(&stream, "MODIFIED", "a@11");
    assert!(skips(scene.changes.recv().await));
    send(&stream, "MODIFIED", "a@12");
    assert!(!skips(scene.changes.recv().await));
    drop(stream);
    scene.list("14", &["a@13"]).await;
    assert!(skips(scene.changes.recv().await));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_waits_for_a_list_that_began_after_it() {
    let mut scene = Fixture::new();
    let early = scene.server.next().await;
    let store = scene.store.clone();
    let refresh = tokio::spawn(async move { store.refresh().await });
    scene.news().await;
    early.reply(200, &page("50", "", &["a@40", "b@41"]));
    scene.news().await;
    assert!(!refresh.is_finished());

    let call = loop {
        let call = scene.server.next().await;
        if !call.uri.contains("watch") {
            break call;
        }
    };
    scene.observe("b@70");
    // The lower version of `a` is what a restored etcd gives.
    call.reply(200, &page("60", "", &["a@3", "b@41"]));
    refresh.await.unwrap().unwrap();
    assert_eq!(scene.news().await, "~b@70 ~a@3");

    drop(scene.store);
    while scene.server.try_next().await.is_some() {}
}
