//! What `metadata` reports. Every reader fills it through these setters, which drop a value sooner than keep a wrong one.

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A longer title or name is damage, not a title.
const LONGEST_TEXT: usize = 4096;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub width: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub height: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub make: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// `2024-05-17T09:30:00`, with an offset only if the date was stored with one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latitude: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longitude: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pages: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// Everything that exiftool found, when it was the reader.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Map<String, Value>>,
    /// Why a part of the file could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The camera put what is missing here in a format of its own, which only exiftool reads.
    #[serde(skip)]
    pub(super) in_maker_notes: bool,
}

/// Each setter keeps the first good value, so a reader offers its best source first.
impl Metadata {
    pub fn set_size(&mut self, width: impl TryInto<u32>, height: impl TryInto<u32>) {
        if let (None, Ok(width @ 1..), Ok(height @ 1..)) = (self.width, width.try_into(), height.try_into()) {
            (self.width, self.height) = (Some(width), Some(height));
        }
    }

    pub fn set_position(&mut self, latitude: f64, longitude: f64) {
        if self.latitude.is_none() && latitude.abs() <= 90.0 && longitude.abs() <= 180.0 {
            (self.latitude, self.longitude) = (Some(latitude), Some(longitude));
        }
    }

    pub fn set_duration(&mut self, seconds: f64) {
        self.duration_s = self.duration_s.or((seconds.is_finite() && seconds > 0.0).then_some(seconds));
    }

    pub fn set_pages(&mut self, pages: impl TryInto<u32>) {
        self.pages = self.pages.or(pages.try_into().ok().filter(|&pages| pages > 0));
    }

    pub fn set_text(&mut self, field: Text, text: &str) {
        let text = text.split('\0').next().unwrap_or_default().trim();
        if text.is_empty() || text.len() > LONGEST_TEXT || text.contains(char::REPLACEMENT_CHARACTER) {
            return;
        }
        let (slot, value) = match field {
            Text::Make => (&mut self.make, Some(text.to_owned())),
            Text::Model => (&mut self.model, Some(text.to_owned())),
            Text::Title => (&mut self.title, Some(text.to_owned())),
            Text::Author => (&mut self.author, Some(text.to_owned())),
            Text::TakenAt => (&mut self.taken_at, iso_date(text)),
        };
        *slot = slot.take().or(value);
    }

    /// Sets a text whose encoding nobody recorded: UTF-8 if it can be, and otherwise Windows-1252.
    pub fn set_bytes(&mut self, field: Text, bytes: &[u8]) {
        let bytes = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        match str::from_utf8(bytes) {
            Ok(text) => self.set_text(field, text),
            Err(_) => self.set_text(field, &encoding_rs::WINDOWS_1252.decode(bytes).0),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Text {
    Make,
    Model,
    TakenAt,
    Title,
    Author,
}

/// Reads a date as EXIF or ISO 8601 writes it. A camera whose clock was never set writes zeros or blanks.
fn iso_date(text: &str) -> Option<String> {
    let (date, rest) = text.split_at_checked(10)?;
    let (time, zone) = rest.split_at(rest.find(['+', '-', 'Z']).unwrap_or(rest.len()));
    if time.is_empty() {
        return None;
    }
    let local: DateTime = format!("{}{time}", date.replace([':', '/', '.'], "-")).parse().ok()?;
    Some(match zone.as_bytes() {
        [b'+' | b'-', digits @ ..] if digits.len() == 4 && zone.is_ascii() => {
            format!("{local}{}:{}", &zone[..3], &zone[3..])
        }
        _ => format!("{local}{zone}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_written_one_way_and_impossible_ones_dropped() {
        assert_eq!(iso_date("2024:05:17 09:30:00").as_deref(), Some("2024-05-17T09:30:00"));
        assert_eq!(iso_date("2024-05-17T09:30:00-0500").as_deref(), Some("2024-05-17T09:30:00-05:00"));
        for unset in ["0000:00:00 00:00:00", "    :  :     :  :  ", "2024", "2024:05:17", "2024:13:01 00:00:00"] {
            assert_eq!(iso_date(unset), None, "{unset}");
        }
    }

    #[test]
    fn impossible_values_are_absent() {
        let mut found = Metadata::default();
        found.set_size(0, 10);
        found.set_position(f64::NAN, 3.0);
        found.set_position(91.0, 3.0);
        found.set_duration(f64::INFINITY);
        found.set_text(Text::Title, " \0junk");
        assert_eq!(found, Metadata::default());
    }
}
