//! Finds PostgreSQL's server programs, which most systems keep off the PATH.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail};

const OLDEST_SUPPORTED: u32 = 14;
/// A directory, and how the names of the installations in it begin.
const USUAL_PLACES: [(&str, &str); 6] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/usr/local", "pgsql"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
];

/// One installation of PostgreSQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Programs {
    directory: PathBuf,
    major: u32,
}

impl Programs {
    /// The installation that can open a cluster of the `major` version, or the newest if there is no cluster yet.
    pub fn find(major: Option<u32>) -> anyhow::Result<Self> {
        let installed = match env::var_os("WORKMESH_POSTGRES_BIN").map(PathBuf::from) {
            Some(directory) => vec![Self::at(&directory).with_context(|| {
                format!("WORKMESH_POSTGRES_BIN is {}, which holds no working initdb and postgres", directory.display())
            })?],
            None => candidates().filter_map(|directory| Self::at(&directory)).collect(),
        };
        choose(installed, major)
    }

    pub fn path(&self, program: &str) -> PathBuf {
        self.directory.join(program)
    }

    fn at(directory: &Path) -> Option<Self> {
        let directory = directory.join("initdb").canonicalize().ok()?.parent()?.to_owned();
        let version = Command::new(directory.join("postgres")).arg("--version").output().ok()?.stdout;
        Some(Self { major: major_version(&String::from_utf8_lossy(&version))?, directory })
    }
}

fn candidates() -> impl Iterator<Item = PathBuf> {
    let usual = USUAL_PLACES.into_iter().flat_map(|(parent, prefix)| {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
    });
    let on_path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    on_path.into_iter().chain(usual.map(|entry| entry.path().join("bin")))
}

/// The first number in a text such as `postgres (PostgreSQL) 18beta1`.
pub fn major_version(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

fn choose(installed: Vec<Programs>, major: Option<u32>) -> anyhow::Result<Programs> {
    let fits = |programs: &&Programs| major.map_or(programs.major >= OLDEST_SUPPORTED, |major| programs.major == major);
    if let Some(programs) = installed.iter().filter(fits).max_by_key(|programs| programs.major) {
        return Ok(programs.clone());
    }
    let found = installed.iter().map(|programs| programs.major).max().map_or("none".into(), |major| major.to_string());
    match major {
        Some(major) => bail!(
            "its data was written by PostgreSQL {major}, which is not installed (found: {found}). Install that \
             version, or name its programs in WORKMESH_POSTGRES_BIN; docs/operations.md shows how to upgrade"
        ),
        None => bail!(
            "PostgreSQL {OLDEST_SUPPORTED} or later is not installed (found: {found}). Install it (on Debian: apt-get \
             install postgresql), name its programs in WORKMESH_POSTGRES_BIN, or pass --database-url"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(installed: &[u32], major: Option<u32>) -> Result<u32, String> {
        let installed = installed.iter().map(|&major| Programs { directory: PathBuf::new(), major }).collect();
        choose(installed, major).map(|programs| programs.major).map_err(|error| error.to_string())
    }

    #[test]
    fn a_new_cluster_gets_the_newest_version_and_an_old_one_its_own() {
        assert_eq!(chosen(&[15, 17, 13], None), Ok(17));
        assert_eq!(chosen(&[15, 17, 13], Some(15)), Ok(15));
        assert!(chosen(&[17], Some(15)).unwrap_err().contains("PostgreSQL 15, which is not installed (found: 17)"));
        assert!(chosen(&[13], None).unwrap_err().contains("14 or later"));
    }

    #[test]
    fn versions_are_read_as_each_build_prints_them() {
        assert_eq!(major_version("postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)"), Some(15));
        assert_eq!(major_version("postgres (PostgreSQL) 18beta1"), Some(18));
        assert_eq!(major_version(""), None);
    }
}
