//! Pictures: their size from the pixel data's own header, and the rest from EXIF and XMP.

use std::fs::File;
use std::io::{BufReader, Read, Seek};

use anyhow::ensure;
use exif::{Exif, In, Tag, Value};

use super::fields::{Metadata, Text};
use super::{in_memory, iso_media, xml};

/// How far into a picture its XMP packet is looked for.
const XMP_REACH: u64 = 1 << 20;
const TIFF_XMP: Tag = Tag(exif::Context::Tiff, 700);
const SUB_IFDS: Tag = Tag(exif::Context::Tiff, 330);

pub fn read(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    let size = imagesize::reader_size(BufReader::new(&mut *file));
    let head = read_embedded(file, into)?;
    if let Some(chunks) = head.strip_prefix(b"\x89PNG\r\n\x1a\n") {
        read_png_text(chunks, into);
    }
    let size = size?;
    into.set_size(size.width, size.height);
    Ok(())
}

/// `imagesize` gives the largest image in the file, turned for display. This gives the primary one, as stored.
pub fn read_heif(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    iso_media::read(file, into)?;
    read_embedded(file, into).map(drop)
}

pub fn read_tiff(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    let bytes = in_memory(&*file, file.metadata()?.len())?;
    let tiff = lenient(|reader| reader.read_raw(bytes))?;
    read_exif(&tiff, into);
    if let Some(Value::Byte(xmp) | Value::Undefined(xmp, _)) = value(&tiff, TIFF_XMP) {
        xml::read_xmp(xmp, into);
    }
    // In a camera's raw file the first image is only a preview.
    ensure!(value(&tiff, SUB_IFDS).is_none(), "the main image is in a sub-directory");
    let side = |tag| value(&tiff, tag).and_then(|side| side.get_uint(0)).unwrap_or(0);
    into.set_size(side(Tag::ImageWidth), side(Tag::ImageLength));
    Ok(())
}

/// Reads EXIF and XMP, which any picture may lack, and returns the head of the file.
fn read_embedded(file: &mut File, into: &mut Metadata) -> anyhow::Result<Vec<u8>> {
    file.rewind()?;
    let mut head = Vec::with_capacity(file.metadata()?.len().min(XMP_REACH) as usize);
    file.by_ref().take(XMP_REACH).read_to_end(&mut head)?;
    let exif = if head.starts_with(b"\xff\xd8") {
        // All of a JPEG's metadata comes before its pixels, which need not be searched.
        head.truncate(jpeg_scan_start(&head));
        lenient(|reader| reader.read_from_container(&mut std::io::Cursor::new(&head)))
    } else {
        file.rewind()?;
        lenient(|reader| reader.read_from_container(&mut BufReader::new(file)))
    };
    if let Ok(exif) = &exif {
        read_exif(exif, into);
    }
    xml::read_xmp(&head, into);
    let has_notes = match exif {
        Ok(exif) => value(&exif, Tag::MakerNote).is_some(),
        Err(_) => memchr::memmem::find(&head[..head.len().min(64)], b"HEAPJPGM").is_some(),
    };
    into.in_maker_notes = has_notes && (into.make.is_none() || into.taken_at.is_none());
    Ok(head)
}

fn jpeg_scan_start(jpeg: &[u8]) -> usize {
    let mut at = 2;
    while let Some(&[0xff, marker, high, low]) = jpeg.get(at..at + 4) {
        match marker {
            0xda => return at,
            0xff => at += 1,
            _ => at += 2 + usize::from(u16::from_be_bytes([high, low])),
        }
    }
    jpeg.len()
}

/// Keeps the fields that could be read when others could not.
fn lenient(read: impl FnOnce(&exif::Reader) -> Result<Exif, exif::Error>) -> Result<Exif, exif::Error> {
    read(exif::Reader::new().continue_on_error(true)).or_else(|error| error.distill_partial_result(drop))
}

fn value(exif: &Exif, tag: Tag) -> Option<&Value> {
    exif.get_field(tag, In::PRIMARY).map(|field| &field.value)
}

fn read_exif(exif: &Exif, into: &mut Metadata) {
    let text = |tag| match value(exif, tag) {
        Some(Value::Ascii(texts)) => texts.first().map_or(&[][..], Vec::as_slice),
        _ => &[],
    };
    into.set_bytes(Text::Make, text(Tag::Make));
    into.set_bytes(Text::Model, text(Tag::Model));
    into.set_bytes(Text::Author, text(Tag::Artist));
    into.set_bytes(Text::TakenAt, text(Tag::DateTimeOriginal));
    // Some writers put the date in the first directory instead of the EXIF one.
    into.set_bytes(Text::TakenAt, text(Tag(exif::Context::Tiff, Tag::DateTimeOriginal.number())));

    let degrees = |tag, hemisphere| {
        let Value::Rational(parts) = value(exif, tag)? else { return None };
        let degrees: f64 = parts.iter().zip([1.0, 60.0, 3600.0]).map(|(part, per)| part.to_f64() / per).sum();
        match text(hemisphere).first()? {
            b'N' | b'E' => Some(degrees),
            b'S' | b'W' => Some(-degrees),
            _ => None,
        }
    };
    let latitude = degrees(Tag::GPSLatitude, Tag::GPSLatitudeRef);
    if let Some((latitude, longitude)) = latitude.zip(degrees(Tag::GPSLongitude, Tag::GPSLongitudeRef)) {
        into.set_position(latitude, longitude);
    }
}

fn read_png_text(mut chunks: &[u8], into: &mut Metadata) -> Option<()> {
    loop {
        let (length, rest) = chunks.split_first_chunk()?;
        let (chunk, rest) = rest.split_at_checked(4 + u32::from_be_bytes(*length) as usize)?;
        for (keyword, field) in [(&b"Title\0"[..], Text::Title), (b"Author\0", Text::Author)] {
            let text = match (&chunk[..4], chunk[4..].strip_prefix(keyword)) {
                (b"tEXt", text) => text,
                // Uncompressed, and after the language and the translated keyword.
                (b"iTXt", Some([0, _, rest @ ..])) => rest.splitn(3, |&byte| byte == 0).nth(2),
                _ => None,
            };
            into.set_bytes(field, text.unwrap_or_default());
        }
        chunks = rest.get(4..)?;
    }
}
