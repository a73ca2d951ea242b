//! The real cosign, with a key pair of its own and no Sigstore service.

use crate::netns::assert_isolated;
use crate::{Cmd, Registry, Scratch, tool};

/// Works only inside [`crate::isolated`], since cosign has public services built in.
pub struct Cosign {
    directory: Scratch,
}

impl Cosign {
    pub async fn new(registry: &Registry) -> Self {
        assert_isolated();
        let cosign = Self { directory: Scratch::create() };
        cosign.directory.write("config.json", registry.docker_config());
        for command in [
            "generate-key-pair",
            "signing-config create --out=no-services.json",
            "trusted-root create --out=no-roots.json",
        ] {
            cosign.command(command).ok().await;
        }
        cosign
    }

    pub fn public_key(&self) -> String {
        std::fs::read_to_string(self.directory.path().join("cosign.pub")).expect("read cosign.pub")
    }

    /// As cosign 3 does: a Sigstore bundle that refers to the manifest.
    pub async fn sign(&self, reference: &str) {
        self.with_bundle("sign").arg(without_scheme(reference)).ok().await;
    }

    /// As cosign 2 does: a layer under the tag `sha256-HEX.sig`.
    pub async fn sign_under_tag(&self, reference: &str) {
        let sign = self.command("sign --yes --key=cosign.key --new-bundle-format=false");
        let sign = sign.args(["--use-signing-config=false", "--tlog-upload=false"]);
        sign.arg(without_scheme(reference)).ok().await;
    }

    /// Signs a statement about the manifest that is no approval of it.
    pub async fn attest(&self, reference: &str) {
        self.directory.write("scan.json", r#"{"passed": false}"#);
        let attest = self.with_bundle("attest --predicate=scan.json --type=custom");
        attest.arg(without_scheme(reference)).ok().await;
    }

    fn with_bundle(&self, command: &str) -> Cmd {
        let offline = ["--signing-config=no-services.json", "--trusted-root=no-roots.json"];
        self.command(command).args(["--yes", "--key=cosign.key"]).args(offline)
    }

    fn command(&self, words: &str) -> Cmd {
        tool("cosign")
            .args(words.split(' '))
            .current_dir(self.directory.path())
            .env("COSIGN_PASSWORD", "")
            .env("DOCKER_CONFIG", self.directory.path())
    }
}

fn without_scheme(reference: &str) -> &str {
    reference.trim_start_matches("oci://")
}
