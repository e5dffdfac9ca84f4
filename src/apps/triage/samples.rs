//! Small files of real formats, built for the tests.

use std::io::{Cursor, Write};
use std::time::{Duration, Instant};

use exif::{Context, Field, In, Tag, Value};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tempfile::NamedTempFile;

pub fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

pub fn later() -> Instant {
    Instant::now() + Duration::from_secs(600)
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() }
}

pub fn all() -> Vec<Vec<u8>> {
    vec![jpeg(), cr3(), psd(), mp4(), pdf("Report"), docx("Title", "Author"), xls("Budget")]
}

/// One of the samples with some bytes overwritten.
pub fn damaged() -> impl Strategy<Value = Vec<u8>> {
    (select(all()), prop::collection::vec(any::<(Index, u8)>(), 1..40)).prop_map(|(mut bytes, damage)| {
        damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        bytes
    })
}

/// With `flat`, every tag is in the first directory.
fn exif(flat: bool) -> Vec<u8> {
    let text = |text: &str| Value::Ascii(vec![text.into()]);
    let angle = |degrees, minutes| Value::Rational(vec![(degrees, 1).into(), (minutes, 1).into(), (0, 1).into()]);
    let fields = [
        (Tag::Make, text("Acme  ")),
        (Tag::DateTimeOriginal, text("2024:05:17 09:30:00")),
        (Tag::GPSLatitude, angle(33, 30)),
        (Tag::GPSLatitudeRef, text("S")),
        (Tag::GPSLongitude, angle(151, 15)),
        (Tag::GPSLongitudeRef, text("E")),
    ]
    .map(|(tag, value)| Field {
        tag: if flat { Tag(Context::Tiff, tag.number()) } else { tag },
        ifd_num: In::PRIMARY,
        value,
    });
    let (mut writer, mut tiff) = (exif::experimental::Writer::new(), Cursor::new(Vec::new()));
    fields.iter().for_each(|field| writer.push_field(field));
    writer.write(&mut tiff, false).unwrap();
    tiff.into_inner()
}

/// A preview first, and then sub-directories with another preview and, at `main_at`, the main image.
pub fn raw(main_at: usize) -> Vec<u8> {
    let directory = |kind, width, height, more: &[[u32; 3]]| {
        let long = |tag: u32, value| [tag | 4 << 16, 1, value];
        let entries = [&[long(254, kind), long(256, width), long(257, height)], more].concat();
        let words = entries.as_flattened().iter().chain(&[0]).flat_map(|word| word.to_le_bytes());
        Vec::from_iter([entries.len() as u8, 0].into_iter().chain(words))
    };
    let mut bytes = vec![0; main_at];
    for (at, part) in [
        (0, b"II*\0\x08\0\0\0".to_vec()),
        (8, directory(1, 160, 120, &[[271 | 2 << 16, 5, 100], [330 | 4 << 16, 2, 110]])),
        (100, b"Acme".to_vec()),
        (110, [120, main_at as u32].map(u32::to_le_bytes).concat()),
        (120, directory(1, 1600, 1200, &[])),
    ] {
        bytes[at..at + part.len()].copy_from_slice(&part);
    }
    [bytes, directory(0, 6000, 4000, &[])].concat()
}

pub fn cr3() -> Vec<u8> {
    let canon = 0x85c0b687_820f_11e0_8111_f4ce462b6a48_u128.to_be_bytes();
    let parts = boxed(b"uuid", &[&canon, &boxed(b"CMT2", &[&exif(true)]), &boxed(b"CMT4", &[&exif(true)])]);
    [boxed(b"ftyp", &[b"crx \0\0\0\x01crx isom"]), boxed(b"moov", &[&parts])].concat()
}

pub fn psd() -> Vec<u8> {
    let header = b"8BPS\0\x01\0\0\0\0\0\0\0\x03\0\0\0\x20\0\0\0\x40\0\x08\0\x03\0\0\0\0";
    let sized = |body: &[u8]| [&(body.len() as u32).to_be_bytes(), body].concat();
    [header.to_vec(), sized(&[b"8BIM\x04\x22\0\0".to_vec(), sized(&exif(false))].concat())].concat()
}

pub fn jpeg() -> Vec<u8> {
    let xmp = b"http://ns.adobe.com/xap/1.0/\0<rdf:RDF><rdf:Description><dc:title><rdf:Alt>\
                <rdf:li>Salt &amp; sand</rdf:li></rdf:Alt></dc:title></rdf:Description></rdf:RDF>";
    let segment = |marker, body: &[u8]| [&[0xff, marker], &(body.len() as u16 + 2).to_be_bytes(), body].concat();
    let exif = segment(0xe1, &[b"Exif\0\0", exif(false).as_slice()].concat());
    [vec![0xff, 0xd8], exif, segment(0xe1, xmp), segment(0xc0, b"\x08\x01\xe0\x02\x80\x01\x01\x11\0")].concat()
}

pub fn wav() -> Vec<u8> {
    let format = b"fmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\x01\0\x08\0";
    [b"RIFF\xc4\x0f\0\0WAVE".as_slice(), format, b"data\xa0\x0f\0\0", &[128; 4000]].concat()
}

fn boxed(kind: &[u8; 4], parts: &[&[u8]]) -> Vec<u8> {
    [&(parts.concat().len() as u32 + 8).to_be_bytes(), kind, parts.concat().as_slice()].concat()
}

pub fn mp4() -> Vec<u8> {
    let header = boxed(b"mvhd", &[&[0; 12], &1000u32.to_be_bytes(), &2500u32.to_be_bytes()]);
    let media = boxed(b"mdia", &[&boxed(b"hdlr", &[&[0; 8], b"vide"])]);
    let track = boxed(b"trak", &[&boxed(b"tkhd", &[&[0; 76], b"\x01\x40\0\0\0\xf0\0\0"]), &media]);
    let items = boxed(b"ilst", &[&boxed(b"\xa9nam", &[&boxed(b"data", &[&[0; 8], b"Clip"])])]);
    let place = boxed(b"\xa9xyz", &[b"\0\x0e\0\0+48.85-002.35/"]);
    let data = boxed(b"udta", &[&boxed(b"meta", &[&[0; 4], &items]), &place]);
    [boxed(b"ftyp", &[b"isom\0\0\0\0"]), boxed(b"mdat", &[&[1; 64]]), boxed(b"moov", &[&header, &track, &data])]
        .concat()
}

pub fn pdf(title: &str) -> Vec<u8> {
    let info = format!("/Title({title})");
    let objects = ["/Type/Catalog/Pages 2 0 R", "/Type/Pages/Kids[3 0 R]/Count 1", "/Type/Page/Parent 2 0 R", &info];
    let (mut body, mut table) = ("%PDF-1.4\n".to_owned(), "xref\n0 5\n0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", body.len());
        body += &format!("{number} 0 obj\n<<{object}>>\nendobj\n");
    }
    format!("{body}{table}trailer\n<</Size 5/Root 1 0 R/Info 4 0 R>>\nstartxref\n{}\n%%EOF\n", body.len()).into()
}

pub fn docx(title: &str, author: &str) -> Vec<u8> {
    let core = format!("<cp:core><dc:title>{title}</dc:title><dc:creator>{author}</dc:creator></cp:core>");
    let app = "<Properties><Pages>3</Pages></Properties>";
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, xml) in [("word/document.xml", "<w/>"), ("docProps/core.xml", &core), ("docProps/app.xml", app)] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn xls(title: &str) -> Vec<u8> {
    let numbers = [48, 0, 1, 2, 16, 0x1e, title.len() as u32].map(u32::to_le_bytes).concat();
    let mut compound = cfb::CompoundFile::create(Cursor::new(Vec::new())).unwrap();
    compound.create_stream("Workbook").unwrap();
    let summary = [&[0; 44], numbers.as_slice(), title.as_bytes()].concat();
    compound.create_stream("\u{5}SummaryInformation").unwrap().write_all(&summary).unwrap();
    compound.into_inner().into_inner()
}
