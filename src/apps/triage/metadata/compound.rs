//! Office documents from before 2007: compound files with a property set, as [MS-OLEPS] describes it.

use std::fs::File;
use std::io::{BufReader, Read};

use encoding_rs::Encoding;

use super::LARGEST_IN_MEMORY;
use super::fields::{Metadata, Text};

const SUMMARY: &str = "\u{5}SummaryInformation";
const CODE_PAGE: usize = 1;
const TITLE: usize = 2;
const AUTHOR: usize = 4;
const PAGES: usize = 14;

pub fn read(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    let mut compound = cfb::CompoundFile::open(BufReader::new(file))?;
    if !compound.is_stream(SUMMARY) {
        return Ok(());
    }
    let mut summary = Vec::new();
    compound.open_stream(SUMMARY)?.take(LARGEST_IN_MEMORY).read_to_end(&mut summary)?;
    let set = number(&summary, 44).and_then(|start| summary.get(start..)).unwrap_or_default();
    let encoding = property(set, CODE_PAGE).and_then(|value| number(value, 4)).and_then(|page| code_page(page as u16));
    for (id, field) in [(TITLE, Text::Title), (AUTHOR, Text::Author)] {
        into.set_text(field, &property(set, id).and_then(|value| text(value, encoding)).unwrap_or_default());
    }
    into.set_pages(property(set, PAGES).and_then(|value| number(value, 4)).unwrap_or(0));
    Ok(())
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

/// The set from the start of one property: its type, then its value.
fn property(set: &[u8], id: usize) -> Option<&[u8]> {
    let entries = (8..set.len()).step_by(8).take(number(set, 4)?);
    set.get(number(set, entries.into_iter().find(|&at| number(set, at) == Some(id))? + 4)?..)
}

fn text(value: &[u8], encoding: Option<&'static Encoding>) -> Option<String> {
    let (encoding, unit) = match number(value, 0)? {
        0x1e => (encoding, 1),
        0x1f => (Some(encoding_rs::UTF_16LE), 2),
        _ => return None,
    };
    let bytes = value.get(8..8 + number(value, 4)? * unit)?;
    let encoding = encoding.or(bytes.is_ascii().then_some(encoding_rs::UTF_8))?;
    Some(encoding.decode(bytes).0.into_owned())
}

fn code_page(page: u16) -> Option<&'static Encoding> {
    match page {
        932 => Some(encoding_rs::SHIFT_JIS),
        936 => Some(encoding_rs::GBK),
        950 => Some(encoding_rs::BIG5),
        1200 => Some(encoding_rs::UTF_16LE),
        10000 => Some(encoding_rs::MACINTOSH),
        65001 => Some(encoding_rs::UTF_8),
        _ => Encoding::for_label(format!("windows-{page}").as_bytes()),
    }
}
