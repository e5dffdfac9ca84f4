//! A real Kubernetes control plane on loopback: etcd, the API server and the Job controller. It has no nodes.

use std::net::SocketAddr;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::*;

pub const ADMIN: &str = "admin-token";
/// Signs in as the service account of examples/blast-kubernetes.
pub const EXAMPLE_ACCOUNT: &str = "example-token";

pub struct Cluster {
    processes: Vec<Process>,
    port: Port,
    dir: TempDir,
}

impl Cluster {
    pub async fn start() -> Self {
        let mut cluster = Self { processes: Vec::new(), port: Port::reserve(), dir: scratch() };
        let tokens =
            format!("{ADMIN},admin,1,system:masters\n{EXAMPLE_ACCOUNT},system:serviceaccount:blast:workmesh,2\n");
        std::fs::write(cluster.dir.path().join("tokens.csv"), tokens).unwrap();
        run(&mut cluster.command("openssl genrsa -out sa.key 2048"), "").await.ok();

        // etcd takes the host of a `unix://` URL for the name of a socket in its working directory.
        cluster.spawn(
            "etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls=unix://etcd:1 \
             --advertise-client-urls=unix://etcd:1 --listen-peer-urls=unix://etcd:2",
        );
        cluster.processes[0].wait_for("ready to serve client requests").await;
        cluster.spawn(&format!(
            "kube-apiserver --etcd-servers=unix://etcd:1 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={port} --permit-address-sharing --endpoint-reconciler-type=none --cert-dir=certs \
             --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-key-file=sa.key \
             --service-account-signing-key-file=sa.key --service-account-issuer=https://127.0.0.1:{port} \
             --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount",
            port = cluster.port
        ));
        cluster.processes[1].wait_for("Serving securely").await;
        std::fs::write(cluster.dir.path().join("kubeconfig"), cluster.kubeconfig(cluster.address(), ADMIN)).unwrap();
        eventually("Kubernetes is ready", async || cluster.kubectl("get --raw /readyz", "").await.status.success())
            .await;
        cluster.spawn(
            "kube-controller-manager --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false \
             --controllers=job,ttl-after-finished,garbagecollector",
        );
        cluster
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn kubeconfig(&self, address: SocketAddr, token: &str) -> String {
        let server = json!({
            "server": format!("https://{address}"),
            "certificate-authority": self.dir.path().join("certs/apiserver.crt"),
        });
        let kubeconfig = json!({
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        kubeconfig.to_string()
    }

    pub async fn client(&self) -> Client {
        workmesh::tls::provider();
        let kubeconfig = Kubeconfig::from_yaml(&self.kubeconfig(self.address(), ADMIN)).unwrap();
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap().try_into().unwrap()
    }

    pub async fn kubectl(&self, arguments: &str, input: &str) -> Output {
        run(&mut self.command(&format!("kubectl --kubeconfig=kubeconfig --cache-dir=cache {arguments}")), input).await
    }

    fn spawn(&mut self, line: &str) {
        let process = Process::spawn(&mut self.command(line));
        self.processes.push(process);
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.dir.path());
        command
    }
}
