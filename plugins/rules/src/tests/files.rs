//! Configs as people really save them.

use super::*;

const CLEAN: &str = "transformations:
  - name: all
    labels:
      a: '1.10'
      b: '010'
      c: 'yes'
      d: 'True'
      e: '1e3'
      f: ''
    annotations:
      note: |
        {{ .Zone }}
        two
";

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let json = "{\n\t\"transformations\": [{\n\t\t\"labels\": {\"a\":1.10, \"b\":\"010\", \
        \"c\":\"yes\", \"d\":\"True\", \"e\":1e3, \"f\":null},\n\t\t\"annotations\": \
        {\"note\": \"{{ .Zone }}\\ntw\\u006f\\n\"}}]\n}";
    for config in [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\'', ""),
        format!("---\n{CLEAN}---\n# end\n"),
        format!("clusters:\n- url: https://pve.example\nfeatures: {{}}\n{CLEAN}"),
        json.to_owned(),
    ] {
        let outcome = run(&config).unwrap_or_else(|error| panic!("{config:?}: {error}"));
        assert_eq!(shown(&outcome.labels), ["a=1.10", "b=010", "c=yes", "d=True", "e=1e3", "f="]);
        assert_eq!(shown(&outcome.annotations), ["note=north-2\ntwo\n"], "{config:?}");
    }
}

#[test]
fn a_config_without_rules_sets_nothing() {
    for config in ["", "# later\n", "transformations:\n", "transformations: []", "global: {a: b}"] {
        assert!(run(config).unwrap().labels.is_empty(), "{config:?}");
    }
}

#[test]
fn anchors_and_merge_keys_are_expanded() {
    let outcome = run("transformations:
- {when: 'false', labels: &shared {a: shared, b: shared}}
- labels: {a: own, <<: *shared}");
    assert_eq!(shown(&outcome.unwrap().labels), ["a=own", "b=shared"]);
}

#[test]
fn configs_built_to_exhaust_the_reader_are_refused() {
    let mut bomb = "a0: &a0 [x, x]\n".to_owned();
    for level in 1..40 {
        bomb += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    }
    assert!(run(&bomb).unwrap_err().contains("more than 100000 values"));
    let deep = format!("a: {}{}", "[".repeat(40), "]".repeat(40));
    assert!(run(&deep).unwrap_err().contains("deeper than 32"));
    assert!(run("a: &a [*a]").unwrap_err().starts_with("line 1"));
    let chain = rule(&format!("when: '{}1 > 0'", "1+".repeat(200)));
    assert!(run(&chain).unwrap_err().contains("more than 100 operations"));
    assert!(annotation("'{{ range 99999999 }}{{ end }}'").unwrap_err().contains("budget"));
}

#[test]
fn any_damage_to_a_config_gives_an_outcome_or_a_line() {
    let config = format!(
        "{CLEAN}    when: node.labels.exists(k, k.matches('^e.+'))
    nodeSelector: &s [{{matchExpressions: [{{key: instanceId, operator: Gt, values: [1]}}]}}]
    taints: {{t: {{cel: 'instance.zone + \":NoSchedule\"'}}}}
  - nodeSelector: *s
    labels: {{g: '{{{{ regexFindString \"(.)\" .Zone 1 | upper }}}}'}}"
    );
    assert_eq!(run(&config).unwrap().labels.len(), 7);
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<char> = "{}[]:,-'\"\n\t &*!|>.(é\\0".chars().collect();
    for _ in 0..2000 {
        let mut text: Vec<char> = config.chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            match random.bool() {
                true => _ = text.remove(at),
                false => text.insert(at, noise[random.usize(..noise.len())]),
            }
        }
        let text = String::from_iter(text);
        if let Err(error) = run(&text) {
            assert!(error.starts_with("line ") && !error.starts_with("line 0"), "{text}\n{error}");
        }
    }
}
