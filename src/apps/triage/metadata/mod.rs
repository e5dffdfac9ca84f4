//! Reads what a file says about itself. These parsers meet untrusted bytes, so they run in a child process.

mod audio;
mod compound;
pub mod exiftool;
mod fields;
mod image;
mod iso_media;
mod matroska;
mod package;
mod pdf;
mod tiff;
mod xml;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

pub use fields::Metadata;

use super::classify::{carries_metadata, classify};

/// Parsers that want a whole file in memory get at most this. exiftool seeks instead, and takes the larger ones.
const LARGEST_IN_MEMORY: u64 = 64 << 20;

type Reader = fn(&mut File, &mut Metadata) -> anyhow::Result<()>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Reading {
    pub metadata: Metadata,
    /// False if the format has no reader here, or its reader gave up: exiftool should try.
    pub complete: bool,
}

pub fn read(path: &Path) -> io::Result<Reading> {
    let mut file = File::open(path)?;
    let class = classify(&file, file.metadata()?.len(), &[])?;
    let mime = class.mime();
    let mut metadata = Metadata::default();
    let complete = match reader(mime) {
        None => !carries_metadata(mime),
        Some(reader) => match reader(&mut file, &mut metadata) {
            Ok(()) => !metadata.in_maker_notes,
            Err(error) => {
                metadata.warning = Some(format!("{error:#}"));
                false
            }
        },
    };
    Ok(Reading { metadata, complete })
}

fn reader(mime: &str) -> Option<Reader> {
    Some(match mime.split_once('/')? {
        ("image", "jpeg" | "png" | "apng" | "gif" | "webp" | "bmp" | "vnd.microsoft.icon") => image::read,
        ("image", "vnd.adobe.photoshop") => image::read,
        ("image", "tiff" | "x-adobe-dng" | "x-canon-cr2" | "x-nikon-nef" | "x-sony-arw") => tiff::read,
        ("image", "x-canon-cr3") => iso_media::read,
        ("image", "heic" | "heif" | "avif" | "heic-sequence" | "heif-sequence" | "avif-sequence") => image::read_heif,
        ("audio", "mp4" | "x-m4a") | ("video", "mp4" | "quicktime" | "x-m4v" | "3gpp" | "3gpp2") => iso_media::read,
        ("audio" | "video", "matroska" | "webm") => matroska::read,
        ("audio", "mpeg" | "aac" | "flac" | "ogg" | "opus" | "vnd.wave" | "x-aiff") => audio::read,
        ("audio", "x-ape" | "wavpack" | "x-musepack") => audio::read,
        ("application", "pdf") => pdf::read,
        ("application", "msword" | "vnd.ms-excel" | "vnd.ms-powerpoint") => compound::read,
        ("application", "epub+zip") => package::read_epub,
        ("application", kind) if kind.starts_with("vnd.openxmlformats") => package::read_office,
        ("application", kind) if kind.starts_with("vnd.oasis.opendocument") => package::read_open_document,
        _ => return None,
    })
}

/// A part of `file`, unless that is too much to hold.
fn in_memory(file: &File, start: u64, size: u64) -> anyhow::Result<Vec<u8>> {
    ensure!(size <= LARGEST_IN_MEMORY, "too large to read in memory");
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::apps::triage::samples::{self, file_of};

    fn read_bytes(bytes: &[u8]) -> Value {
        let reading = read(file_of(bytes).path()).unwrap();
        assert!(reading.complete, "{reading:?}");
        serde_json::to_value(reading.metadata).unwrap()
    }

    #[test]
    fn a_photo_gives_its_size_camera_time_and_place() {
        let expected = json!({"width": 640, "height": 480, "make": "Acme", "taken_at": "2024-05-17T09:30:00",
            "latitude": -33.5, "longitude": 151.25, "title": "Salt & sand"});
        assert_eq!(read_bytes(&samples::jpeg()), expected);
    }

    #[test]
    fn a_raw_photo_gives_the_size_of_its_main_image_and_not_of_a_preview() {
        let expected = json!({"width": 6000, "height": 4000, "make": "Acme"});
        for main_at in [200, 2 << 20] {
            assert_eq!(read_bytes(&samples::raw(main_at)), expected);
        }
        assert_eq!(read_bytes(&samples::raw(200)[..190]), json!({"make": "Acme", "warning": "the file is cut short"}));
    }

    #[test]
    fn exif_is_found_where_canon_and_photoshop_keep_it() {
        let photo = json!({"make": "Acme", "taken_at": "2024-05-17T09:30:00", "latitude": -33.5, "longitude": 151.25});
        assert_eq!(read_bytes(&samples::cr3()), photo);
        let mut found = read_bytes(&samples::psd());
        let size = ["width", "height"].map(|side| found.as_object_mut().unwrap().remove(side).unwrap());
        assert_eq!((found, json!(size)), (photo, json!([64, 32])));
    }

    #[test]
    fn exiftool_is_asked_only_about_kinds_that_can_have_our_fields() {
        let is_asked = |bytes: &[u8]| !read(file_of(bytes).path()).unwrap().complete;
        assert!(is_asked(b"{\\rtf1 hello}") && is_asked(b"\x01ACME\0"));
        assert!(!is_asked(b"wOF2\0\x01\0\0") && !is_asked(b"\x1f\x8b\x08\0") && !is_asked(b"MThd\0\0\0\x06"));
    }

    #[test]
    fn sound_and_film_give_their_length() {
        assert_eq!(read_bytes(&samples::wav()), json!({"duration_s": 0.5}));
        let expected = json!({"width": 320, "height": 240, "duration_s": 2.5, "title": "Clip",
            "latitude": 48.85, "longitude": -2.35});
        assert_eq!(read_bytes(&samples::mp4()), expected);
    }

    #[test]
    fn documents_give_their_title() {
        assert_eq!(read_bytes(&samples::pdf("Report")), json!({"pages": 1, "title": "Report"}));
        assert_eq!(read_bytes(&samples::docx("R&amp;D", "Zoë")), json!({"pages": 3, "title": "R&D", "author": "Zoë"}));
        assert_eq!(read_bytes(&samples::xls("Budget")), json!({"title": "Budget"}));
    }

    #[test]
    fn a_part_that_inflates_without_end_is_not_read() {
        let reading = read(file_of(&samples::docx(&"a".repeat(5 << 20), "")).path()).unwrap();
        assert_eq!(reading.metadata.title, None);
        assert!(reading.metadata.warning.unwrap().contains("docProps/core.xml"));
    }

    #[test]
    fn a_truncated_file_gives_no_wrong_value() {
        for whole in samples::all() {
            let right = read_bytes(&whole);
            for length in (0..whole.len()).step_by(whole.len() / 40 + 1) {
                let mut found = read(file_of(&whole[..length]).path()).unwrap().metadata;
                found.warning = None;
                for (field, value) in serde_json::to_value(found).unwrap().as_object().unwrap() {
                    assert_eq!(value, &right[field], "{field} in the first {length} bytes of {right}");
                }
            }
        }
    }
}
