//! Sound files and their tags.

use std::fs::File;
use std::io::BufReader;

use lofty::config::{ParseOptions, ParsingMode};
use lofty::file::{AudioFile, TaggedFileExt};
use lofty::probe::Probe;
use lofty::tag::Accessor;

use super::fields::{Metadata, Text};

pub fn read(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    let options = ParseOptions::new().parsing_mode(ParsingMode::Relaxed).read_cover_art(false);
    let audio = Probe::new(BufReader::new(file)).options(options).guess_file_type()?.read()?;
    into.set_duration(audio.properties().duration().as_secs_f64());
    for tag in audio.primary_tag().into_iter().chain(audio.tags()) {
        into.set_text(Text::Title, &tag.title().unwrap_or_default());
        into.set_text(Text::Author, &tag.artist().unwrap_or_default());
    }
    Ok(())
}
