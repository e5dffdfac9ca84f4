//! Stands in for a kubelet: runs each pod's first container as a plain process, and reports how it went.
//!
//! It gives the process only the environment that the pod asks for. Images, volumes and init containers are ignored.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::core::v1::{EnvVar, Pod, Secret};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Client, ResourceExt};
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

const POLL: Duration = Duration::from_millis(100);
/// A pod with this image never starts.
pub const MISSING_IMAGE: &str = "missing";

#[derive(Clone)]
pub struct Kubelet {
    pods: kube::Api<Pod>,
    secrets: kube::Api<Secret>,
    working_dir: PathBuf,
}

impl Kubelet {
    pub fn start(client: Client, namespace: &str, working_dir: impl Into<PathBuf>) -> AbortOnDropHandle<()> {
        let pods = kube::Api::namespaced(client.clone(), namespace);
        let kubelet = Self { pods, secrets: kube::Api::namespaced(client, namespace), working_dir: working_dir.into() };
        AbortOnDropHandle::new(tokio::spawn(async move {
            let (mut seen, mut running) = (HashSet::new(), JoinSet::new());
            loop {
                for pod in kubelet.pods.list(&ListParams::default()).await.into_iter().flatten() {
                    if seen.insert(pod.name_any()) {
                        running.spawn(kubelet.clone().run(pod));
                    }
                }
                tokio::time::sleep(POLL).await;
            }
        }))
    }

    async fn run(self, pod: Pod) {
        let (name, container) = (pod.name_any(), &pod.spec.as_ref().unwrap().containers[0]);
        let report = async |phase: &str, state: Value| {
            let is_ready = phase == "Running";
            let status = json!({"status": {
                "phase": phase,
                "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
                "containerStatuses": [{"name": container.name, "ready": is_ready, "state": state}],
            }});
            // The pod may have been deleted since.
            let _ = self.pods.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await;
        };
        if container.image.as_deref() == Some(MISSING_IMAGE) {
            return report("Pending", json!({"waiting": {"reason": "ImagePullBackOff"}})).await;
        }

        let words: Vec<_> =
            container.command.iter().chain(&container.args).flatten().map(|word| expand(word)).collect();
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(&self.working_dir)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        for variable in container.env.iter().flatten() {
            command.env(&variable.name, self.value_of(variable, &pod).await);
        }
        report("Running", json!({"running": {}})).await;
        let mut process = Process::spawn(&mut command);
        let is_deleted = async || {
            self.pods
                .get_opt(&name)
                .await
                .is_ok_and(|pod| pod.is_none_or(|pod| pod.metadata.deletion_timestamp.is_some()))
        };
        while !process.has_exited() && !is_deleted().await {
            tokio::time::sleep(POLL).await;
        }
        let code = process.end(Signal::SIGTERM).await.status.code().unwrap_or(137);
        let (phase, reason) = match code {
            0 => ("Succeeded", "Completed"),
            137 => ("Failed", "OOMKilled"),
            _ => ("Failed", "Error"),
        };
        // The Job controller counts its ten seconds before a retry from this time.
        let finished_at = (jiff::Timestamp::now() - Duration::from_secs(60)).strftime("%FT%TZ").to_string();
        report(phase, json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": finished_at}})).await;
    }

    async fn value_of(&self, variable: &EnvVar, pod: &Pod) -> String {
        let Some(source) = &variable.value_from else { return expand(variable.value.as_deref().unwrap_or_default()) };
        if let Some(reference) = &source.secret_key_ref {
            let data = self.secrets.get(&reference.name).await.unwrap().data.unwrap();
            return String::from_utf8(data[&reference.key].0.clone()).unwrap();
        }
        // `metadata.labels['KEY']` or `metadata.annotations['KEY']`.
        let key = source.field_ref.as_ref().unwrap().field_path.split('\'').nth(1).unwrap();
        pod.labels().get(key).or(pod.annotations().get(key)).unwrap().clone()
    }
}

/// As the kubelet does, except that any `$(NAME)` is taken for a mistake.
fn expand(word: &str) -> String {
    assert!(!word.replace("$$", "").contains("$("), "the kubelet would expand {word}");
    word.replace("$$", "$")
}
