//! The dashboard. Pages are rendered here, whole; a little script fetches each again and patches in what changed.

mod assets;
mod attention;
mod layout;
mod memo;
mod meter;
mod page;
mod pages;
mod panel;
pub mod parts;
mod survey;

use std::sync::Arc;

pub(super) use self::layout::standalone;
use self::memo::Memo;
use self::meter::Meter;
use self::page::Page;
pub use self::page::View;
pub(super) use self::page::respond;
pub use self::panel::{Panel, Subject};
pub(super) use self::survey::Survey;
use super::{Result, Route};

/// What all open dashboards of a node share.
#[derive(Default)]
pub(super) struct Dashboard {
    /// By address.
    pages: Memo<String, Result<Arc<Page>>>,
    survey: Memo<(), Result<Arc<Survey>>>,
    meter: Meter,
    panels: Vec<Panel>,
}

impl Dashboard {
    pub fn new(panels: Vec<Panel>) -> Self {
        Self { panels, ..Self::default() }
    }
}

pub(super) fn routes() -> Vec<Route> {
    [pages::routes(), assets::routes()].concat()
}
