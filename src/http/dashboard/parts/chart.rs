//! Charts. The SVG stretches to its box, and the labels are HTML around it, so they stay legible on a phone.

use maud::{Markup, html};

use super::format::{duration, number};
use super::widgets::{Tone, bar};

const HEIGHT: f64 = 100.0;

pub struct Series {
    pub name: &'static str,
    pub tone: Tone,
    /// Oldest first. `None` is a gap.
    pub values: Vec<Option<f64>>,
}

/// Lines over time, with a point every `step` seconds. `show` writes a value.
pub fn lines(series: &[Series], step: f64, show: fn(f64) -> String) -> Markup {
    let top = ceiling(series.iter().flat_map(|series| series.values.iter().flatten().copied()).fold(0.0, f64::max));
    let last = series[0].values.len() - 1;
    let ago = |point: usize| match last - point {
        0 => "now".to_owned(),
        steps => format!("{} ago", duration(steps as f64 * step)),
    };
    let tip = |point: usize| {
        let values = series.iter().filter_map(|one| Some(format!("\n{}: {}", one.name, show(one.values[point]?))));
        ago(point) + &String::from_iter(values)
    };
    let latest =
        |series: &Series| series.values.iter().rev().flatten().next().map_or("–".to_owned(), |&last| show(last));
    html! {
        figure.chart {
            div.scale aria-hidden="true" { @for share in [1.0, 0.5, 0.0] { span { (show(top * share)) } } }
            svg viewBox={ "0 0 " (last) " " (HEIGHT) } preserveAspectRatio="none" aria-hidden="true" {
                path.grid d={ "M0 0H" (last) "M0 " (HEIGHT / 2.0) "H" (last) "M0 " (HEIGHT) "H" (last) } {}
                @for series in series.iter().rev() { (line(&series.values, top, series.tone)) }
                @for point in 0..=last {
                    rect.point x=(point as f64 - 0.5) width="1" height=(HEIGHT) data-tip=(tip(point)) {}
                }
            }
            div.axis aria-hidden="true" { @for point in [0, last / 2, last] { span { (ago(point)) } } }
            figcaption { @for series in series { span.legend.(series.tone) { (series.name) " " b { (latest(series)) } } } }
        }
    }
}

/// A line without axes, for a table's cell.
pub fn sparkline(values: &[Option<f64>], tone: Tone) -> Markup {
    let top = ceiling(values.iter().flatten().copied().fold(0.0, f64::max));
    html! {
        svg.sparkline viewBox={ "0 0 " (values.len() - 1) " " (HEIGHT) } preserveAspectRatio="none" aria-hidden="true" {
            (line(values, top, tone))
        }
    }
}

/// A bar for each label, with its exact count.
pub fn bars(rows: &[(String, u64)], tone: Tone) -> Markup {
    let most = rows.iter().map(|(_, count)| *count).max().unwrap_or(0).max(1);
    html! {
        div.bars { @for (label, count) in rows {
            span.label title=(label) { (label) }
            (bar(*count as f64 / most as f64, tone))
            span.num { (number(count)) }
        } }
    }
}

fn line(values: &[Option<f64>], top: f64, tone: Tone) -> Markup {
    let points = Vec::from_iter(values.iter().enumerate().filter_map(|(x, value)| Some((x, (*value)?))));
    let (mut stroke, mut area) = (String::new(), String::new());
    for run in points.chunk_by(|a, b| a.0 + 1 == b.0) {
        let path = String::from_iter(run.iter().map(|(x, value)| format!("L{x} {:.1}", HEIGHT * (1.0 - value / top))));
        // The repeated first point makes a lone value show as a dot.
        stroke += &format!("M{}h0", &path[1..]);
        area += &format!("M{} {HEIGHT}{path}V{HEIGHT}z", run[0].0);
    }
    html! { g.(tone) { path.area d=(area) {} path.line d=(stroke) {} } }
}

/// A round number that is no less than `value`, and whose half is round too.
fn ceiling(value: f64) -> f64 {
    if value <= 0.0 {
        return 2.0;
    }
    let power = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0].into_iter().find(|step| step * power >= value).unwrap_or(10.0) * power
}
