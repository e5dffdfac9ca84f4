//! The config file and the files that it names, as people write them.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};

/// UTF-8, or what a byte order mark says: PowerShell's `>` writes UTF-16.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    if is_damaged {
        let line = 1 + text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count();
        bail!("{}, line {line}: this is not UTF-8; save the file as UTF-8", path.display());
    }
    Ok(text.into_owned())
}

/// No shell has seen the path, so `~` is still in it.
pub fn resolve(base: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_however_it_was_marked_and_a_legacy_encoding_is_refused_by_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| fs::write(&file, bytes).map(|()| read_text(file.path())).unwrap();
        let marked = "\u{feff}é 结";
        assert_eq!(read(marked.as_bytes()).unwrap(), "é 结");
        assert_eq!(read(&Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes))).unwrap(), "é 结");
        assert!(read(b"a\r\n# caf\xe9\r\n").unwrap_err().to_string().contains("line 2: this is not UTF-8"));
    }

    #[test]
    fn only_a_lone_tilde_is_the_home_directory() {
        let resolved = |path| resolve(Path::new("/etc"), Path::new(path));
        assert_eq!(resolved("~/data"), env::home_dir().unwrap().join("data"));
        assert_eq!([resolved("~data"), resolved("/data")], ["/etc/~data", "/data"].map(PathBuf::from));
    }
}
