//! Reading the config file.

use super::*;

fn setup(text: &str) -> Result<Setup, String> {
    Proxmox::new(text)?.setup()
}

#[test]
fn each_cluster_becomes_an_endpoint_with_its_kind_of_credential() {
    let text = "\u{feff}clusters:
- {region: 1, url: 'https://a:8006/', insecure: true, token_id: u@pve!t, token_secret: s, password: ''}
- {region: b, url: 'https://b/api2/json', fallback_urls: ['https://c'], ca_file: /ca.pem,
   token_id_file: /id, token_secret_file: /secret}
- {region: c, url: 'http://d/pve/api2/json/', username: u@pam, password: 1234}
features: {force_update_labels: true}
";
    let setup = setup(&text.replace('\n', "\r\n")).unwrap();
    let summary = |endpoint: &wasm_ccm_sdk::Endpoint| {
        let credential = endpoint.credential.clone().unwrap();
        let sources = credential.secrets.into_iter().flat_map(|secret| secret.sources);
        let options = endpoint.options.iter().map(|(key, value)| format!("{key}={value}"));
        let head = [endpoint.name.clone(), endpoint.urls.join(","), credential.kind];
        head.into_iter().chain(sources).chain(options).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        setup.endpoints.iter().map(summary).collect::<Vec<_>>(),
        [
            "1 https://a:8006/api2/json proxmox-token value:u@pve!t value:s insecure=true",
            "b https://b/api2/json,https://c/api2/json proxmox-token file:/id file:/secret ca=file:/ca.pem",
            "c http://d/pve/api2/json proxmox-password value:u@pam value:1234",
        ]
    );
    assert_eq!(value_of(&setup.options, "update-topology"), Some("true"));
    assert_eq!(setup.warnings, [""; 0]);
}

#[test]
fn a_wrong_file_is_refused_by_field_without_quoting_secrets() {
    let cluster = |fields: &str| format!("clusters: [{{token_secret: hunter2, {fields}}}]");
    let valid = "region: a, url: 'https://a', token_id: t";
    let marks = include_str!("../../../gce/config-marks");
    wasm_ccm_sdk::testing::FakeHost::install().option("config-marks", marks);
    for (text, expected) in [
        (String::new(), "`clusters` is missing"),
        ("global: {clusterName: a}".into(), "`clusters` is missing"),
        ("[Global]\nmultizone = true".into(), "gce.conf"),
        (cluster("url: 'https://a', token_id: t"), "clusters[0]: `region` is missing"),
        (cluster("region: a/b, url: 'https://a', token_id: t"), "cannot be a label"),
        (cluster("region: a, url: 'a:8006', token_id: t"), "`url` must be like"),
        (cluster("region: a, url: 'https://a'"), "either `token_id`"),
        (cluster(&format!("{valid}, username: u, password: hunter2")), "either `token_id`"),
        (cluster(&format!("{valid}, token_secret_file: /f")), "not both"),
        (cluster(&format!("{valid}, ca_file: /f, insecure: true")), "would ignore the CA"),
        (cluster(&format!("{valid}, insecure: perhaps")), "clusters[0].insecure: write true"),
        // Unquoted, YAML would drop the range that is to be left out.
        (format!("{CONFIG}features:\n network:\n  ip_sort_order: !10.0.0.0/8"), "in quotes"),
        (format!("{CONFIG}features: {{network: {{mode: agent}}}}"), "features.network.mode"),
    ] {
        let error = setup(&text).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{text}: {error}");
    }
}

#[test]
fn what_has_no_effect_is_a_warning() {
    let text = format!(
        "{CONFIG}- {{region: a, url: 'https://z', token_id: t, token_secret: s, insecur: true}}
features: {{provider: proxmox, ip_sort_order: 10.0.0.0/8, network: {{external_ip_cidrs: '10.0.0.1, 10.0.0.0/8'}}}}"
    );
    let Setup { endpoints, warnings, .. } = setup(&text).unwrap();
    assert_eq!((endpoints.len(), endpoints[0].urls[0].as_str()), (1, "https://z/api2/json"));
    let expected = [
        "mean `insecure`",
        "replaces an earlier",
        "under `features.network`",
        "counts as `default`",
        "10.0.0.1",
    ];
    assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
    assert!(warnings.iter().zip(expected).all(|(all, part)| all.contains(part)), "{warnings:?}");
}

#[test]
fn the_check_says_what_it_sees_and_which_rights_are_missing() {
    let cloud = Cloud::new();
    cloud.add(100, "w1", json!({}));
    let plugin = Proxmox::new(CONFIG).unwrap();
    assert_eq!(plugin.check().unwrap(), "region a: Proxmox VE 8.4.1, 1 guests visible");
    cloud.set("access/permissions", json!({"VM.Audit": 1}));
    let line = plugin.check().unwrap();
    assert!(line.contains("without Sys.Audit") && line.contains("without Pool.Audit"), "{line}");
    cloud.set("access/permissions", json!({"Sys.Audit": 1}));
    assert!(plugin.check().unwrap_err().message.contains("VM.Audit"));
}
