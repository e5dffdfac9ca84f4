//! The flat view of an XML document that property lists need, and XMP on top of it.

use memchr::memmem;
use quick_xml::escape::unescape;
use quick_xml::events::Event;

use super::fields::{Metadata, Text};

/// The attributes and texts of a document, in order, each under its name without the namespace prefix.
/// The items of an RDF list stand under the list's property. Damage ends the list early.
pub struct Properties(Vec<(String, String)>);

impl Properties {
    pub fn parse(xml: &str) -> Self {
        let mut reader = quick_xml::Reader::from_str(xml);
        let (mut found, mut open, mut text) = (Vec::new(), Vec::new(), String::new());
        while let Ok(event) = reader.read_event() {
            if let Event::Start(element) | Event::Empty(element) = &event {
                let attributes = element.attributes().flatten();
                found.extend(attributes.filter_map(|attribute| property(attribute.key.0, &attribute.value)));
            }
            match event {
                Event::Start(element) => {
                    open.push(element.name().0.to_owned());
                    text.clear();
                }
                Event::Text(part) => text.push_str(&part),
                Event::CData(part) => text.push_str(&quick_xml::escape::escape(&*part)),
                Event::GeneralRef(name) => text.extend(["&", &name, ";"]),
                Event::End(_) => {
                    let name = open.iter().rfind(|name| !name.starts_with("rdf:"));
                    found.extend(name.and_then(|name| property(name, &text)));
                    open.pop();
                    text.clear();
                }
                Event::Eof => break,
                _ => {}
            }
        }
        Self(found)
    }

    /// The first value of `name`, which matches with or without its prefix.
    pub fn get(&self, name: &str) -> Option<&str> {
        let matches = |key: &str| key == name || key.split_once(':').is_some_and(|(_, local)| local == name);
        self.0.iter().find(|(key, _)| matches(key)).map(|(_, value)| value.as_str())
    }

    pub fn copy(&self, fields: &[(&str, Text)], into: &mut Metadata) {
        for (name, field) in fields {
            into.set_text(*field, self.get(name).unwrap_or_default());
        }
    }
}

fn property(name: &str, escaped: &str) -> Option<(String, String)> {
    let value = unescape(escaped.trim()).ok().filter(|value| !value.is_empty())?;
    Some((name.to_owned(), value.into_owned()))
}

/// Reads the first XMP packet in `bytes`. The format is made to be found by scanning.
pub fn read_xmp(bytes: &[u8], into: &mut Metadata) {
    let Some(start) = memmem::find(bytes, b"<rdf:RDF") else { return };
    let Some(length) = memmem::find(&bytes[start..], b"</rdf:RDF>") else { return };
    let xmp = Properties::parse(&String::from_utf8_lossy(&bytes[start..start + length]));
    let fields = [
        ("dc:title", Text::Title),
        ("dc:creator", Text::Author),
        ("tiff:Make", Text::Make),
        ("tiff:Model", Text::Model),
        ("exif:DateTimeOriginal", Text::TakenAt),
    ];
    xmp.copy(&fields, into);
    let degrees = |name| xmp.get(name).and_then(coordinate);
    if let (Some(latitude), Some(longitude)) = (degrees("exif:GPSLatitude"), degrees("exif:GPSLongitude")) {
        into.set_position(latitude, longitude);
    }
}

/// `33,30.5S` or `33,30,30S`.
fn coordinate(text: &str) -> Option<f64> {
    let parts = text.strip_suffix(['N', 'S', 'E', 'W'])?.split(',').zip([1.0, 60.0, 3600.0]);
    let degrees: f64 =
        parts.map(|(part, per_degree)| Some(part.parse::<f64>().ok()? / per_degree)).sum::<Option<_>>()?;
    Some(if text.ends_with(['S', 'W']) { -degrees } else { degrees })
}
