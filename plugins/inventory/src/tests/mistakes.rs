//! Configs as people write them.

use super::*;

fn setup(config: &str, roles: &str) -> Result<Setup, String> {
    let marks = include_str!("../../../rules/config-marks");
    let host = FakeHost::install();
    host.option("roles", roles);
    host.option("config-marks", marks);
    Inventory::new(config)?.setup()
}

#[test]
fn a_mistake_names_its_line_and_its_fix() {
    let good = [SOURCE, BY_NAME, RACKS].concat();
    let and = |line: &str| format!("{good}{line}");
    for (config, expected) in [
        (String::new(), "`url` must be the URL of the list"),
        (and("transformations: []"), "give it to the `rules` plugin"),
        (and("fact: {}"), "line 6: unknown key `fact`; did you mean `facts`?"),
        (good.replace("records: reply", "records: results"), "line 2: `records` must be the path"),
        (good.replace("paging: {by: none}\n", ""), "set `paging.by`: link, cursor"),
        (
            good.replace("none", "pages"),
            "line 3: unknown way of paging `pages`; did you mean `page`",
        ),
        (good.replace("none", "link"), "paging by link needs `next`"),
        (good.replace("none", "offset, next: reply.next"), "paging by offset has no `next`"),
        (good.replace("none", "link, next: record.next"), "unknown variable `record`"),
        (good.replace(BY_NAME, ""), "`match` needs at least one of name, systemUUID"),
        (good.replace("record.rack", "blue"), "fixed text is written as \"'TEXT'\""),
        (good.replace("record.rack", "{cel: record.rack}"), "without `cel:`"),
        (good.replace("record.rack", "'{{ .rack }}'"), "this is CEL, not a template"),
        (good.replace("rack:", "A b:"), "line 5: `labels.A b`: a key is"),
        (and("taints: {node.kubernetes.io/not-ready: record.a}"), "Kubernetes manages this taint"),
        (and("maxAge: 30"), "line 6: `maxAge`: \"30\" is not a duration"),
        (and("provider: {idPrefix: cmdb}"), "such as `netbox://`"),
        (and("provider: {idPrefix: 'a://', addresses: {internalIp: record.a}}"), "`InternalIP`?"),
        (and("credential: {from: 'env:A', username: a, scheme: b}"), "goes with neither"),
    ] {
        assert_fails(setup(&config, "policy"), expected);
    }
}

#[test]
fn a_pasted_secret_is_refused_and_not_repeated() {
    for line in [
        "credential: hunter2",
        "credential: {from: hunter2}",
        "credential: {from: 'value:hunter2'}",
        "credential: {token: hunter2}",
        "token: hunter2",
    ] {
        let message = setup(&[SOURCE, BY_NAME, RACKS, line].concat(), "policy").unwrap_err();
        assert!(message.starts_with("line 6") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn each_form_of_credential_becomes_the_hosts() {
    let basic = Credential::new("basic").secret("username", ["value:ccm"]);
    for (fields, expected) in [
        ("", Credential::bearer(["env:A"])),
        ("scheme: Token", Credential::header("authorization", "Token ", ["env:A"])),
        ("header: Authorization", Credential::header("authorization", "", ["env:A"])),
        ("header: X-Auth-Token", Credential::header("x-auth-token", "", ["env:A"])),
        ("username: ccm", basic.secret("password", ["env:A"])),
    ] {
        let config = format!("{SOURCE}{BY_NAME}{RACKS}credential: {{from: 'env:A', {fields}}}");
        assert_eq!(setup(&config, "policy").unwrap().endpoints[0].credential, Some(expected));
    }
}

#[test]
fn the_config_must_suit_the_roles() {
    let taints = "taints: {a: record.a}\n";
    for (parts, roles, expected) in [
        ([BY_NAME, RACKS, ""], "instances", "add `provider`"),
        ([BY_NAME, PROVIDER, taints], "lifecycle", "add `policy` to its roles"),
        ([BY_NAME, PROVIDER, ""], "policy", "needs the roles `instances`"),
        (["match: {serial: record.a}\n", PROVIDER, ""], "instances", "a Node has no serial"),
    ] {
        assert_fails(setup(&(SOURCE.to_owned() + &parts.concat()), roles), expected);
    }
    let unused = setup(&[SOURCE, BY_NAME, RACKS, PROVIDER].concat(), "policy").unwrap();
    assert_eq!(unused.warnings, ["`provider` has no effect without the role `instances`"]);
}

#[test]
fn a_file_from_windows_and_json_read_alike() {
    let windows = format!("\u{feff}{SOURCE}{BY_NAME}{RACKS}").replace('\n', "\r\n");
    let json = json!({"url": "https://cmdb.test", "records": "reply", "paging": {"by": "None"},
        "match": {"name": "record.name"}, "labels": {"rack": "record.rack"}});
    for config in [windows, json.to_string()] {
        let _host = serve(records(1).into());
        assert_eq!(labels(&plugin(&[&config]), "w0").unwrap(), ["rack=r0"]);
    }
}
