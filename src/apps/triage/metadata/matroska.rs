//! Matroska and WebM.

use std::fs::File;
use std::io::{BufReader, Seek};

use jiff::{SignedDuration, Timestamp};
use matroska::{Info, Settings, Tag, TagValue, Track};

use super::fields::{Metadata, Text};

/// The format counts time from the start of 2001.
const EPOCH: Timestamp = Timestamp::constant(978_307_200, 0);

/// Asks for each section by itself, because reading the whole file would load its attachments.
pub fn read(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    if let Some(info) = matroska::get::<_, Info>(from_start(file)?)? {
        into.set_text(Text::Title, &info.title.unwrap_or_default());
        into.set_duration(info.duration.unwrap_or_default().as_secs_f64());
        if let Some(date) = info.date_utc {
            into.set_text(Text::TakenAt, &format!("{:.0}", EPOCH + SignedDuration::from_nanos(date.into())));
        }
    }
    for track in matroska::get::<_, Track>(from_start(file)?)?.unwrap_or_default() {
        if let Settings::Video(video) = track.settings {
            into.set_size(video.pixel_width, video.pixel_height);
        }
    }
    for tag in matroska::get::<_, Tag>(from_start(file)?)?.into_iter().flatten().flat_map(|tag| tag.simple) {
        match (tag.name.as_str(), tag.value) {
            ("TITLE", Some(TagValue::String(text))) => into.set_text(Text::Title, &text),
            ("ARTIST", Some(TagValue::String(text))) => into.set_text(Text::Author, &text),
            _ => {}
        }
    }
    Ok(())
}

fn from_start(file: &mut File) -> std::io::Result<BufReader<&mut File>> {
    file.rewind()?;
    Ok(BufReader::new(file))
}
