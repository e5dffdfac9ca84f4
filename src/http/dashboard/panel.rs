//! Applications' own cards, on the pages of the core.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use maud::{Markup, html};

use super::View;
use super::parts::widgets::{Tone, notice};
use crate::actors::Mesh;
use crate::http::Result;
use crate::model::{CampaignName, JobId};

/// A page does not wait longer for a panel. It asks again at the next tick.
const PATIENCE: Duration = Duration::from_secs(1);

/// What a page is about.
#[derive(Clone)]
pub enum Subject {
    CompletedRun(JobId),
    Campaign(CampaignName),
}

type Draw = dyn Fn(Mesh, Subject) -> LocalBoxFuture<'static, Result<Markup>> + Send + Sync;

pub struct Panel(Arc<Draw>);

impl Panel {
    /// `draw` is asked about every subject, and gives empty markup for those that are not its own.
    pub fn new<F>(draw: impl Fn(Mesh, Subject) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Markup>> + 'static,
    {
        Self(Arc::new(move |mesh, subject| draw(mesh, subject).boxed_local()))
    }
}

impl View {
    /// A panel that fails or is slow says so, and the rest of the page stands.
    pub(super) async fn panels(&self, subject: Subject) -> Markup {
        html! {
            @for Panel(draw) in &self.dashboard.panels {
                @match tokio::time::timeout(PATIENCE, draw(Mesh::clone(&self.mesh), subject.clone())).await {
                    Ok(Ok(cards)) => (cards),
                    Ok(Err(problem)) => (notice(Tone::Warn, problem.detail)),
                    Err(_) => (notice(Tone::Plain, "More is being worked out…")),
                }
            }
        }
    }
}
