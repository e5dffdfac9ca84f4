use maud::html;

use crate::http::Result;
use crate::http::dashboard::attention::describe_transaction;
use crate::http::dashboard::parts::format::{amount, counted, number, rate, when};
use crate::http::dashboard::parts::widgets::{Tone, badge, card, facts, heading, table};
use crate::http::dashboard::{Page, View};

pub async fn page(view: View) -> Result<Page> {
    let (nodes, oldest) = (view.mesh.store().nodes().await?, view.mesh.store().oldest_transaction().await?);
    let rows = html! {
        @for node in &nodes {
            tr id={ "node-" (node.id) } {
                td.wide { span.name { (node.name) } " " @if node.id == view.mesh.node().id().0 { (badge(Tone::Accent, "this node")) } }
                td { @if node.alive { (badge(Tone::Good, "alive")) } @else { (badge(Tone::Bad, "silent")) } }
                td { (node.version) }
                td { @if node.listening { "notifications" } @else { (badge(Tone::Warn, "polling")) } }
                td.num { (when(node.started_at)) }
                td.num { (when(node.seen_at)) }
            }
        }
    };

    let pool = view.mesh.store().pool_state();
    let meter = view.meter();
    let waiting = meter.share("pool wait".into(), pool.waited.as_nanos() as u64);
    let statements = meter.rate("pool checkouts".into(), pool.checkouts);
    let oldest = oldest.as_ref().filter(|open| open.seconds.is_none_or(|seconds| seconds >= 1.0));
    let database = facts([
        ("Connections", Some(html! { (pool.open) " open, " (pool.idle) " idle" })),
        ("Statements", Some(html! { (rate(statements)) })),
        ("Waiting for a connection", Some(html! { (amount(waiting)) " on average" })),
        ("Gave up waiting", Some(html! { (number(pool.refused)) " since the start" })),
        (
            "Oldest transaction",
            Some(html! { (oldest.map_or("none older than a second".to_owned(), describe_transaction)) }),
        ),
    ]);

    let columns = ["Node", "State", "Version", "Hears of work by", ">Started", ">Last heard"];
    let body = html! {
        (heading("Nodes", "Every server on this database. To add one, start it with the same --database-url.", html! {}))
        div.split {
            div.stack { (card("All nodes", counted(nodes.len(), "node"), table(&columns, rows))) }
            div.stack { (card("Database", "as this node sees it", database)) }
        }
    };
    Ok(Page::new("Nodes", body))
}
