//! Starts the host as a kubelet would start a pod: its arguments, environment, files, token and user.

use std::collections::BTreeMap;
use std::path::Path;

use k8s_openapi::api::core::v1::{ConfigMap, EnvVar, KeyToPath, PodSpec, Secret, Volume};
use kube::Api;

use crate::{ControlPlane, Host, netns, plugin_cache, repository, tool};

const ACCOUNT_DIRECTORY: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

type Files = BTreeMap<String, Vec<u8>>;

impl ControlPlane {
    /// Runs `binary` in place of the pod's image, with a read-only root and no resolver. Only inside
    /// [`crate::isolated`], which stands for the node's network. What it cannot imitate, it refuses.
    pub async fn run_pod(&self, binary: impl AsRef<Path>, namespace: &str, pod: &PodSpec) -> Host {
        netns::assert_isolated();
        let [container] = pod.containers.as_slice() else {
            panic!("the pod must have one container")
        };
        assert!(
            pod.host_network == Some(true)
                && container.command.is_none()
                && container.env_from.is_none()
        );

        let name = format!("pod-{:08x}", fastrand::u32(..));
        let stage = |path: &str, contents: &[u8]| {
            self.write_file(&format!("{name}/staged{path}"), contents)
        };
        let token = self
            .service_account_token(
                namespace,
                pod.service_account_name.as_deref().unwrap_or("default"),
            )
            .await;
        for (file, contents) in
            [("token", token.as_str()), ("ca.crt", &self.ca_pem()), ("namespace", namespace)]
        {
            stage(&format!("{ACCOUNT_DIRECTORY}/{file}"), contents.as_bytes());
        }
        let mut writable = Vec::new();
        for mount in container.volume_mounts.iter().flatten() {
            let volume = pod
                .volumes
                .iter()
                .flatten()
                .find(|volume| volume.name == mount.name)
                .expect("a volume");
            if volume.empty_dir.is_some() {
                writable.push(mount.mount_path.as_str());
                continue;
            }
            for (file, contents) in self.volume_files(namespace, volume).await {
                stage(&format!("{}/{file}", mount.mount_path), &contents);
            }
        }

        let directory = self.dir().join(&name);
        std::fs::create_dir(directory.join("root")).expect("create the pod's root");
        let security = pod.security_context.clone().unwrap_or_default();
        let mut command = tool("unshare")
            .args(["--mount", "bash"])
            .arg(repository().join("tests/harness/src/pod.sh"))
            .args([
                directory.join("staged"),
                directory.join("root"),
                binary.as_ref().into(),
                plugin_cache(&binary),
            ])
            .args(
                [security.run_as_user, security.run_as_group]
                    .map(|id| id.expect("a user and a group").to_string()),
            )
            .arg(writable.join(" "))
            .args(container.args.iter().flatten())
            // As in a new cluster, nothing answers at the Service's address.
            .env("KUBERNETES_SERVICE_HOST", "10.96.0.1")
            .env("KUBERNETES_SERVICE_PORT", "443");
        for variable in container.env.iter().flatten() {
            command = command.env(&variable.name, self.env_value(namespace, variable).await);
        }
        // A command has no port.
        let port = container.args.iter().flatten().find_map(|it| it.strip_prefix("--secure-port="));
        Host::adopt(command.spawn(), port.map_or(0, |port| port.parse().expect("a port number")))
    }

    async fn volume_files(&self, namespace: &str, volume: &Volume) -> Files {
        if let Some(source) = &volume.secret {
            let name = source.secret_name.as_deref().expect("a Secret's name");
            return chosen(self.secret_files(namespace, name).await, source.items.as_deref());
        }
        let source = volume.config_map.as_ref().expect("an emptyDir, Secret or ConfigMap volume");
        let map = Api::<ConfigMap>::namespaced(self.client(), namespace)
            .get(&source.name)
            .await
            .expect("a ConfigMap");
        let files = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
        chosen(files.collect(), source.items.as_deref())
    }

    async fn env_value(&self, namespace: &str, variable: &EnvVar) -> String {
        let Some(source) = &variable.value_from else {
            return variable.value.clone().unwrap_or_default();
        };
        let source = source.secret_key_ref.as_ref().expect("a value or a secretKeyRef");
        String::from_utf8_lossy(&self.secret_files(namespace, &source.name).await[&source.key])
            .into_owned()
    }

    async fn secret_files(&self, namespace: &str, name: &str) -> Files {
        let secret =
            Api::<Secret>::namespaced(self.client(), namespace).get(name).await.expect("a Secret");
        secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect()
    }
}

fn chosen(files: Files, items: Option<&[KeyToPath]>) -> Files {
    match items {
        Some(items) => {
            items.iter().map(|item| (item.path.clone(), files[&item.key].clone())).collect()
        }
        None => files,
    }
}
