//! Boxes and arrows, from left to right: the mesh, a pipeline, a workflow.

use maud::{Markup, Render, html};

use super::format::clipped;
use super::widgets::Tone;

const WIDTH: usize = 156;
const HEIGHT: usize = 64;
const GAP: usize = 34;
const ROW_GAP: usize = 13;
const MARGIN: usize = 10;

#[derive(Default)]
pub struct Node {
    pub title: String,
    /// Beside the title, at the right.
    pub figure: String,
    pub lines: [String; 2],
    pub link: Option<String>,
    pub tone: Tone,
    /// A label on its edge, which also makes it stand out.
    pub flag: Option<&'static str>,
    /// How full or busy it is, from 0 to 1.
    pub load: Option<f64>,
    /// It stands in the last column.
    pub is_end: bool,
}

struct Edge {
    from: usize,
    to: usize,
    is_flowing: bool,
}

/// It must have no cycle.
#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    edges: Vec<Edge>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Place {
    column: usize,
    row: usize,
}

impl Graph {
    pub fn add(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn join(&mut self, from: usize, to: usize, is_flowing: bool) {
        self.edges.push(Edge { from, to, is_flowing });
    }

    /// Adds a node with an arrow into it.
    pub fn add_after(&mut self, from: usize, node: Node, is_flowing: bool) -> usize {
        let to = self.add(node);
        self.join(from, to, is_flowing);
        to
    }

    /// A node's column is its longest path from a start. Its first successor goes on in its row, and each other one
    /// begins a new row, so that a row is a chain and no two nodes meet.
    fn places(&self) -> Vec<Place> {
        let mut places = vec![Place::default(); self.nodes.len()];
        for _ in 0..self.nodes.len() {
            for Edge { from, to, .. } in &self.edges {
                places[*to].column = places[*to].column.max(places[*from].column + 1);
            }
        }
        let last_column = places.iter().map(|place| place.column).max().unwrap_or(0);

        let starts = (0..self.nodes.len()).filter(|node| places[*node].column == 0);
        let mut to_place = Vec::from_iter(starts.rev());
        let (mut is_placed, mut row) = (vec![false; self.nodes.len()], 0);
        while let Some(node) = to_place.pop() {
            if std::mem::replace(&mut is_placed[node], true) {
                continue;
            }
            places[node] =
                Place { column: if self.nodes[node].is_end { last_column } else { places[node].column }, row };
            let before = to_place.len();
            to_place.extend(self.edges.iter().rev().filter(|e| e.from == node && !is_placed[e.to]).map(|e| e.to));
            row += usize::from(to_place.len() == before);
        }
        self.close_up(&mut places);
        places
    }

    /// Lifts the starts of a fan-in, which have rows to themselves, up to the first free places.
    fn close_up(&self, places: &mut [Place]) {
        for node in 0..places.len() {
            let Place { column, row } = places[node];
            let mut targets = self.edges.iter().filter(|edge| edge.from == node).map(|edge| places[edge.to]).peekable();
            let Some(top) = targets.peek().map(|target| target.row) else { continue };
            if column == 0 && targets.all(|target| target.column == 1 && target.row < row) {
                let is_free = |row: &usize| !places.contains(&Place { column, row: *row });
                places[node].row = (top..row).find(is_free).unwrap_or(row);
            }
        }
    }
}

impl Render for Graph {
    fn render(&self) -> Markup {
        let places = self.places();
        let (width, height) = places
            .iter()
            .map(|place| place.corner())
            .fold((0, 0), |(right, bottom), (x, y)| (right.max(x + WIDTH + MARGIN), bottom.max(y + HEIGHT + MARGIN)));
        html! {
            div.scroll.drawing tabindex="0" {
                svg.graph.fits[(700..1400).contains(&width)] width=(width) height=(height)
                    viewBox={ "0 0 " (width) " " (height) }
                {
                    @for edge in &self.edges {
                        @let (x, y) = places[edge.to].corner();
                        g.edge.flowing[edge.is_flowing] {
                            path d=(arrow(places[edge.from], places[edge.to])) {}
                            path.head d={ "M" (x - 1) " " (y + HEIGHT / 2) "l-7 -4v8z" } {}
                        }
                    }
                    @for (node, place) in self.nodes.iter().zip(&places) {
                        @if let Some(link) = &node.link { a href=(link) { (draw(node, *place)) } }
                        @else { (draw(node, *place)) }
                    }
                }
            }
        }
    }
}

impl Place {
    fn corner(self) -> (usize, usize) {
        (MARGIN + self.column * (WIDTH + GAP), MARGIN + self.row * (HEIGHT + ROW_GAP))
    }
}

/// It runs straight along the lower of the two rows, which is the one that is free there.
fn arrow(from: Place, to: Place) -> String {
    let ((from_x, from_y), (to_x, to_y)) = (from.corner(), to.corner());
    let (from_x, from_y, to_y) = (from_x + WIDTH, from_y + HEIGHT / 2, to_y + HEIGHT / 2);
    let bend = if to.row > from.row { from_x } else { to_x - GAP };
    let middle = bend + GAP / 2;
    format!("M{from_x} {from_y}H{bend}C{middle} {from_y} {middle} {to_y} {} {to_y}H{to_x}", bend + GAP)
}

fn draw(node: &Node, place: Place) -> Markup {
    let (x, y) = place.corner();
    let room_for_title = 18_usize.saturating_sub(node.figure.chars().count());
    html! {
        g.node.(node.tone).flagged[node.flag.is_some()] transform={ "translate(" (x) " " (y) ")" } {
            title { (node.title) "\n" (node.lines.join("\n")) }
            rect.box width=(WIDTH) height=(HEIGHT) rx="8" {}
            text.title x="10" y="21" { (clipped(&node.title, room_for_title)) }
            text.figure x=(WIDTH - 10) y="21" { (node.figure) }
            @for (line, y) in node.lines.iter().zip([38, 53]) { text x="10" y=(y) { (clipped(line, 24)) } }
            @if let Some(load) = node.load {
                rect.load x="7" y=(HEIGHT - 4) width=(format!("{:.0}", load.clamp(0.0, 1.0) * (WIDTH - 14) as f64))
                    height="3" rx="1.5" {}
            }
            @if let Some(flag) = node.flag {
                rect.flag x=(WIDTH / 2 - 42) y="-8" width="84" height="14" rx="7" {}
                text.flag x=(WIDTH / 2) y="2.5" { (flag) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn no_nodes_meet_and_arrows_point_right(pairs in prop::collection::vec((0..12usize, 0..12usize), 0..30)) {
            let mut graph = Graph { nodes: Vec::from_iter((0..12).map(|_| Node::default())), edges: Vec::new() };
            for (a, b) in pairs.into_iter().filter(|(a, b)| a != b) {
                graph.join(a.max(b), a.min(b), false);
            }
            let places = graph.places();
            prop_assert_eq!(HashSet::<&Place>::from_iter(&places).len(), 12);
            prop_assert!(graph.edges.iter().all(|edge| places[edge.from].column < places[edge.to].column));
        }
    }
}
