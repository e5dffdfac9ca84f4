//! The files in `deploy/`.

use std::fs;

use crate::harness::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

#[tokio::test]
async fn every_variable_and_flag_that_they_give_the_server_exists() {
    let help = run(&mut workmesh(&["serve", "--help"]), "").await.ok();
    let help = help + &run(&mut workmesh(&["work", "--help"]), "").await.ok();
    for file in ["workmesh.service", "Dockerfile", "compose.yaml", "kubernetes/server.yaml"] {
        let text = fs::read_to_string(format!("{DEPLOY}/{file}")).unwrap();
        for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
            let is_ours =
                |word: &&str| word.starts_with("WORKMESH_") || word.starts_with("--") && line.contains("serve");
            for word in line.split([' ', '=', ':', ',', '{', '}']).filter(is_ours) {
                assert!(help.contains(word), "{file}: {word}");
            }
        }
    }
    run(&mut workmesh(&["check", "--config", &format!("{DEPLOY}/kubernetes/workmesh.toml")]), "").await.ok();
}

#[cfg(feature = "kubernetes")]
#[tokio::test]
async fn kubernetes_admits_the_nodes_as_restricted_pods_that_may_only_run_jobs() {
    let cluster = crate::runs::cluster::Cluster::start().await;
    cluster.kubectl(&format!("apply --validate=strict -k {DEPLOY}/kubernetes"), "").await.ok();

    let deployment = cluster.kubectl("-n workmesh get deployment workmesh -o json", "").await.ok();
    let spec = serde_json::from_str::<Value>(&deployment).unwrap()["spec"]["template"]["spec"].take();
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "node"}, "spec": spec});
    let create =
        async |pod: &Value| cluster.kubectl("-n workmesh create --dry-run=server -f -", &pod.to_string()).await;
    create(&pod).await.ok();
    pod["spec"]["securityContext"].take();
    assert!(create(&pod).await.failed().contains("violates PodSecurity"));

    for (action, is_allowed) in [
        ("create jobs -n workmesh-runs", true),
        ("deletecollection jobs -n workmesh-runs", true),
        ("watch pods -n workmesh-runs", true),
        ("create jobs -n workmesh", false),
        ("get secrets -n workmesh", false),
        ("create pods -n workmesh-runs", false),
    ] {
        let question = format!("auth can-i {action} --as system:serviceaccount:workmesh:workmesh");
        eventually(action, async || cluster.kubectl(&question, "").await.status.success() == is_allowed).await;
    }
}
