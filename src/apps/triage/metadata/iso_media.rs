//! MP4, QuickTime, 3GP, HEIF and CR3, which are trees of boxes. No library gives their titles and their sizes both.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::ensure;

use super::fields::{Metadata, Text};
use super::{in_memory, tiff, xml};

const CANON_BOX: u128 = 0x85c0b687_820f_11e0_8111_f4ce462b6a48;
const XMP_BOX: u128 = 0xbe7acfcb_97a9_42e8_9c71_999491e3afac;

/// Reads the boxes that describe the file, and steps over the media, however large.
pub fn read(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    let (end, mut at, mut described) = (file.metadata()?.len(), 0, false);
    let mut header = [0; 32];
    while file.read_at(&mut header, at)? >= 8 {
        let Some((kind, start, size)) = parse_header(&header, end - at) else { break };
        let body = || in_memory(file, at + start as u64, size - start as u64);
        match kind {
            b"moov" => drop(read_movie(&body()?, into)),
            b"meta" => drop(read_primary_image(&body()?, into)),
            b"uuid" if header[start..].starts_with(&XMP_BOX.to_be_bytes()) => xml::read_xmp(&body()?, into),
            _ => {}
        }
        described |= matches!(kind, b"moov" | b"meta");
        at += size;
    }
    ensure!(described, "the header is missing or cut short");
    Ok(())
}

/// A box's kind, where its body starts, and its size, if that fits in `room`.
fn parse_header(bytes: &[u8], room: u64) -> Option<(&[u8], usize, u64)> {
    let (start, size) = match number(bytes, 0, 4)? {
        0 => (8, room),
        1 => (16, number(bytes, 8, 8)?),
        size => (8, size),
    };
    (start as u64..=room).contains(&size).then_some((bytes.get(4..8)?, start, size))
}

fn boxes(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (kind, start, size) = parse_header(bytes, bytes.len() as u64)?;
        let body = &bytes[start..size as usize];
        bytes = &bytes[size as usize..];
        Some((kind, body))
    })
}

fn child<'a>(bytes: &'a [u8], wanted: &[u8; 4]) -> Option<&'a [u8]> {
    boxes(bytes).find(|(kind, _)| kind == wanted).map(|(_, body)| body)
}

fn number(bytes: &[u8], at: usize, length: usize) -> Option<u64> {
    Some(bytes.get(at..at + length)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

fn read_movie(movie: &[u8], into: &mut Metadata) -> Option<()> {
    for (kind, body) in boxes(movie) {
        match kind {
            b"mvhd" => read_duration(body, into),
            b"trak" => read_track_size(body, into),
            b"meta" => read_items(body, into),
            b"udta" => read_user_data(body, into),
            b"uuid" => read_canon_exif(body, into),
            _ => None,
        };
    }
    Some(())
}

/// Each directory of the EXIF is a TIFF of its own here.
fn read_canon_exif(extension: &[u8], into: &mut Metadata) -> Option<()> {
    let parts = extension.strip_prefix(&CANON_BOX.to_be_bytes())?;
    let directory = |kind| tiff::parse(child(parts, kind)?.to_vec()).ok();
    [b"CMT1", b"CMT2"].into_iter().filter_map(directory).for_each(|exif| tiff::read_exif(&exif, into));
    directory(b"CMT4").map(|gps| tiff::read_position(&gps, exif::Context::Tiff, into))
}

fn read_duration(header: &[u8], into: &mut Metadata) -> Option<()> {
    let (at, length) = if *header.first()? == 1 { (20, 8) } else { (12, 4) };
    let ticks = number(header, at + 4, length).filter(|&ticks| ticks != u64::MAX >> (64 - 8 * length))?;
    into.set_duration(ticks as f64 / number(header, at, 4)? as f64);
    Some(())
}

fn read_track_size(track: &[u8], into: &mut Metadata) -> Option<()> {
    // Subtitles and chapter titles have a size too.
    let handler = child(child(track, b"mdia")?, b"hdlr")?.get(8..12)?;
    let header = child(track, b"tkhd").filter(|_| matches!(handler, b"vide" | b"pict"))?;
    let at = if *header.first()? == 1 { 88 } else { 76 };
    into.set_size(number(header, at, 2)?, number(header, at + 4, 2)?);
    Some(())
}

fn read_user_data(data: &[u8], into: &mut Metadata) -> Option<()> {
    child(data, b"meta").and_then(|meta| read_items(meta, into));
    for (kind, body) in boxes(data) {
        into.in_maker_notes |= matches!(kind, b"TAGS" | b"CNTH" | b"NCDT" | b"PANA" | b"MVTG");
        let text = match kind {
            // QuickTime: a length and a language come first. 3GP: a version and a language.
            [0xa9, ..] => number(body, 0, 2).and_then(|length| body.get(4..4 + length as usize)),
            b"titl" | b"auth" | b"perf" => body.get(6..),
            _ => Some(body),
        };
        // The oldest QuickTime texts are in Mac encodings, and absent is better than garbled.
        set(kind, text.and_then(|text| str::from_utf8(text).ok()).unwrap_or_default(), into);
    }
    child(data, b"XMP_").map(|xmp| xml::read_xmp(xmp, into))
}

/// An item is named by its kind, or by its place in a list of keys.
fn read_items(meta: &[u8], into: &mut Metadata) -> Option<()> {
    // MP4 gives this box a version, and QuickTime does not.
    let meta = meta.strip_prefix(&[0; 4]).unwrap_or(meta);
    let keys = child(meta, b"keys").and_then(|keys| keys.get(8..)).unwrap_or_default();
    let keys: Vec<_> = boxes(keys).map(|(_, key)| key.rsplit(|&byte| byte == b'.').next().unwrap_or(key)).collect();
    for (kind, item) in boxes(child(meta, b"ilst")?) {
        let key = number(kind, 0, 4).and_then(|place| keys.get((place as usize).checked_sub(1)?));
        let text = child(item, b"data").and_then(|data| str::from_utf8(data.get(8..)?).ok());
        set(key.unwrap_or(&kind), text.unwrap_or_default(), into);
    }
    Some(())
}

fn set(name: &[u8], text: &str, into: &mut Metadata) {
    match name {
        b"\xa9nam" | b"titl" | b"title" => into.set_text(Text::Title, text),
        b"\xa9ART" | b"\xa9aut" | b"auth" | b"perf" | b"artist" | b"author" => into.set_text(Text::Author, text),
        b"\xa9mak" | b"make" | b"manufacturer" => into.set_text(Text::Make, text),
        b"\xa9mod" | b"model" => into.set_text(Text::Model, text),
        b"date" | b"creationdate" => into.set_text(Text::TakenAt, text),
        b"\xa9xyz" | b"ISO6709" => {
            // `+48.8577+002.2950+035.000/`: each number begins at its sign.
            let mut numbers = text.match_indices(['+', '-']).map(|(at, _)| {
                let length = text[at + 1..].find(['+', '-', '/']).map_or(text.len() - at, |end| end + 1);
                text[at..at + length].parse()
            });
            if let (Some(Ok(latitude)), Some(Ok(longitude))) = (numbers.next(), numbers.next()) {
                into.set_position(latitude, longitude);
            }
        }
        _ => {}
    }
}

/// A HEIF file holds tiles and thumbnails as well, so the size is the one associated with its primary item.
fn read_primary_image(meta: &[u8], into: &mut Metadata) -> Option<()> {
    let meta = meta.get(4..)?;
    let primary = child(meta, b"pitm")?;
    let primary = number(primary, 4, if *primary.first()? == 0 { 2 } else { 4 })?;
    let all = child(meta, b"iprp")?;
    let properties: Vec<_> = boxes(child(all, b"ipco")?).collect();
    let links = child(all, b"ipma")?;
    let id_length = if *links.first()? == 0 { 2 } else { 4 };
    let (link_length, mask) = if links.get(3)? & 1 == 0 { (1, 0x7f) } else { (2, 0x7fff) };
    let mut at = 8;
    while number(links, at, id_length)? != primary {
        at += id_length + 1 + usize::from(*links.get(at + id_length)?) * link_length;
    }
    let size = (0..usize::from(*links.get(at + id_length)?)).find_map(|link| {
        let place = number(links, at + id_length + 1 + link * link_length, link_length)? & mask;
        properties.get((place as usize).checked_sub(1)?).filter(|(kind, _)| kind == b"ispe").map(|(_, size)| size)
    })?;
    into.set_size(number(size, 4, 4)?, number(size, 8, 4)?);
    Some(())
}
