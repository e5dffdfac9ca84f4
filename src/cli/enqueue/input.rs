//! Cutting an input into payloads. All of it is read and checked before anything is sent.

use std::borrow::Cow;

use anyhow::{anyhow, bail};
use encoding_rs::{Encoding, UTF_8};
use serde_json::value::RawValue;

use crate::model::Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The elements of one array, or else JSON Lines.
    Json,
    /// A value a line, even if the only one is an array. A value may span lines, as `jq` prints it.
    JsonLines,
    Lines,
    NulSeparated,
}

/// One value of the input, borrowed from it.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    Json(&'a RawValue),
    Text(&'a str),
}

impl<'a> Item<'a> {
    pub fn to_json(self) -> Json {
        match self {
            Self::Json(value) => Json(value.to_owned()),
            Self::Text(text) => Json::of(text),
        }
    }

    /// Where it begins in `input`, which it was cut from.
    pub fn place(self, input: &str, format: Format) -> String {
        let text = match self {
            Self::Json(value) => value.get(),
            Self::Text(text) => text,
        };
        place(&input.as_bytes()[..text.as_ptr().addr() - input.as_ptr().addr()], format)
    }
}

/// Names the place that comes just after `before`.
fn place(before: &[u8], format: Format) -> String {
    let (unit, separator) = if format == Format::NulSeparated { ("item", 0) } else { ("line", b'\n') };
    format!("{unit} {}", before.iter().filter(|byte| **byte == separator).count() + 1)
}

/// UTF-8, or what a byte order mark says.
pub fn decode(bytes: &[u8], format: Format) -> anyhow::Result<Cow<'_, str>> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let bytes = &bytes[mark..];
    encoding.decode_without_bom_handling_and_without_replacement(bytes).ok_or_else(|| match str::from_utf8(bytes) {
        Err(error) if encoding == UTF_8 => anyhow!("{}: not valid UTF-8", place(&bytes[..error.valid_up_to()], format)),
        _ => anyhow!("not valid {}", encoding.name()),
    })
}

pub fn split(input: &str, format: Format) -> anyhow::Result<Vec<Item<'_>>> {
    Ok(match format {
        Format::NulSeparated => input.split('\0').filter(|item| !item.is_empty()).map(Item::Text).collect(),
        Format::Lines => {
            if let Some(at) = input.find('\0') {
                bail!("{}: holds a NUL; for items separated by NUL, use -0", place(&input.as_bytes()[..at], format));
            }
            // Files that were joined with `cat` have a byte order mark at the start of each.
            let lines = input.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}'));
            lines.filter(|line| !line.trim().is_empty()).map(Item::Text).collect()
        }
        Format::Json | Format::JsonLines => {
            let mut values = json_values(input)?;
            if let (Format::Json, [only]) = (format, &values[..])
                && only.get().starts_with('[')
            {
                values = serde_json::from_str(only.get())?;
            }
            values.into_iter().map(Item::Json).collect()
        }
    })
}

fn json_values(input: &str) -> anyhow::Result<Vec<&RawValue>> {
    let mut values = Vec::new();
    let mut rest = input;
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\r', '\n', '\u{feff}']);
        let before = &input[..input.len() - rest.len()];
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        let Some(value) = stream.next() else { return Ok(values) };
        values.push(value.map_err(|error| malformed(before, rest, &error))?);
        rest = rest[stream.byte_offset()..].trim_start_matches([' ', '\t']);
        if !rest.is_empty() && !rest.starts_with(['\r', '\n']) {
            let place = place(&input.as_bytes()[..input.len() - rest.len()], Format::Json);
            bail!("{place}: not JSON: more follows the value on the same line ({PLAIN_TEXT})");
        }
    }
}

const PLAIN_TEXT: &str = "for lines of plain text, use --lines";

/// An unclosed value is only noticed on a later line, so the line on which it began is named too.
fn malformed(before: &str, value: &str, error: &serde_json::Error) -> anyhow::Error {
    let first_line = before.matches('\n').count() + 1;
    let cause = without_position(error);
    let hint = if value.starts_with(['{', '[', '"']) { String::new() } else { format!(" ({PLAIN_TEXT})") };
    match error.line() {
        ..=1 => {
            let indent = before.len() - before.rfind('\n').map_or(0, |at| at + 1);
            anyhow!("line {first_line}, column {}: not JSON: {cause}{hint}", indent + error.column())
        }
        line => {
            let (line, column) = (first_line + line - 1, error.column());
            anyhow!("the value that begins on line {first_line} is not JSON: {cause} at line {line}, column {column}")
        }
    }
}

/// serde counts lines from the start of the value that it was given, not of the file.
pub fn without_position(error: &impl ToString) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: impl AsRef<[u8]>, format: Format) -> Result<Vec<String>, String> {
        let text = decode(bytes.as_ref(), format).map_err(|error| error.to_string())?;
        let items = split(&text, format).map_err(|error| error.to_string())?;
        Ok(items.into_iter().map(|item| item.to_json().to_string()).collect())
    }

    #[test]
    fn the_way_a_file_was_saved_changes_nothing() {
        for (format, first, second) in [(Format::Json, r#""é""#, r#""b c""#), (Format::Lines, "é", "b c")] {
            let clean = format!("{first}\n{second}\n");
            let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
            for saved in [
                clean.clone().into_bytes(),
                format!("{first}\n{second}").into(),
                format!("{first}\r{second}\r").into(),
                format!("\u{feff}\r\n{first}\r\n \t\r\n\u{feff}{second}\r\n\r\n").into(),
                utf16,
            ] {
                assert_eq!(read(&saved, format).unwrap(), [r#""é""#, r#""b c""#], "{saved:?}");
            }
        }
    }

    #[test]
    fn only_a_lone_array_is_a_list_of_payloads() {
        assert_eq!(read("[1.10,\n {\"a\": 2}]\n", Format::Json).unwrap(), ["1.10", "{\"a\": 2}"]);
        assert_eq!(read("[1,2]\n[3]\n", Format::Json).unwrap(), ["[1,2]", "[3]"]);
        assert_eq!(read("[1,2]\n", Format::JsonLines).unwrap(), ["[1,2]"]);
        assert_eq!(read("{\n \"a\": 1\n}\n2", Format::Json).unwrap(), ["{\n \"a\": 1\n}", "2"]);
    }

    #[test]
    fn items_separated_by_nul_are_kept_exactly() {
        assert_eq!(read("a\r\nb\0 \0", Format::NulSeparated).unwrap(), [r#""a\r\nb""#, r#"" ""#]);
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (input, format, expected) in [
            (&b"1\n\n  {\"a\" 1}\n"[..], Format::Json, "line 3, column 8: not JSON: expected `:`"),
            (b"1\n{\"a\": 1\n{\"a\": 2}\n", Format::Json, "the value that begins on line 2 is not JSON"),
            (b"1\n2 3\n", Format::Json, "line 2: not JSON: more follows"),
            (b"README.md\n", Format::Json, "line 1, column 1: not JSON: expected value (for lines of plain text"),
            (b"a\ncaf\xe9\n", Format::Lines, "line 2: not valid UTF-8"),
            (b"a\0b\0", Format::Lines, "line 1: holds a NUL"),
            (b"a\0b\0\xff", Format::NulSeparated, "item 3: not valid UTF-8"),
        ] {
            let error = read(input, format).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
