//! TIFF, which is also the form of EXIF and of most cameras' raw files.

use std::fs::File;

use anyhow::Context as _;
use exif::{Context, Exif, In, Tag, Value};

use super::fields::{Metadata, Text};
use super::{in_memory, xml};

const SUBFILE_TYPE: Tag = Tag(Context::Tiff, 254);
const SUB_DIRECTORIES: Tag = Tag(Context::Tiff, 330);
const XMP: Tag = Tag(Context::Tiff, 700);
/// A camera writes its directories before tens of megabytes of pixels, which need not be read.
const HEAD: u64 = 1 << 20;
const MOST_SUB_DIRECTORIES: usize = 8;

pub fn read(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    let size = file.metadata()?.len();
    let from_head = in_memory(file, 0, size.min(HEAD)).ok().and_then(|head| exif::Reader::new().read_raw(head).ok());
    let tiff = match from_head {
        Some(tiff) if sub_directories(&tiff).all(|at| u64::from(at) < HEAD / 2) => tiff,
        _ => parse(in_memory(file, 0, size)?)?,
    };
    read_exif(&tiff, into);
    if let Some(Value::Byte(xmp) | Value::Undefined(xmp, _)) = value(&tiff, XMP) {
        xml::read_xmp(xmp, into);
    }
    if sub_directories(&tiff).any(|at| u64::from(at) >= size) && main_size(&tiff).is_none() {
        into.warning = Some("the file is cut short".to_owned());
        return Ok(());
    }
    let in_sub_directory = || sub_directories(&tiff).find_map(|at| main_size(&directory_at(&tiff, at)?));
    let (width, height) = main_size(&tiff).or_else(in_sub_directory).context("it shows only previews")?;
    into.set_size(width, height);
    Ok(())
}

/// The size of this directory's image, unless that is a preview, as the first one in a raw file is.
fn main_size(tiff: &Exif) -> Option<(u32, u32)> {
    let number = |tag| value(tiff, tag)?.get_uint(0);
    let is_preview = number(SUBFILE_TYPE).map_or(sub_directories(tiff).count() > 0, |kind| kind & 1 == 1);
    number(Tag::ImageWidth).zip(number(Tag::ImageLength)).filter(|_| !is_preview)
}

fn sub_directories(tiff: &Exif) -> impl Iterator<Item = u32> {
    value(tiff, SUB_DIRECTORIES).and_then(Value::iter_uint).into_iter().flatten().take(MOST_SUB_DIRECTORIES)
}

/// The library reads only the directories that the header leads to, so it gets a copy whose header leads here.
fn directory_at(tiff: &Exif, offset: u32) -> Option<Exif> {
    let mut bytes = tiff.buf().to_vec();
    bytes[4..8].copy_from_slice(&if tiff.little_endian() { offset.to_le_bytes() } else { offset.to_be_bytes() });
    parse(bytes).ok()
}

pub fn parse(bytes: Vec<u8>) -> Result<Exif, exif::Error> {
    lenient(|reader| reader.read_raw(bytes))
}

/// Keeps the fields that could be read when others could not.
pub fn lenient(read: impl FnOnce(&exif::Reader) -> Result<Exif, exif::Error>) -> Result<Exif, exif::Error> {
    read(exif::Reader::new().continue_on_error(true)).or_else(|error| error.distill_partial_result(drop))
}

pub fn value(exif: &Exif, tag: Tag) -> Option<&Value> {
    exif.get_field(tag, In::PRIMARY).map(|field| &field.value)
}

fn text(exif: &Exif, tag: Tag) -> &[u8] {
    match value(exif, tag) {
        Some(Value::Ascii(texts)) => texts.first().map_or(&[], Vec::as_slice),
        _ => &[],
    }
}

pub fn read_exif(exif: &Exif, into: &mut Metadata) {
    // Some writers put the date in the first directory instead of the EXIF one.
    let misplaced_date = Tag(Context::Tiff, Tag::DateTimeOriginal.number());
    for (tag, field) in [
        (Tag::Make, Text::Make),
        (Tag::Model, Text::Model),
        (Tag::Artist, Text::Author),
        (Tag::DateTimeOriginal, Text::TakenAt),
        (misplaced_date, Text::TakenAt),
    ] {
        into.set_bytes(field, text(exif, tag));
    }
    read_position(exif, Context::Gps, into);
}

/// `directory` says where the GPS tags are: in one of their own, or in the first.
pub fn read_position(exif: &Exif, directory: Context, into: &mut Metadata) {
    let degrees = |tag: Tag, hemisphere: Tag| {
        let Value::Rational(parts) = value(exif, Tag(directory, tag.number()))? else { return None };
        let degrees: f64 = parts.iter().zip([1.0, 60.0, 3600.0]).map(|(part, per)| part.to_f64() / per).sum();
        match text(exif, Tag(directory, hemisphere.number())).first()? {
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
