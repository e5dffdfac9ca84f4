//! Counts a text, and finds the language that it is written in.

use std::fs::File;
use std::io;
use std::time::Instant;

use gengo_language::{Category, Language};
use serde::Serialize;

use super::{SAMPLE, Sniffed, code};

/// Characters that settle a language. More only cost time.
const LANGUAGE_SAMPLE: usize = 1000;
/// Bytes that are counted together, so few that their counts fit in one.
const PIECE: usize = 225;

#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Enriched {
    /// An ISO 639-3 code, when the text leaves little doubt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub programming_language: Option<&'static str>,
    pub lines: u64,
    pub words: u64,
}

pub fn enrich(file: &File, name: &str, sniffed: &Sniffed, deadline: Instant) -> io::Result<Enriched> {
    let (sample, _) = sniffed.encoding.sample(file, SAMPLE)?;
    let mut enriched =
        Enriched { programming_language: programming_language(&sample, name, sniffed), ..Enriched::default() };
    if enriched.programming_language.is_none() {
        enriched.language = language(&sample, &sniffed.mime);
    }
    let mut previous = '\n';
    sniffed.encoding.decode(file, deadline, |text| {
        enriched.count(previous, text);
        previous = text.chars().next_back().unwrap_or(previous);
    })?;
    Ok(enriched)
}

impl Enriched {
    /// Counts the lines and words that begin in `text`, which follows the character `previous`.
    fn count(&mut self, mut previous: char, mut text: &str) {
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE));
            let (lines, words) = if piece.is_ascii() {
                let (bytes, first) = (piece.as_bytes(), char::from(piece.as_bytes()[0]));
                let pairs = bytes.iter().zip(&bytes[1..]).map(|(&one, &next)| (one.into(), next.into()));
                pairs.fold(beginnings((0, 0), (previous, first)), beginnings)
            } else {
                [previous].into_iter().chain(piece.chars()).zip(piece.chars()).fold((0, 0), beginnings)
            };
            (self.lines, self.words) = (self.lines + u64::from(lines), self.words + u64::from(words));
            (previous, text) = (piece.chars().next_back().unwrap_or(previous), rest);
        }
    }
}

/// Adds the line and the word that begin at `next`, if they do. It has no branch for ASCII, so that the compiler does
/// many bytes at a time.
#[inline(always)]
fn beginnings((lines, words): (u8, u8), (previous, next): (char, char)) -> (u8, u8) {
    let is_space = |c: char| {
        (c == ' ')
            | ('\t'..='\r').contains(&c)
            | (c > '\u{ff}' && c.is_whitespace())
            | (c == '\u{85}')
            | (c == '\u{a0}')
    };
    let line = (previous == '\n') | (previous == '\r') & (next != '\n');
    (lines + u8::from(line), words + u8::from(is_space(previous) & !is_space(next)))
}

/// The name knows more languages than the content shows, but it is believed only of a text that reads as code.
fn programming_language(sample: &str, name: &str, sniffed: &Sniffed) -> Option<&'static str> {
    let shown = code::by_mime(&sniffed.mime).filter(|language| language.mime != code::MARKDOWN);
    let symbols = sample.bytes().filter(|byte| b"{}()[]=;<>$_".contains(byte)).count();
    let reads_as_code = shown.is_some() || sniffed.mime == "text/plain" && symbols * 50 > sample.len();
    let named = reads_as_code
        .then(|| Language::pick(name, sample.as_bytes(), SAMPLE))
        .flatten()
        .filter(|language| matches!(language.category(), Category::Programming | Category::Query))
        .map(|language| language.name());
    match shown {
        Some(shown) if named.is_none_or(|named| code::rules_out(sample, named)) => Some(shown.name),
        _ => named,
    }
}

/// Only prose has a language. The keys and tags of a data file would give a confident, wrong answer.
fn language(sample: &str, mime: &str) -> Option<&'static str> {
    let prose: String = match mime {
        "text/plain" | code::MARKDOWN | "text/vtt" | "application/x-subrip" | "text/x-tex" => {
            sample.chars().take(LANGUAGE_SAMPLE).collect()
        }
        "text/html" => {
            let elements = sample.split('<').filter(|tag| !tag.starts_with("script") && !tag.starts_with("style"));
            let texts = elements.filter_map(|element| Some(element.split_once('>')?.1));
            texts
                .flat_map(str::split_whitespace)
                .flat_map(|word| word.chars().chain([' ']))
                .take(LANGUAGE_SAMPLE)
                .collect()
        }
        _ => return None,
    };
    whatlang::detect(&prose).filter(whatlang::Info::is_reliable).map(|found| found.lang().code())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apps::triage::samples::{file_of, later};
    use crate::apps::triage::text::sniff;

    const PROSE: &str = "The harbour was quiet that morning, and the boats had not yet gone out.\n\n\
                         Nobody could remember when the weather had last been so kind to them.\n";

    fn enriched(name: &str, bytes: &[u8]) -> Enriched {
        let file = file_of(bytes);
        enrich(file.as_file(), name, &sniff(file.as_file(), later()).unwrap().unwrap(), later()).unwrap()
    }

    #[test]
    fn counts_do_not_depend_on_how_the_text_was_saved() {
        let utf16 = format!("\u{feff}{PROSE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved = [PROSE.into(), PROSE.trim().into(), PROSE.replace('\n', "\r\n"), PROSE.replace('\n', "\r")];
        for bytes in saved.map(String::into_bytes).into_iter().chain([utf16]) {
            let expected = Enriched { language: Some("eng"), programming_language: None, lines: 3, words: 27 };
            assert_eq!(enriched("a.txt", &bytes), expected);
        }
    }

    #[test]
    fn a_long_text_is_counted_exactly_wherever_its_pieces_end() {
        let text =
            ["plain words\r\n".repeat(40), "\n".repeat(600), "ça\u{a0}va\u{3000}bien\n".into()].concat().repeat(200);
        let Enriched { lines, words, .. } = enriched("a.txt", text.as_bytes());
        assert_eq!((lines as usize, words as usize), (text.lines().count(), text.split_whitespace().count()));
    }

    #[test]
    fn content_beats_a_name_that_lies() {
        let python = b"import os\n\ndef home():\n    return os.environ['HOME']\n";
        assert_eq!(enriched("main.c", python).programming_language, Some("Python"));
        assert_eq!(enriched("notes.py", PROSE.as_bytes()).programming_language, None);
        assert_eq!(enriched("sum.hs", b"total xs = foldr (+) 0 xs\n").programming_language, Some("Haskell"));
    }
}
