//! The simulator, checked by Google's own client.

use std::time::Duration;

use serde_json::json;
use wasm_ccm_sim::gce::{SUBJECT_TOKEN, Vm};

use super::*;

#[tokio::test]
async fn googles_python_client_understands_the_simulator() {
    isolated(async {
        let gce = Gce::start().await;
        gce.add(Vm { spot: true, alias_ranges: vec!["10.4.0.0/24".into()], ..Vm::new("w1", B) });
        for (name, zone) in [("w2", B), ("w3", B), ("x1", C), ("x2", C)] {
            gce.add(Vm::new(name, zone));
        }
        gce.set_quota("routes", 1);
        gce.set_operation_time(Duration::from_millis(20));
        let scratch = Scratch::create();
        let key = scratch.write("key.json", service_account_key(&gce).await);
        let source = json!({"file": scratch.write("token", SUBJECT_TOKEN)});
        let external = scratch.write("external.json", gce.external_account(source).to_string());
        let client = python().arg("tests/clients/gce.py").arg(gce.url()).arg(key).arg(external);
        let passed = client.env("GCE_METADATA_HOST", gce.metadata_host()).ok().await;
        assert_eq!(passed.lines().count(), 5, "{passed}");
        assert!(gce.snapshot().is_empty());
    })
    .await;
}
