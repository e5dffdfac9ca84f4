//! Decides the cases that `file-format` leaves open, or settles on too little evidence.

use std::borrow::Cow;
use std::sync::LazyLock;

use file_format::FileFormat;
use regex::bytes::RegexSet;

use super::window::Window;

/// Containers whose inside could not be read, and common formats that the library lacks.
const SIGNATURES: &[(&[u8], &str)] = &[
    (b"PK\x03\x04", "application/zip"),
    (b"\x30\x26\xb2\x75\x8e\x66\xcf\x11", "application/vnd.ms-asf"),
    (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "application/x-cfb"),
    (b"\x1a\x45\xdf\xa3", "video/matroska"),
    (b"MZ", "application/x-dosexec"),
    (b"ADIF", "audio/aac"),
    (b"RF64", "audio/vnd.wave"),
    (b"FRM8", "audio/x-dff"),
    (b"caff\0\x01", "audio/x-caf"),
    (b"TTA1", "audio/x-tta"),
    (b"IIRO", "image/x-olympus-orf"),
    (b"IIRS", "image/x-olympus-orf"),
    (b"MMOR", "image/x-olympus-orf"),
    (b"IIU\0", "image/x-panasonic-rw2"),
    (b"\0MRM", "image/x-minolta-mrw"),
    (b"FOVb", "image/x-sigma-x3f"),
    (b"\xff\x0a", "image/jxl"),
    (b"\x89HDF\r\n\x1a\n", "application/x-hdf5"),
    (b"\x93NUMPY", "application/x-npy"),
    (b"bplist0", "application/x-bplist"),
];

/// Known formats whose head can pass for text, if only when the file is cut short.
const PRINTABLE: &[(&str, &str)] = &[
    (r"\A(\xEF\xBB\xBF)?\s*%PDF-\d", "application/pdf"),
    (r"\A(\xEF\xBB\xBF)?\{\\rtf", "application/rtf"),
    (r"\A\x89PNG\r\n\x1A\n", "image/png"),
    (r"\A%!(PS|\r|\n)", "application/postscript"),
    (r"\AP[14](\s+#.*)*\s+\d+\s+\d+\s", "image/x-portable-bitmap"),
    (r"\AP[25](\s+#.*)*\s+\d+\s+\d+\s", "image/x-portable-graymap"),
    (r"\AP[36](\s+#.*)*\s+\d+\s+\d+\s", "image/x-portable-pixmap"),
    (r"\ASIMPLE  = {20}T", "application/fits"),
    (r"\A!<arch>\n", "application/x-archive"),
    (r"\Ad(8:announce|13:announce-list)", "application/x-bittorrent"),
    (r"\A#\?(RADIANCE|RGBE)\n", "image/vnd.radiance"),
    (r"\A#!AMR(-WB)?\n", "audio/amr"),
];

pub fn printable_format(head: &[u8]) -> Option<&'static str> {
    static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
        RegexSet::new(PRINTABLE.iter().map(|(pattern, _)| format!("(?-u){pattern}"))).expect("the patterns are valid")
    });
    // Whether any matches is much quicker to tell than which.
    PATTERNS.is_match(head).then(|| PATTERNS.matches(head).iter().next()).flatten().map(|index| PRINTABLE[index].1)
}

/// The commonest formats, which need not be tried against hundreds of signatures.
pub fn evident(window: &Window) -> Option<&'static str> {
    match window.head {
        [0xff, 0xd8, 0xff, 0xdb | 0xe0..=0xef | 0xfe, ..] => Some("image/jpeg"),
        [b'%', b'P', b'D', b'F', b'-', ..] => Some("application/pdf"),
        [b'P', b'K', 3, 4, ..] => office_package(window),
        _ => None,
    }
}

/// An Office file lists its main folder among its first few entries, which saves reading the archive's directory.
fn office_package(window: &Window) -> Option<&'static str> {
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
    let mut at = 0;
    for _ in 0..6 {
        let entry: [u8; 40] = window.peek(at);
        match entry.strip_prefix(b"PK\x03\x04")?.get(26..)? {
            [b'w', b'o', b'r', b'd', b'/', ..] => return Some(FileFormat::OfficeOpenXmlDocument.media_type()),
            [b'p', b'p', b't', b'/', ..] => return Some(FileFormat::OfficeOpenXmlPresentation.media_type()),
            [b'x', b'l', b'/', ..] => return Some(FileFormat::OfficeOpenXmlSpreadsheet.media_type()),
            _ => at += 30 + number(&entry[18..22]) + number(&entry[26..28]) + number(&entry[28..30]),
        }
    }
    None
}

/// The type of a file that is not text, given what the library made of it.
pub fn mime(format: FileFormat, window: &Window) -> Option<Cow<'static, str>> {
    use FileFormat as F;
    let head = window.head;
    let better = match format {
        _ if is_unfounded(format, head) => return unlisted(window).map(Cow::from),
        F::Id3v2 => Some(behind_id3(window)),
        F::CompoundFileBinary => office_stream(window),
        F::Mpeg4Part14 => Some("video/mp4"),
        F::HighEfficiencyImageFileFormat => by_compatible_brand(head).filter(|mime| mime.starts_with("image/")),
        F::OggMultiplexedMedia | F::OggVorbis => ogg_streams(head),
        F::ExtensibleBinaryMetaLanguage => memchr::memmem::find(head, b"matroska").map(|_| "video/matroska"),
        F::TagImageFileFormat | F::SonyAlphaRaw | F::NikonElectronicFile => camera_raw(head),
        F::EncapsulatedPostscript => Some("application/postscript"),
        _ => None,
    };
    Some(better.map_or_else(|| format.media_type().to_owned().into(), Cow::from))
}

/// One byte in two places, or two in one, is what any data holds now and then. Such a match needs more.
fn is_unfounded(format: FileFormat, head: &[u8]) -> bool {
    use FileFormat as F;
    match format {
        F::ArbitraryBinaryData => true,
        F::Mpeg2TransportStream => !has_packets(head, 0, 188),
        F::BdavMpeg2TransportStream => !has_packets(head, 4, 192),
        F::CommonObjectFileFormat => head.get(3) != Some(&0) || head.get(16..18) != Some(&[0, 0]),
        F::WindowsIcon | F::WindowsCursor => !matches!(head.get(4..6), Some([1..=255, 0])),
        _ => false,
    }
}

fn unlisted(window: &Window) -> Option<&'static str> {
    let head = window.head;
    SIGNATURES
        .iter()
        .find_map(|(bytes, mime)| head.starts_with(bytes).then_some(*mime))
        .or_else(|| by_compatible_brand(head))
        .or_else(|| head.starts_with(b"ID3").then(|| behind_id3(window)))
        .or_else(|| is_old_tar(head).then_some("application/x-tar"))
        .or_else(|| printable_format(head))
        .or_else(|| (&window.peek(32_769) == b"CD001").then_some("application/x-iso9660-image"))
}

fn has_packets(head: &[u8], first: usize, length: usize) -> bool {
    head.iter().skip(first).step_by(length).all(|&sync| sync == 0x47)
}

/// An ID3 tag may stand before any audio stream. Behind padding or damage it is nearly always MP3.
fn behind_id3(window: &Window) -> &'static str {
    let header: [u8; 10] = window.peek(0);
    let length = header[6..].iter().fold(0, |length, byte| length << 7 | u64::from(byte & 0x7f));
    match &window.peek(10 + length) {
        b"fLaC" => "audio/flac",
        b"MAC " => "audio/x-ape",
        b"TTA1" => "audio/x-tta",
        b"MPCK" | [b'M', b'P', b'+', _] => "audio/x-musepack",
        [0xff, second, ..] if second & 0xf6 == 0xf0 => "audio/aac",
        _ => "audio/mpeg",
    }
}

/// Many writers leave the class id of an Office file blank, but its main stream has a fixed name and is listed early.
fn office_stream(window: &Window) -> Option<&'static str> {
    let sector_size = if window.head.get(26) == Some(&3) { 512 } else { 4096 };
    let first_sector = u32::from_le_bytes(*window.head.get(48..)?.first_chunk()?);
    let directory: [u8; 4096] = window.peek((1 + u64::from(first_sector)) * sector_size);
    directory.chunks(128).find_map(|entry| {
        let name: Vec<u8> = entry.iter().step_by(2).copied().take_while(|&letter| letter != 0).collect();
        match name.as_slice() {
            b"WordDocument" => Some("application/msword"),
            b"Workbook" | b"Book" => Some("application/vnd.ms-excel"),
            b"PowerPoint Document" => Some("application/vnd.ms-powerpoint"),
            b"__properties_version1.0" | b"__nameid_version1.0" => Some("application/vnd.ms-outlook"),
            _ => None,
        }
    })
}

/// A file of an unknown brand lists the brands that it is compatible with.
fn by_compatible_brand(head: &[u8]) -> Option<&'static str> {
    let brands = head.get(4..)?.strip_prefix(b"ftyp")?;
    let length = u32::from_be_bytes(*head.first_chunk()?) as usize;
    let listed = brands.chunks(4).take(length.saturating_sub(8) / 4).find_map(|brand| match brand {
        [b'3', b'g', b'2', _] => Some("video/3gpp2"),
        [b'3', b'g', _, _] => Some("video/3gpp"),
        b"qt  " => Some("video/quicktime"),
        b"avif" => Some("image/avif"),
        b"heic" | b"heix" => Some("image/heic"),
        _ => None,
    });
    listed.or(Some("video/mp4"))
}

/// An Ogg file may open with an index, and then the headers of its streams follow.
fn ogg_streams(head: &[u8]) -> Option<&'static str> {
    let codecs = [(&b"\x80theora"[..], "video/ogg"), (b"\x01vorbis", "audio/ogg"), (b"OpusHead", "audio/ogg")];
    codecs.into_iter().find_map(|(codec, mime)| memchr::memmem::find(head, codec).map(|_| mime))
}

/// Raw files are TIFFs whose first image is a preview, which is all that the library's signature for Sony says.
fn camera_raw(head: &[u8]) -> Option<&'static str> {
    let is_preview =
        matches!(head.get(10..22)?, b"\xfe\0\x04\0\x01\0\0\0\x01\0\0\0" | b"\0\xfe\0\x04\0\0\0\x01\0\0\0\x01");
    let is_nikon = is_preview && memchr::memmem::find(head, b"NIKON").is_some();
    if is_dng(head) { Some("image/x-adobe-dng") } else { is_nikon.then_some("image/x-nikon-nef") }
}

/// Looks for the DNGVersion entry: its tag, the type BYTE and a count of four, in either byte order.
fn is_dng(head: &[u8]) -> bool {
    let entry = if head.starts_with(b"II") { b"\x12\xc6\x01\0\x04\0\0\0" } else { b"\xc6\x12\0\x01\0\0\0\x04" };
    memchr::memmem::find(head, entry).is_some()
}

/// Archives from before POSIX have no signature, only a checksum of the header in octal.
fn is_old_tar(head: &[u8]) -> bool {
    let Some(header) = head.get(..512) else { return false };
    let stated = str::from_utf8(&header[148..156]).ok().map(|digits| digits.trim_matches([' ', '\0']));
    let sum = || header[..148].iter().chain(&[b' '; 8]).chain(&header[156..]).map(|&byte| u32::from(byte)).sum::<u32>();
    stated.and_then(|digits| u32::from_str_radix(digits, 8).ok()).is_some_and(|stated| stated == sum())
}
