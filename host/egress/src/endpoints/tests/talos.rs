//! gRPC with a talosconfig, against the Talos simulator.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use wasm_ccm_contract::{GrpcRequest, GrpcResponse};
use wasm_ccm_sim::talos::{Account, Fault, ListenerState, Machine, Talos};
use wasm_ccm_testing::scripted;

use super::*;

const UNAVAILABLE: u32 = 14;

async fn cluster(listeners: usize) -> Talos {
    let talos = Talos::with_listeners(listeners).await.unwrap();
    talos.add(Machine::new("w1").ip("192.0.2.5").ip("2001:db8::5/64"));
    talos
}

fn wanted(source: &str) -> Endpoint {
    with_credential(&[], "talos", &[("config", source)])
}

fn with_config(config: &str) -> Arc<dyn Transport> {
    open(&connector(&[("CONFIG", config)]), wanted("env:CONFIG"))
}

async fn list_addresses(api: &Arc<dyn Transport>) -> Result<GrpcResponse, Failure> {
    api.grpc(GrpcRequest {
        endpoint: "api".into(),
        method: "/cosi.resource.State/List".into(),
        metadata: pairs(&[("node", "192.0.2.5")]),
        message: b"\x0a\x07network\x12\x1dAddressStatuses.net.talos.dev".to_vec(),
        timeout_ms: None,
    })
    .await
}

#[tokio::test]
async fn a_talosconfig_saved_on_windows_streams_messages() {
    let talos = cluster(1).await;
    let config = talos.talosconfig(&Account { cluster: Some("prod".into()), ..Account::default() });
    let api = with_config(&format!("\u{feff}{}", config.unwrap().replace('\n', "\r\n")));
    let response = list_addresses(&api).await.unwrap();
    assert_eq!(response.code, 0);
    for address in ["192.0.2.5", "2001:db8::5/64"] {
        let holds = |message: &&Vec<u8>| String::from_utf8_lossy(message).contains(address);
        assert_eq!(response.messages.iter().filter(holds).count(), 1, "{address}");
    }
    assert_eq!(api.facts("api").await, pairs(&[("cluster", "prod")]));
}

#[tokio::test]
async fn a_dead_node_is_an_answer_and_only_a_dead_endpoint_causes_failover() {
    let talos = cluster(2).await;
    let api = with_config(&talos.talosconfig(&Account::default()).unwrap());
    talos.inject(Fault::unavailable().times(1));
    assert_eq!(list_addresses(&api).await.unwrap().code, UNAVAILABLE);
    assert_eq!(list_addresses(&api).await.unwrap().code, 0);

    talos.set_listener(0, ListenerState::Down);
    assert_eq!(list_addresses(&api).await.unwrap().code, 0);
    let listeners: Vec<_> = talos.requests().iter().map(|request| request.listener).collect();
    assert_eq!(listeners, [0, 0, 1]);
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_given_up_within_a_minute() {
    let talos = cluster(2).await;
    let config = talos.talosconfig(&Account::default()).unwrap();
    let mut grant = Grant::unrestricted();
    grant.limits.deadline = Duration::from_secs(3600);
    let api =
        connector(&[("CONFIG", &config)]).open("cloud", &[wanted("env:CONFIG")], &grant).unwrap();
    list_addresses(&api).await.unwrap();

    talos.set_listener(0, ListenerState::Silent);
    talos.set_listener(1, ListenerState::Down);
    // No byte can arrive any more, so the clock may run ahead.
    tokio::time::pause();
    let started = tokio::time::Instant::now();
    assert_fails(list_addresses(&api).await, FailureKind::Retryable, "no whole reply");
    assert!(started.elapsed() < Duration::from_secs(60), "{:?}", started.elapsed());
    tokio::time::resume();

    talos.set_listener(0, ListenerState::Up);
    assert_eq!(list_addresses(&api).await.unwrap().code, 0);
}

#[tokio::test]
async fn a_rotated_file_is_used_before_the_old_certificate_ends() {
    let (talos, directory) = (cluster(1).await, tempfile::tempdir().unwrap());
    let path = directory.path().join("config");
    let connector = connector(&[("TALOSCONFIG", path.to_str().unwrap())]);
    let api = open(&connector, wanted("env-file:TALOSCONFIG"));
    for certificate in [1, 2] {
        talos.write_talosconfig(&path).unwrap();
        skip(2).await;
        list_addresses(&api).await.unwrap();
        assert_eq!(talos.requests().last().unwrap().certificate, certificate);
    }
    let spent = Account { lifetime: Duration::ZERO, ..Account::default() };
    talos.write_talosconfig_for(&spent, &path).unwrap();
    skip(2).await;
    assert_fails(list_addresses(&api).await, FailureKind::Unauthorized, "expired at");
}

#[tokio::test]
async fn the_files_endpoints_need_a_grant() {
    let talos = cluster(1).await;
    let config = talos.talosconfig(&Account::default()).unwrap();
    let api =
        connector(&[]).open("cloud", &[wanted(&format!("value:{config}"))], &Grant::default());
    assert_fails(
        list_addresses(&api.unwrap()).await,
        FailureKind::Unauthorized,
        "grants.cloud.urls",
    );
}

#[tokio::test]
async fn talos_default_is_found_in_its_endpoint_slices() {
    let talos = cluster(2).await;
    talos.set_listener(0, ListenerState::Down);
    let slices: Vec<_> = (talos.endpoints().iter())
        .map(|address| {
            json!({"metadata": {}, "addressType": "IPv4", "ports": [{"port": address.port()}],
                   "endpoints": [{"addresses": [address.ip()]}]})
        })
        .collect();
    let (client, mut kubernetes) = scripted::server();
    let script = tokio::spawn(async move {
        let call = kubernetes.next().await;
        assert!(call.uri.contains("/namespaces/default/endpointslices?"), "{}", call.uri);
        assert!(call.uri.contains("service-name%3Dtalos"), "{}", call.uri);
        call.reply(200, &json!({"metadata": {}, "items": slices}));
        kubernetes.next().await.fail(500);
    });
    let account = Account { endpoints: Some(vec!["talos.default".into()]), ..Account::default() };
    let connector = connector(&[("CONFIG", &talos.talosconfig(&account).unwrap())]);
    let wanted =
        Endpoint { options: pairs(&[("service", "default/talos")]), ..wanted("env:CONFIG") };
    let api = open(&in_cluster(connector, client), wanted);
    for seconds in [0, 31] {
        skip(seconds).await;
        assert_eq!(list_addresses(&api).await.unwrap().code, 0);
    }
    script.await.unwrap();
}

#[tokio::test]
async fn a_service_stands_in_only_for_its_own_name_and_yields_to_dns_when_refused() {
    // The proxy shows that a request went by name, without any real lookup.
    let proxy = ok_server().await;
    let (client, mut kubernetes) = scripted::server();
    let connector = in_cluster(connector(&[("HTTP_PROXY", &proxy.url)]), client);
    let api = |url: &str| {
        open(
            &connector,
            Endpoint { options: pairs(&[("service", "invalid/a")]), ..endpoint(&[url]) },
        )
    };
    get(&api("http://b.invalid"), "").await.unwrap();
    let own = api("http://a.invalid");
    let (response, ()) = tokio::join!(get(&own, ""), async { kubernetes.next().await.fail(403) });
    assert_eq!((response.unwrap().status, proxy.seen().len()), (200, 2));
}

#[tokio::test]
async fn an_endpoint_can_have_a_client_certificate_without_a_talosconfig() {
    let talos = cluster(1).await;
    let config: Value =
        serde_saphyr::from_str(&talos.talosconfig(&Account::default()).unwrap()).unwrap();
    let context = &config["contexts"][config["context"].as_str().unwrap()];
    let pem = |key: &str| {
        String::from_utf8(BASE64_STANDARD.decode(context[key].as_str().unwrap()).unwrap()).unwrap()
    };
    let connector = connector(&[("CA", &pem("ca")), ("CRT", &pem("crt")), ("KEY", &pem("key"))]);
    let url = format!("https://{}", context["endpoints"][0].as_str().unwrap());
    let api = |options| open(&connector, Endpoint { options: pairs(options), ..endpoint(&[&url]) });
    let options = [("ca", "env:CA"), ("client-cert", "env:CRT"), ("client-key", "env:KEY")];
    assert_eq!(list_addresses(&api(&options[..])).await.unwrap().code, 0);
    assert!(list_addresses(&api(&options[..1])).await.is_err());
}
