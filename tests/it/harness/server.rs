use std::fs;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;
use tokio::process::Command;

use super::{Api, Database, Output, Port, Process, Signal, run, scratch, workmesh};

#[derive(Default)]
pub struct ServerBuilder {
    config: String,
    env: Vec<(String, String)>,
    files: Vec<(PathBuf, Vec<u8>)>,
    database: Option<Arc<Database>>,
    database_url: Option<String>,
    is_private: bool,
}

impl ServerBuilder {
    /// The text of the config file. Paths in it are relative to [`Server::dir`].
    pub fn config(self, text: impl Into<String>) -> Self {
        Self { config: text.into(), ..self }
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    /// Sets the admin token, which requests and commands then carry.
    pub fn token(self, token: &str) -> Self {
        self.env("WORKMESH_TOKEN", token)
    }

    /// Writes a file under [`Server::dir`] first. One that begins with `#!` can be run.
    pub fn file(mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.into(), content.into()));
        self
    }

    /// Makes this another node on that database.
    pub fn database(self, database: &Arc<Database>) -> Self {
        Self { database: Some(database.clone()), ..self }
    }

    /// Connects here instead: to a proxy, or a [`super::Postgres`].
    pub fn database_url(self, url: impl Into<String>) -> Self {
        Self { database_url: Some(url.into()), ..self }
    }

    /// Gives it no database, so that it runs its own.
    pub fn private_cluster(self) -> Self {
        Self { is_private: true, ..self }
    }

    pub async fn start(self) -> Server {
        let mut server = self.stopped().await;
        server.restart().await;
        server
    }

    /// What a server that must refuse to start writes on standard error.
    pub async fn refusal(self) -> String {
        run(&mut self.stopped().await.serve_command(), "").await.failed()
    }

    /// Everything in place, and no process until [`Server::restart`].
    pub async fn stopped(mut self) -> Server {
        if self.database.is_none() && self.database_url.is_none() && !self.is_private {
            self.database = Some(Arc::new(Database::create().await));
        }
        let port = Port::reserve();
        let token = self.env.iter().find(|(name, _)| name == "WORKMESH_TOKEN").map(|(_, token)| token.as_str());
        let server = Server {
            process: None,
            api: Api::new(format!("http://{}", port.address())).with_token(token),
            database_url: self.database_url.or(self.database.as_ref().map(|database| database.url())),
            database: self.database,
            env: self.env,
            port,
            dir: scratch(),
        };
        server.set_config(&self.config);
        for (path, content) in self.files {
            server.write(path, content).await;
        }
        server
    }
}

/// The real binary, serving on a loopback port. It is also an [`Api`] on itself.
pub struct Server {
    process: Option<Process>,
    api: Api,
    database: Option<Arc<Database>>,
    database_url: Option<String>,
    env: Vec<(String, String)>,
    port: Port,
    dir: TempDir,
}

impl Server {
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    pub async fn start() -> Self {
        Self::builder().start().await
    }

    pub async fn with_config(text: impl Into<String>) -> Self {
        Self::builder().config(text).start().await
    }

    /// Starts it on the same port, directory and database, after stopping it if it runs.
    pub async fn restart(&mut self) {
        if self.process.is_some() {
            self.stop().await;
        }
        self.process.insert(Process::spawn(&mut self.serve_command())).wait_for("listening on ").await;
    }

    /// SIGTERM, and waits for the exit.
    pub async fn stop(&mut self) -> Output {
        self.process().end(Signal::SIGTERM).await
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.process().end(Signal::SIGKILL).await;
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the server was never started")
    }

    /// What the latest start has logged.
    pub fn logs(&self) -> String {
        self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }

    pub fn api(&self) -> Api {
        self.api.clone()
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn db(&self) -> &Arc<Database> {
        self.database.as_ref().expect("this server's database is not the harness's")
    }

    /// Holds the config file, and is the working directory of the server and of commands.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir().join("workmesh-data")
    }

    /// For the next start.
    pub fn set_config(&self, text: &str) {
        fs::write(self.dir().join("workmesh.toml"), text).unwrap();
    }

    /// Writes a file under [`Self::dir`]. One that begins with `#!` can be run.
    pub async fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if content.as_ref().starts_with(b"#!") {
            // Written here, another test's fork could hold it open and make running it fail with "text file busy".
            run(Command::new("sh").args(["-c", r#"cat > "$0" && chmod +x "$0""#]).arg(&path), content).await.ok();
        } else {
            fs::write(&path, content).unwrap();
        }
        path
    }

    /// A client command aimed at this server, for [`run`] or [`Process::spawn`].
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = workmesh(args);
        command.current_dir(self.dir()).env("WORKMESH_URL", self.url());
        command.envs(self.token().map(|token| ("WORKMESH_TOKEN", token)));
        command
    }

    /// Runs a client command to its end.
    pub async fn cli(&self, args: &[&str]) -> Output {
        run(&mut self.command(args), "").await
    }

    pub fn serve_command(&self) -> Command {
        let mut command = workmesh(&["serve", "--listen", &self.address().to_string()]);
        command.arg("--config").arg(self.dir().join("workmesh.toml")).arg("--data-dir").arg(self.data_dir());
        command.args(self.database_url.iter().flat_map(|url| ["--database-url", url]));
        command.current_dir(self.dir()).envs(self.env.clone());
        command
    }
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
