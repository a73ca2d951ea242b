use wasm_ccm_sdk::value_of;

use super::*;
use crate::cloud::Cloud;

fn login(config: &str) -> Value {
    let setup = OpenStack::new(config).and_then(|plugin| plugin.setup()).unwrap();
    let credential = setup.endpoints[0].credential.as_ref().unwrap();
    serde_json::from_str::<Value>(value_of(&credential.options, "login").unwrap()).unwrap()["steps"]
        [0]
    .take()
}

fn error(config: &str) -> String {
    OpenStack::new(config).and_then(|plugin| plugin.setup()).unwrap_err()
}

#[test]
fn keystones_url_may_have_any_version_or_none() {
    let _host = FakeHost::install();
    for end in ["", "/", "/v3", "/v3/", "/v2.0"] {
        let step = login(&format!("{GLOBAL}auth-url = https://id.test/identity{end}"));
        assert_eq!(step["urls"], json!(["https://id.test/identity/v3/auth/tokens"]));
    }
}

#[test]
fn a_users_and_a_projects_own_domain_come_before_the_common_one() {
    let _host = FakeHost::install();
    let config = "\u{feff}[global]\r\nAuth-URL=https://id.test\r\nusername=me\r\npassword=p\r\n\
        tenant-name=k8s\r\ndomain-id=common\r\nuser-domain-name=Staff\r\n";
    let auth = &login(config)["body"]["json"]["auth"];
    assert_eq!(auth["identity"]["password"]["user"]["domain"], json!({"name": "Staff"}));
    assert_eq!(auth["scope"], json!({"project": {"name": "k8s", "domain": {"id": "common"}}}));
}

#[test]
fn cloud_conf_comes_before_clouds_yaml_and_an_application_credential_takes_no_scope() {
    let host = FakeHost::install();
    let yaml = "clouds: {lab: {auth: {auth_url: 'https://old.test', username: 1234, project_id: p1, \
        application_credential_name: ccm, application_credential_secret: s}}}";
    host.file("file:/etc/openstack/clouds.yaml", yaml);
    let step = login("[Global]\nuse-clouds\nauth-url = https://new.test");
    assert_eq!(step["urls"][0], "https://new.test/v3/auth/tokens");
    let auth = &step["body"]["json"]["auth"];
    assert_eq!(auth["identity"]["application_credential"]["user"]["name"], "1234");
    assert_eq!(auth.get("scope"), None);
    assert!(error("[Global]\nuse-clouds\ncloud = prod").ends_with(r#"clouds.yaml: ["lab"]"#));
}

#[test]
fn mistakes_name_their_key() {
    let _host = FakeHost::install();
    for (config, words) in [
        ("", "needs auth-url"),
        ("[Global]\nauth-url = https://id.test", "needs application-credential-secret"),
        ("[Global]\nauth-url = https://id.test\npassword = p", "needs username"),
        ("[Global]\nuse-clouds\nclouds-file = /none", "/none does not exist"),
        (
            "[Networking]\naddress-sort-order = 10.0.0.0/8, lan",
            "line 2: address-sort-order: \"lan\"",
        ),
        ("[LoadBalancer]\n\nmonitor-delay = 5", "line 3: monitor-delay: \"5\" is not a duration"),
        ("[LoadBalancer]\ninternal-lb = maybe", "line 2: internal-lb: must be true or false"),
    ] {
        assert!(error(config).contains(words), "{config}: {}", error(config));
    }
}

#[test]
fn only_keys_that_nobody_reads_are_warned_of() {
    let _host = FakeHost::install();
    let config = "[Route]\nrouterid = r\n[BlockStorage]\nbs-version = v3\n[LoadBalancer]\nuse-octavia\n\
        [LoadBalancerClass \"DMZ\"]\nfloating-subnet-id = s\n[Metadata]\nsearch-order = configDrive";
    let warning = "line 6: routerid: not a key of [route], and ignored; did you mean router-id?";
    assert_eq!(plugin(config).warnings, [warning]);
}

#[test]
fn the_catalog_is_read_by_region_and_interface() {
    let url = |config| {
        let _host = cloud(json!({}));
        let request = Cloud::open(&plugin(config).login).unwrap().neutron("GET", "ports");
        request.map_or_else(|failure| failure.message, |request| request.path)
    };
    assert_eq!(url(""), "https://public.north.test/v2.0/ports");
    assert_eq!(url("region = south"), "https://public.south.test/v2.0/ports");
    assert_eq!(url("os-endpoint-type = adminURL"), "https://admin.north.test/v2.0/ports");
    assert!(
        url("region = west")
            .starts_with("the catalog has no network for project p1 in region west")
    );
}
