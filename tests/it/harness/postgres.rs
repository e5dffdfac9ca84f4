use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use workmesh::store::cluster::{Cluster, Postmaster};
use workmesh::store::data_dir::DataDir;

use super::{Port, Sql, scratch, within_patience};

/// A PostgreSQL of one test's own, with fsync on, to stop, kill and start again on the same loopback port.
pub struct Postgres {
    postmaster: Option<Postmaster>,
    cluster: Cluster,
    port: Port,
    _directory: TempDir,
}

impl Postgres {
    pub async fn start() -> Self {
        let mut postgres = Self::create();
        postgres.restart().await;
        postgres
    }

    /// Created, and not yet started.
    pub fn create() -> Self {
        let postgres = Self::in_directory(scratch());
        let rules = "host all all 127.0.0.1/32 trust\nhost replication all 127.0.0.1/32 trust\n";
        fs::write(postgres.data().join("pg_hba.conf"), rules).unwrap();
        postgres.configure("shared_buffers = 32MB");
        postgres
    }

    fn in_directory(directory: TempDir) -> Self {
        let cluster = Cluster::prepare(&DataDir::lock(directory.path()).unwrap()).unwrap();
        Self { postmaster: None, cluster, port: Port::reserve(), _directory: directory }
    }

    /// Starts a standby that streams from this one, which is restarted on the way.
    pub async fn standby(&mut self) -> Self {
        self.stop().await;
        let directory = scratch();
        let home = self.data().parent().unwrap().to_owned();
        super::run(tokio::process::Command::new("cp").arg("-a").arg(home).arg(directory.path()), "").await.ok();
        self.restart().await;
        let mut standby = Self::in_directory(directory);
        standby.configure(&format!("primary_conninfo = 'host=127.0.0.1 port={} user=workmesh'", self.port));
        standby.add_file("standby.signal", b"");
        standby.restart().await;
        standby
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, lines: &str) {
        let file = self.data().join("postgresql.conf");
        fs::write(&file, format!("{}\n{lines}\n", fs::read_to_string(&file).unwrap())).unwrap();
    }

    /// Writes a file in the data directory that only PostgreSQL's user can read.
    pub fn add_file(&self, name: &str, content: &[u8]) {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
        let file = self.data().join(name);
        fs::write(&file, content).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&file, Some(fs::metadata(self.data()).unwrap().uid()), None).unwrap();
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        let options = ["--listen_addresses=127.0.0.1".to_owned(), format!("--port={}", self.port)];
        self.postmaster = Some(within_patience("PostgreSQL starts", self.cluster.start(&options)).await.unwrap());
    }

    pub async fn stop(&mut self) {
        if let Some(postmaster) = self.postmaster.take() {
            within_patience("PostgreSQL stops", postmaster.stop()).await;
        }
    }

    /// `kill -9` of every one of its processes.
    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.stop().await;
    }

    /// Signals every one of its processes: `SIGSTOP` freezes it, and `SIGCONT` thaws it.
    pub fn signal(&self, signal: Signal) {
        let Some(postmaster) = self.postmaster.as_ref().and_then(Postmaster::pid) else { return };
        // Stopped first, so that it neither starts nor reaps a child meanwhile.
        let _ = kill(postmaster, Signal::SIGSTOP);
        for pid in super::process::children(postmaster).into_iter().chain([postmaster]) {
            let _ = kill(pid, signal);
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.postmaster.as_ref()?.pid()
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The URL of whichever of these takes writes.
    pub fn url_of_primary(all: &[&Self]) -> String {
        let hosts = Vec::from_iter(all.iter().map(|postgres| postgres.address().to_string()));
        format!("postgresql://workmesh@{}/postgres", hosts.join(","))
    }

    pub fn url(&self) -> String {
        Self::url_of_primary(&[self])
    }

    pub async fn session(&self) -> Sql {
        Sql::connect(&self.url()).await
    }

    pub fn data(&self) -> PathBuf {
        self.cluster.data()
    }

    /// Where a program such as `pg_dump` is.
    pub fn program(&self, name: &str) -> PathBuf {
        self.cluster.program(name)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // An immediate shutdown, which unlike a kill frees the shared memory, before the directory goes.
        let Some(pid) = self.pid() else { return };
        self.signal(Signal::SIGCONT);
        let _ = kill(pid, Signal::SIGQUIT);
        while super::is_alive(pid.as_raw()) {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
}
