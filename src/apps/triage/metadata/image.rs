//! Pictures: their size from the pixel data's own header, and the rest from EXIF and XMP.

use std::fs::File;
use std::io::{BufReader, Seek};

use super::fields::{Metadata, Text};
use super::tiff::{self, lenient};
use super::{in_memory, iso_media, xml};

/// How far into a picture its XMP packet is looked for.
const XMP_REACH: u64 = 1 << 20;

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

/// Reads EXIF and XMP, which any picture may lack, and returns the head of the file.
fn read_embedded(file: &mut File, into: &mut Metadata) -> anyhow::Result<Vec<u8>> {
    let mut head = in_memory(file, 0, file.metadata()?.len().min(XMP_REACH))?;
    let exif = if head.starts_with(b"\xff\xd8") {
        // All of a JPEG's metadata comes before its pixels, which need not be searched.
        head.truncate(jpeg_scan_start(&head));
        lenient(|reader| reader.read_from_container(&mut std::io::Cursor::new(&head)))
    } else if head.starts_with(b"8BPS") {
        tiff::parse(photoshop_exif(&head).unwrap_or_default().to_vec())
    } else {
        file.rewind()?;
        lenient(|reader| reader.read_from_container(&mut BufReader::new(file)))
    };
    if let Ok(exif) = &exif {
        tiff::read_exif(exif, into);
    }
    xml::read_xmp(&head, into);
    let has_notes = match exif {
        Ok(exif) => tiff::value(&exif, exif::Tag::MakerNote).is_some(),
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

/// Photoshop keeps EXIF as an unnamed resource with the id 1058.
fn photoshop_exif(head: &[u8]) -> Option<&[u8]> {
    let resource = memchr::memmem::find(head, b"8BIM\x04\x22\0\0")?;
    let (length, rest) = head[resource + 8..].split_first_chunk()?;
    rest.get(..u32::from_be_bytes(*length) as usize)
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
