//! Reads FASTA as people save it. What BLAST would read as something else, with at most a warning, is refused by line.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};

use super::hits::decompressed;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    /// Without its `>`.
    Title(&'a str),
    Sequence(&'a str),
}

/// Passes on each title and line of sequence in `file`, which may be gzipped.
pub fn read(file: impl Read, mut visit: impl FnMut(Line) -> Result<()>) -> Result<()> {
    let mut file = BufReader::new(file);
    let mut text = decompressed(file.fill_buf()?.starts_with(&GZIP_MAGIC), file);
    let (mut bytes, mut number) = (Vec::new(), 0u64);
    while text.read_until(b'\n', &mut bytes).with_context(|| format!("cannot read line {}", number + 1))? > 0 {
        let lines = String::from_utf8_lossy(&bytes);
        for line in lines.trim_end_matches(['\r', '\n']).split('\r') {
            number += 1;
            parse(line).and_then(|line| line.map_or(Ok(()), &mut visit)).with_context(|| format!("line {number}"))?;
        }
        bytes.clear();
    }
    Ok(())
}

/// A title's first word, by which BLAST's rows name the sequence.
pub fn id(title: &str) -> Option<&str> {
    title.split_ascii_whitespace().next()
}

fn parse(line: &str) -> Result<Option<Line<'_>>> {
    ensure!(!line.contains('\0'), "this is UTF-16, or no text at all; save the file as UTF-8");
    let line = line.trim_start_matches('\u{feff}').trim();
    if let Some(title) = line.strip_prefix('>') {
        return Ok(Some(Line::Title(title)));
    } else if line.is_empty() || line.starts_with([';', '#', '!']) {
        return Ok(None);
    }
    match line.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '*' | '-' | '.' | ' ' | '\t')) {
        None => Ok(Some(Line::Sequence(line))),
        Some('>') => bail!("a title must begin its line; were files joined without a newline between them?"),
        Some('@') => bail!("this looks like FASTQ; convert it to FASTA"),
        Some(stray) => bail!("{stray:?} has no place in a sequence"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::hits::tests::gzip;
    use super::*;

    const FASTA: &str = ">a x\nACGT\nAC\n>b\nTT\n";

    fn lines(file: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
        let mut lines = Vec::new();
        let keep = |line: Line| {
            lines.push(format!("{line:?}"));
            Ok(())
        };
        read(file.as_ref(), keep).map_err(|error| format!("{error:#}"))?;
        Ok(lines)
    }

    #[test]
    fn how_the_file_was_saved_changes_nothing() {
        let clean = lines(FASTA);
        assert_eq!(clean.as_ref().unwrap().len(), 5);
        assert_eq!(lines(format!("\u{feff}# exported\n{}", FASTA.replace('\n', " \r\n\r\n").trim_end())), clean);
        assert_eq!(lines(FASTA.replace('\n', "\r")), clean);
        assert_eq!(lines(gzip(FASTA)), clean);
        assert_eq!(lines(b">a caf\xe9").unwrap(), ["Title(\"a caf\u{fffd}\")"]);
    }

    #[test]
    fn what_would_be_misread_is_refused_by_line() {
        let refusal = |file: &[u8]| lines(file).unwrap_err();
        assert!(refusal(b">a\r\nACGT>b\r\nTT\r\n").starts_with("line 2: a title must begin its line"));
        assert!(refusal(b"@read\nACGT\n+\nIIII\n").starts_with("line 1: this looks like FASTQ"));
        assert!(refusal(b"\xff\xfe>\0a\0").starts_with("line 1: this is UTF-16"));
    }
}
