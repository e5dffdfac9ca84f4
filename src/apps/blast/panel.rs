//! A run's analytics, on its page in the dashboard.

use maud::{Markup, html};

use super::analytics::{Analytics, Bin};
use super::routes::Analyst;
use crate::http::dashboard::parts::chart::bars;
use crate::http::dashboard::parts::format::number;
use crate::http::dashboard::parts::widgets::{Tone, card, tile};
use crate::http::dashboard::{Panel, Subject};

pub fn panel(analyst: Analyst) -> Panel {
    Panel::new(move |mesh, subject| {
        let analyst = analyst.clone();
        async move {
            let Subject::CompletedRun(job) = subject else { return Ok(html! {}) };
            let analytics = analyst.sum_up(mesh.locate_run(job, None).await?, false).await?;
            Ok(analytics.as_ref().map(cards).unwrap_or_default())
        }
    })
}

fn cards(analytics: &Analytics) -> Markup {
    let subjects = Vec::from_iter(analytics.top_subjects.iter().take(10).map(|top| (top.subject.clone(), top.hits)));
    let identity = |bin: &Bin| format!("{}–{}%", bin.from, bin.to.unwrap_or(100.0));
    let evalue = |bin: &Bin| {
        bin.to.map_or_else(|| format!("≥ {}", bin.from), |to| format!("{:e} – {to:e}", bin.from).replace("e0", ""))
    };
    html! {
        div.tiles {
            (tile("hits", number(analytics.hits), Tone::Accent, None))
            (tile("queries", number(analytics.distinct_queries), Tone::Busy, None))
            (tile("subjects", number(analytics.distinct_subjects), Tone::Later, None))
        }
        @if analytics.hits > 0 {
            div.thirds {
                (card("Top subjects", "hits", bars(&subjects, Tone::Later)))
                (card("Identity", "hits", bars(&histogram(&analytics.identity_histogram, identity), Tone::Good)))
                (card("E-value", "hits", bars(&histogram(&analytics.evalue_histogram, evalue), Tone::Accent)))
            }
        }
    }
}

/// From the first bin that has a hit.
fn histogram(bins: &[Bin], label: impl Fn(&Bin) -> String) -> Vec<(String, u64)> {
    bins.iter().skip_while(|bin| bin.hits == 0).map(|bin| (label(bin), bin.hits)).collect()
}
