//! The private PostgreSQL that `serve` runs when it is given no database.
//!
//! It lives in `DATA_DIR/postgres`, which only its owner may enter: the files in `data/`, and beside them the Unix
//! socket, which is the only way in.

mod home;
mod postmaster;
mod programs;

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use self::home::Home;
pub use self::postmaster::Postmaster;
use self::programs::{Programs, major_version};
use super::data_dir::DataDir;

#[derive(Clone, Debug)]
pub struct Cluster {
    home: Arc<Home>,
    programs: Programs,
}

impl Cluster {
    /// Finds the programs and, the first time, creates the cluster. Blocks for about a second then.
    pub fn prepare(data_dir: &DataDir) -> anyhow::Result<Self> {
        let path = data_dir.path().join("postgres");
        Self::prepare_at(path.clone())
            .with_context(|| format!("cannot use the private PostgreSQL in {}", path.display()))
    }

    fn prepare_at(path: PathBuf) -> anyhow::Result<Self> {
        let major = match fs::read_to_string(path.join("data/PG_VERSION")) {
            Ok(text) => Some(major_version(&text).context("data/PG_VERSION holds no version")?),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error.into()),
        };
        let cluster = Self { programs: Programs::find(major)?, home: Arc::new(Home::open(path)?) };
        if major.is_none() {
            cluster.create()?;
        }
        Ok(cluster)
    }

    /// Builds the cluster under another name, so that one cut short is never taken for a whole one.
    fn create(&self) -> anyhow::Result<()> {
        tracing::info!(path = %self.home.path().display(), "creating a private PostgreSQL");
        let tenancy = self.home.wait_until_vacant()?;
        let unfinished = self.home.path().join("unfinished");
        if unfinished.exists() {
            fs::remove_dir_all(&unfinished)?;
        }
        let initdb = self.programs.path("initdb");
        let output = (tenancy.command(&initdb).arg("-D").arg(tenancy.path().join("unfinished")))
            .args(["-U", "workmesh", "--auth-local=trust", "--auth-host=reject", "-E", "UTF8", "--locale=C"])
            .output()
            .with_context(|| format!("cannot run {}", initdb.display()))?;
        ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr).trim());

        let settings = unfinished.join("postgresql.conf");
        let mut settings = File::options().append(true).custom_flags(libc::O_NOFOLLOW).open(settings)?;
        settings.write_all(include_bytes!("postgresql.conf"))?;
        settings.sync_all()?;
        fs::rename(unfinished, self.data()).context("data/ holds files but no PG_VERSION")?;
        Ok(File::open(self.home.path())?.sync_all()?)
    }

    /// Also what `psql` and `pg_dump` take, while the server runs.
    pub fn url(&self) -> String {
        let socket = self.home.socket_directory();
        let host = percent_encode(socket.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC).to_string();
        let host = host.replace("%2F", "/").replace("%2D", "-");
        format!("postgresql:///postgres?user=workmesh&host={host}")
    }

    /// PostgreSQL's own data directory.
    pub fn data(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// Where a program of the same version is, such as `pg_dump`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.programs.path(name)
    }
}
