use maud::{Markup, html};

use crate::api::{Campaign, CampaignState, Pass};
use crate::http::Result;
use crate::http::dashboard::parts::format::{counted, duration_or_dash, number, rate};
use crate::http::dashboard::parts::widgets::{
    Tone, badge, card, count_cell, empty, gauge, heading, queue_link, snippet, table,
};
use crate::http::dashboard::{Page, View};

pub async fn page(view: View) -> Result<Page> {
    let campaigns = view.mesh.store().campaigns().await?;
    let columns = ["Campaign", "Pass", "Progress", ">Settled", ">Fields", ">Disputed", ">Rate", ">Time left"];
    let rows = html! {
        @for campaign in &campaigns { @for (place, pass) in campaign.passes.iter().enumerate() {
            tr id={ "pass-" (campaign.name) "-" (place) } {
                td.wide { @if place == 0 { a.name href={ "/campaigns/" (campaign.name) } { (campaign.name) } " " (state_badge(campaign)) } }
                (pass_cells(pass))
            }
        } }
    };
    let body = html! {
        (heading("Campaigns", "Each hands out a range in fields, and settles them by agreement.", html! {}))
        @if campaigns.is_empty() {
            (empty("No campaigns yet", html! {
                p { "Make one with " code { "workmesh campaigns" } ", or in the config file:" }
                (snippet("[campaigns.backfill]\nstart = 0\nend = 1_000_000\nfield_size = 1_000\npasses = [{ queue = \"backfill\" }]"))
            }))
        } @else {
            (card("All campaigns", counted(campaigns.len(), "campaign"), table(&columns, rows)))
        }
    };
    Ok(Page::new("Campaigns", body))
}

fn pass_cells(pass: &Pass) -> Markup {
    html! {
        td { (queue_link(&pass.queue)) }
        td { (gauge(pass.share_settled(), Tone::Good)) }
        (count_cell(pass.settled))
        (count_cell(&pass.fields))
        td.num.zero[pass.disputed == 0].bad[pass.disputed > 0] { (number(pass.disputed)) }
        td.num { (rate(pass.rate)) }
        td.num { (duration_or_dash(pass.seconds_left)) }
    }
}

pub fn state_badge(campaign: &Campaign) -> Markup {
    let tone = match campaign.state {
        CampaignState::Running => Tone::Busy,
        CampaignState::Paused => Tone::Later,
        CampaignState::Completed => Tone::Good,
        CampaignState::Disputed => Tone::Bad,
    };
    badge(tone, campaign.state)
}
