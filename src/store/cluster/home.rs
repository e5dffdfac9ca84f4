//! The cluster's directory, and how PostgreSQL's programs are run in it.
//!
//! Each program inherits a locked descriptor of the directory, which does two jobs. The lock lasts exactly as long as
//! any process of the cluster does, which a process id in a file cannot promise. And `/proc/self/fd/N` is a way into
//! the directory that is short enough for a socket and passes through no parent, such as `/root`, that is closed.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, ensure};
use nix::unistd::{User, geteuid};

/// `sun_path` is 104 bytes on macOS and 108 on Linux, and the socket's own name takes 15.
const LONGEST_SOCKET_DIRECTORY: usize = 88;
const HAS_PROC: bool = cfg!(target_os = "linux");

#[derive(Debug)]
pub struct Home {
    path: PathBuf,
    directory: File,
    /// The user and group to become, when we are root: PostgreSQL refuses to be.
    owner: Option<(u32, u32)>,
}

impl Home {
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        ensure!(HAS_PROC || fits_a_socket(&path), "the path is too long for a socket: pass a shorter --data-dir");
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let owner = geteuid().is_root().then(|| hand_over(&path)).transpose()?;
        // The socket trusts whoever reaches it, and a restore or a volume's `fsGroup` may have opened the way.
        for private in [path.clone(), path.join("data")].iter().filter(|path| path.exists()) {
            fs::set_permissions(private, fs::Permissions::from_mode(0o700))
                .with_context(|| format!("{} belongs to another user", private.display()))?;
        }
        Ok(Self { directory: File::open(&path)?, path, owner })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where clients find the socket.
    pub fn socket_directory(&self) -> PathBuf {
        if fits_a_socket(&self.path) {
            return self.path.clone();
        }
        format!("/proc/{}/fd/{}", std::process::id(), self.directory.as_raw_fd()).into()
    }

    /// The right to run a program here, or `None` while a process of an earlier one is alive.
    pub fn occupy(&self) -> io::Result<Option<Tenancy<'_>>> {
        let lock = File::open(&self.path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Tenancy { home: self, lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Blocks until the `initdb` of a server that was killed has gone too.
    pub fn wait_until_vacant(&self) -> anyhow::Result<Tenancy<'_>> {
        for _ in 0..600 {
            match self.occupy()? {
                Some(tenancy) => return Ok(tenancy),
                None => std::thread::sleep(Duration::from_millis(100)),
            }
        }
        anyhow::bail!("another process has been using it for a minute")
    }
}

pub struct Tenancy<'a> {
    home: &'a Home,
    lock: File,
}

impl Tenancy<'_> {
    /// The directory, as the program must name it.
    pub fn path(&self) -> PathBuf {
        let home = self.home;
        if HAS_PROC && (home.owner.is_some() || !fits_a_socket(&home.path)) {
            return format!("/proc/self/fd/{}", self.lock.as_raw_fd()).into();
        }
        home.path.clone()
    }

    /// A command to spawn while this tenancy lasts. On Linux it is interrupted when the spawning thread ends.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        let inherited = env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH" || name == "TZ");
        // Its own process group keeps Ctrl-C away from it until the server has drained.
        command.env_clear().envs(inherited).env("LC_ALL", "C").current_dir("/").stdin(Stdio::null()).process_group(0);
        if let Some((user, group)) = self.home.owner {
            command.uid(user).gid(group);
        }
        let lock = self.lock.as_raw_fd();
        // SAFETY: between fork and exec this makes two system calls, and neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(move || {
                #[cfg(target_os = "linux")]
                nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGINT)?;
                nix::errno::Errno::result(libc::fcntl(lock, libc::F_SETFD, 0))?;
                Ok(())
            });
        }
        command
    }
}

/// PostgreSQL reads a comma or a quote in the setting as syntax.
fn fits_a_socket(directory: &Path) -> bool {
    let is_plain = |path: &str| !path.contains([',', '"']) && path.trim() == path;
    directory.to_str().is_some_and(|path| path.len() <= LONGEST_SOCKET_DIRECTORY && is_plain(path))
}

/// The directory's owner, after giving it to an unprivileged user if it was root's: new, or copied from a backup.
fn hand_over(path: &Path) -> anyhow::Result<(u32, u32)> {
    let metadata = fs::metadata(path)?;
    if metadata.uid() != 0 {
        return Ok((metadata.uid(), metadata.gid()));
    }
    let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
    let user = user.context("PostgreSQL does not run as root, and there is no user `postgres` or `nobody`")?;
    let owner = (user.uid.as_raw(), user.gid.as_raw());
    give(path, owner).with_context(|| format!("cannot give it to the user `{}`", user.name))?;
    Ok(owner)
}

/// Contents first, so that the new owner cannot get in and swap an entry for a link meanwhile.
fn give(path: &Path, (user, group): (u32, u32)) -> io::Result<()> {
    let kind = fs::symlink_metadata(path)?.file_type();
    if kind.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| give(&entry?.path(), (user, group)))?;
    }
    if kind.is_symlink() { Ok(()) } else { chown(path, Some(user), Some(group)) }
}
