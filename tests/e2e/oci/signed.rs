//! Plugins that a grant trusts by a cosign key, with the real cosign and a real registry.

use serde_json::{Value, json};

use crate::support::*;
use crate::talos_cluster::TalosCluster;

/// A team that ships the policy `team`, which sets the label that its config names.
struct Team {
    cluster: TalosCluster,
    registry: Registry,
    scratch: Scratch,
}

impl Team {
    async fn start() -> Self {
        let (cluster, registry) = tokio::join!(TalosCluster::start(), Registry::with_password());
        let scratch = Scratch::create();
        scratch.write("config.json", registry.docker_config());
        cluster.apply_secret("pull", &[(".dockerconfigjson", &registry.docker_config())]).await;
        Self { cluster, registry, scratch }
    }

    fn host(&self) -> Host {
        let host = self.cluster.host().cloud("talos", "");
        host.arg(format!("--plugin-namespace={NAMESPACE}")).host_config_map().start()
    }

    async fn grant(&self, trust: &Cosign, revoke: &[&Value]) {
        let grant = json!({"trust": [trust.public_key()], "revoke": revoke,
            "registries": [self.registry.host()], "pullSecret": "pull"});
        self.cluster.set_host_config(&json!({"grants": {"team": grant}}).to_string()).await;
    }

    /// Returns the source. The builds differ in the name of a custom section.
    async fn push(&self, build: u8, tag: &str) -> String {
        let file = self.scratch.write("plugin.wasm", code(build));
        let push = wasm_ccm().env("DOCKER_CONFIG", self.scratch.path()).args(["plugin", "push"]);
        let destination = format!("oci://{}/team:{tag}", self.registry.host());
        push.arg(file).arg(destination).ok().await.trim().to_owned()
    }

    async fn apply(&self, source: &str, label: &str) {
        self.cluster.apply_plugin("team", &format!("source: {source}"), label, None).await;
    }

    async fn runs(&self, node: &str, label: &str) {
        self.cluster.wait_label(node, label, "on-demand").await;
    }

    fn command(&self, words: &str) -> Cmd {
        self.cluster.command(wasm_ccm()).args(words.split(' '))
    }

    async fn status_with(&self, text: &str) -> Value {
        eventually(&format!("a status that says {text:?}"), async || {
            let list = self.command("plugin list -o json").run().await.stdout;
            let mut list =
                serde_json::from_str::<Vec<Value>>(&list).unwrap_or_default().into_iter();
            let status = list.find(|it| it["name"] == "team").unwrap_or_default();
            if status.to_string().contains(text) { Ok(status) } else { Err(status) }
        })
        .await
    }

    /// The wanted version is refused for that reason, while `kept` runs on.
    async fn refuses(&self, reason: &str, kept: &str) {
        let status = self.status_with(reason).await;
        assert_eq!((&status["state"], &status["source"]), (&json!("refused"), &json!(kept)));
    }

    async fn wait_signatures_recorded(&self, count: usize) {
        eventually("the leader to record who signed", async || {
            let leases = self.cluster.kubectl().args(["get", "leases", "-A", "-o", "json"]);
            leases.ok().await.matches("signed-by").count() == count
        })
        .await;
    }
}

fn code(build: u8) -> Vec<u8> {
    let policy = wat::parse_str(include_str!("../../frozen/policy.wat")).unwrap();
    [&policy[..], &[0, 2, 1, b'0' + build]].concat()
}

/// The tag under which cosign lists the bundles of a source.
fn tag_of(source: &str) -> String {
    source.split_once('@').unwrap().1.replace(':', "-")
}

#[tokio::test]
async fn only_code_that_the_trusted_key_signed_replaces_the_last_good_version() {
    isolated(async {
        let team = Team::start().await;
        let (key, other) = tokio::join!(Cosign::new(&team.registry), Cosign::new(&team.registry));
        team.grant(&key, &[]).await;
        team.cluster.join("w1").await;
        let host = team.host();

        // A pipeline may apply before it signs.
        let first = team.push(1, "v1").await;
        team.apply(&first, "first").await;
        assert_eq!(team.status_with("it is not signed").await["running"], false);
        key.sign(&first).await;
        team.runs("w1", "first").await;

        let attested = team.push(2, "v2").await;
        key.attest(&attested).await;
        team.apply(&attested, "bad").await;
        team.refuses("it is not signed", &first).await;
        let wanted = team.status_with("").await["wanted"].as_str().unwrap().to_owned();
        let force = team.cluster.kubectl().args(["annotate", "-n", NAMESPACE, "configmap/team"]);
        force.arg(format!("wasm-ccm.io/force={wanted}")).ok().await;
        other.sign(&attested).await;
        other.sign_under_tag(&attested).await;
        team.refuses("not with a trusted key", &first).await;

        let second = team.push(3, "v3").await;
        key.sign_under_tag(&second).await;
        for (build, signed, suffix) in [(4, &first, ""), (5, &second, ".sig")] {
            let source = team.push(build, "copied").await;
            let signature = format!("{}/team:{}{suffix}", team.registry.host(), tag_of(signed));
            let copy = tool("oras").env("DOCKER_CONFIG", team.scratch.path());
            let copy = copy.args(["tag", "--plain-http", &signature]);
            copy.arg(tag_of(&source) + suffix).ok().await;
            team.apply(&source, "bad").await;
            team.refuses(&format!("{source}: its signature is for another digest"), &first).await;
        }

        // The very code that runs, but from where there is no signature.
        team.cluster.apply_plugin("team", "", "bad", Some(&code(1))).await;
        team.refuses("only an oci:// source has a signature", &first).await;
        assert_eq!(team.cluster.wait_label("w1", "first", "on-demand").await.label("bad"), None);

        team.apply(&second, "second").await;
        team.runs("w1", "second").await;

        // A registry's cleanup takes both signatures. What has been verified stays so.
        team.wait_signatures_recorded(2).await;
        team.push(9, &tag_of(&first)).await;
        team.push(9, &(tag_of(&second) + ".sig")).await;
        host.terminate().await;
        let host = team.host();
        team.cluster.join("w2").await;
        team.runs("w2", "second").await;
        team.command("plugin rollback team").ok().await;
        team.runs("w2", "first").await;

        // A removed key's last good version runs on, also after a restart, but nothing else of it.
        team.grant(&other, &[]).await;
        team.status_with("runs only until another is accepted").await;
        host.terminate().await;
        let _host = team.host();
        team.cluster.join("w3").await;
        team.runs("w3", "first").await;
        key.sign_under_tag(&first).await;
        team.apply(&first, "reconfigured").await;
        team.refuses("not with a trusted key", &first).await;

        team.apply(&attested, "rotated").await;
        team.runs("w3", "rotated").await;
        let refusal = team.command("plugin rollback team").fails().await;
        assert!(refusal.contains("not with a trusted key"), "{refusal}");
        other.sign_under_tag(&first).await;
        team.runs("w3", "first").await;

        let running = team.status_with(&format!("\"source\":\"{first}\"")).await;
        team.grant(&other, &[&running["code"]]).await;
        team.cluster.wait_event("team", "PluginStopped", "is revoked").await;
        team.status_with("\"running\":false").await;
    })
    .await;
}
