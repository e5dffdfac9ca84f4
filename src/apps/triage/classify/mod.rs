//! Names a file's format from its content. The file's name is never consulted.

mod refine;
mod rule;
mod window;

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use file_format::{FileFormat, Kind};

pub use rule::Rule;
use window::Window;

use super::text::looks_like_text;

/// Enough for every signature but that of a disc image, which gets a look of its own.
const HEAD: usize = 2048;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Class<'r> {
    /// A format with a signature, built in or from a rule.
    Known(Cow<'r, str>),
    Text,
    Empty,
    Unknown,
}

impl Class<'_> {
    pub fn mime(&self) -> &str {
        match self {
            Self::Known(mime) => mime,
            Self::Text => "text/plain",
            Self::Empty => "application/x-empty",
            Self::Unknown => "application/octet-stream",
        }
    }
}

/// Classifies `file`, which is `size` bytes long. The first rule that matches beats the built-in signatures.
pub fn classify<'r>(file: &File, size: u64, rules: &'r [Rule]) -> io::Result<Class<'r>> {
    let mut buffer = [0; HEAD];
    let read = file.read_at(&mut buffer, 0)?;
    let head = &buffer[..read];
    if head.is_empty() {
        return Ok(Class::Empty);
    }
    for rule in rules {
        if rule.matches(head, file)? {
            return Ok(Class::Known(Cow::from(&rule.mime)));
        }
    }
    let mut window = Window::new(head, file, size);
    if let Some(mime) = refine::evident(&window) {
        return Ok(Class::Known(mime.into()));
    }
    // Before the other signatures, because many are short enough to begin a sentence: "true", "MZ", "solid ".
    if looks_like_text(head) {
        return Ok(refine::printable_format(head).map(Cow::from).map_or(Class::Text, Class::Known));
    }
    let format = FileFormat::from_reader(&mut window).unwrap_or_default();
    Ok(refine::mime(format, &window).map_or(Class::Unknown, Class::Known))
}

/// Whether files of this type can have any of the fields that `metadata` reports.
pub fn carries_metadata(mime: &str) -> bool {
    use Kind::{Archive, Compressed, Database, Disk, Executable, Font, Package, Rom};
    !FileFormat::from_media_type(mime).iter().any(|format| {
        matches!(format.kind(), Archive | Compressed | Database | Disk | Executable | Font | Package | Rom)
            || matches!(format, FileFormat::IccProfile | FileFormat::MusicalInstrumentDigitalInterface)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::apps::triage::samples::{self, file_of};

    fn mime_of(bytes: &[u8]) -> String {
        classify(file_of(bytes).as_file(), bytes.len() as u64, &[]).unwrap().mime().to_owned()
    }

    #[test]
    fn text_that_begins_like_a_signature_is_text() {
        for text in ["true story\n", "MZ is a plate\n", "solid advice\n", "GIF89a was 1989\n", "P1 is urgent\n", "%!?"]
        {
            assert_eq!(mime_of(text.as_bytes()), "text/plain", "{text}");
        }
    }

    #[test]
    fn printable_formats_are_known() {
        assert_eq!(mime_of(&samples::pdf("Title")), "application/pdf");
        assert_eq!(mime_of(b"{\\rtf1\\ansi hello}"), "application/rtf");
        assert_eq!(mime_of(b"P1\n# dot\n1 1\n0\n"), "image/x-portable-bitmap");
    }

    #[test]
    fn a_container_is_named_for_its_content_and_when_cut_short_for_itself() {
        let docx = samples::docx("Title", "Author");
        assert!(mime_of(&docx).ends_with("wordprocessingml.document"));
        assert_eq!(mime_of(&docx[..32]), "application/zip");
        assert_eq!(mime_of(&samples::xls("Title")), "application/vnd.ms-excel");
        assert_eq!(mime_of(b"\0\0\0\x20ftypzzzz\0\0"), "video/mp4");
    }

    #[test]
    fn audio_is_found_behind_its_tag_and_padding() {
        let tagged = |audio: &[u8]| [b"ID3\x03\0\0\0\0\0\x02\0\0".as_slice(), audio].concat();
        assert_eq!(mime_of(&tagged(b"\0\0\0\xff\xfb\x90\0")), "audio/mpeg");
        assert_eq!(mime_of(&tagged(b"\xff\xf1\x50\x80")), "audio/aac");
        assert_eq!(mime_of(&tagged(b"fLaC\0\0")), "audio/flac");
    }

    #[test]
    fn a_raw_photo_is_named_for_its_maker() {
        let start = b"II*\0\x08\0\0\0\x12\0\xfe\0\x04\0\x01\0\0\0\x01\0\0\0".as_slice();
        assert_eq!(mime_of(&[start, b"SONY"].concat()), "image/x-sony-arw");
        assert_eq!(mime_of(&[start, b"NIKON CORPORATION"].concat()), "image/x-nikon-nef");
        assert_eq!(mime_of(&[start, b"\x12\xc6\x01\0\x04\0\0\0NIKON"].concat()), "image/x-adobe-dng");
    }

    #[test]
    fn a_signature_deep_in_the_file_is_found() {
        let mut image = vec![0; 40_000];
        image[32_769..32_774].copy_from_slice(b"CD001");
        assert_eq!(mime_of(&image), "application/x-iso9660-image");
    }

    #[test]
    fn a_rule_names_what_no_signature_does() {
        let bytes = b"\x01\x02ACME\0\0\0";
        let rules = [toml::from_str("mime = 'application/x-acme'\noffset = 2\nhex = '41434d45'").unwrap()];
        assert_eq!(mime_of(bytes), "application/octet-stream");
        assert_eq!(classify(file_of(bytes).as_file(), 9, &rules).unwrap(), Class::Known("application/x-acme".into()));
    }

    proptest! {
        #![proptest_config(samples::seeded(64))]

        #[test]
        fn a_damaged_file_is_still_classified(bytes in samples::damaged()) {
            prop_assert!(mime_of(&bytes).contains('/'));
        }
    }
}
