//! PDF documents.

use std::fs::File;

use lopdf::Document;

use super::fields::{Metadata, Text};
use super::{in_memory, xml};

pub fn read(file: &mut File, into: &mut Metadata) -> anyhow::Result<()> {
    let bytes = in_memory(file, 0, file.metadata()?.len())?;
    let info = Document::load_metadata_mem(&bytes)?;
    into.set_pages(info.page_count);
    into.set_text(Text::Title, &info.title.unwrap_or_default());
    into.set_text(Text::Author, &info.author.unwrap_or_default());
    // Pictures in the document have XMP of their own, so only the catalog can say which packet is the
    // document's. Finding it means parsing everything, which is worth it only when there is a title to gain.
    if into.title.is_none()
        && memchr::memmem::find(&bytes, b"<dc:title").is_some()
        && let Ok(xmp) = catalog_xmp(&bytes)
    {
        xml::read_xmp(&xmp, into);
    }
    Ok(())
}

fn catalog_xmp(bytes: &[u8]) -> lopdf::Result<Vec<u8>> {
    let document = Document::load_mem(bytes)?;
    document.catalog()?.get_deref(b"Metadata", &document)?.as_stream()?.get_plain_content()
}
