//! The finds, on the dashboard's page of each base.

use maud::{Markup, html};

use super::routes::finds;
use super::wire::Find;
use crate::http::dashboard::parts::format::{number, when};
use crate::http::dashboard::parts::widgets::{Tone, badge, card, table};
use crate::http::dashboard::{Panel, Subject};
use crate::model::CampaignName;

const MOST_FINDS: usize = 20;

pub fn panel(campaigns: Vec<CampaignName>) -> Panel {
    Panel::new(move |mesh, subject| {
        let is_own = matches!(&subject, Subject::Campaign(name) if campaigns.contains(name));
        async move {
            Ok(if is_own {
                card("Finds", "in all bases", list(&finds(&mesh, MOST_FINDS).await?))
            } else {
                html! {}
            })
        }
    })
}

fn list(finds: &[Find]) -> Markup {
    let rows = html! {
        @for find in finds {
            tr {
                td { span.name { (number(find.number)) } " " @if find.is_nice { (badge(Tone::Good, "nice")) } }
                td.num { (find.base) }
                td.num { (find.num_uniques) }
                td.wide { (find.username) }
                td.num { (when(find.at)) }
            }
        }
    };
    html! {
        @if finds.is_empty() { p.note { "None so far. Search with: workmesh nice work" } }
        @else { (table(&["Number", ">Base", ">Distinct digits", "Found by", ">When"], rows)) }
    }
}
