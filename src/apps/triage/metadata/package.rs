//! Documents that are ZIP archives of XML: Office Open XML, OpenDocument and EPUB.

use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Context, ensure};
use zip::ZipArchive;
use zip::result::ZipError;

use super::fields::{Metadata, Text};
use super::xml::Properties;

/// No list of properties is this long, unless it is a bomb.
const LARGEST_PART: u64 = 4 << 20;
const DUBLIN_CORE: [(&str, Text); 2] = [("title", Text::Title), ("creator", Text::Author)];

pub fn read_office(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    let mut package = Package::open(file)?;
    package.part("docProps/core.xml")?.copy(&DUBLIN_CORE, into);
    into.set_pages(count(&package.part("docProps/app.xml")?, "Pages"));
    Ok(())
}

pub fn read_open_document(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    let meta = Package::open(file)?.part("meta.xml")?;
    meta.copy(&DUBLIN_CORE, into);
    meta.copy(&[("initial-creator", Text::Author)], into);
    into.set_pages(count(&meta, "page-count"));
    Ok(())
}

pub fn read_epub(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    let mut package = Package::open(file)?;
    let container = package.part("META-INF/container.xml")?;
    let book = package.part(container.get("full-path").context("the book has no root file")?)?;
    book.copy(&[("dc:title", Text::Title), ("dc:creator", Text::Author)], into);
    Ok(())
}

fn count(properties: &Properties, name: &str) -> u32 {
    properties.get(name).and_then(|count| count.parse().ok()).unwrap_or(0)
}

struct Package<'f>(ZipArchive<BufReader<&'f mut File>>);

impl<'f> Package<'f> {
    fn open(file: &'f mut File) -> anyhow::Result<Self> {
        Ok(Self(ZipArchive::new(BufReader::new(file))?))
    }

    /// Every part is optional, so a missing one reads as empty.
    fn part(&mut self, name: &str) -> anyhow::Result<Properties> {
        let mut xml = Vec::new();
        match self.0.by_name(name) {
            Err(ZipError::FileNotFound) => {}
            part => drop(part?.take(LARGEST_PART).read_to_end(&mut xml)?),
        }
        ensure!(xml.len() < LARGEST_PART as usize, "{name} inflates past {} MiB", LARGEST_PART >> 20);
        Ok(Properties::parse(&encoding_rs::UTF_8.decode(&xml).0))
    }
}
