//! Sums up a run's hits exactly, in bounded memory however many there are.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::io;

use serde::Serialize;
use utoipa::ToSchema;

use super::hits::Hit;
use super::sorter::Sorter;

const TOP_SUBJECTS: usize = 20;
const IDENTITY_BIN_WIDTH: usize = 5;
const EVALUE_EDGES: [f64; 9] = [0.0, 1e-180, 1e-100, 1e-50, 1e-20, 1e-10, 1e-5, 1e-2, 1.0];
/// For each tally's map, and again for its sorter.
const TALLY_MEMORY: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Analytics {
    /// The files that were read, relative to the run's directory.
    pub sources: Vec<String>,
    /// Rows.
    pub hits: u64,
    pub distinct_queries: u64,
    pub distinct_subjects: u64,
    /// The 20 subjects with the most hits.
    pub top_subjects: Vec<SubjectHits>,
    /// Percent identity. The last bin includes 100.
    pub identity_histogram: Vec<Bin>,
    pub evalue_histogram: Vec<Bin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct SubjectHits {
    pub subject: String,
    pub hits: u64,
}

/// The hits from `from` up to, but not including, `to`.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Bin {
    pub from: f64,
    /// Null where the bin has no upper end.
    pub to: Option<f64>,
    pub hits: u64,
}

/// Analytics in the making.
pub struct Summary {
    queries: Tally,
    subjects: Tally,
    identities: Vec<Bin>,
    evalues: Vec<Bin>,
}

impl Default for Summary {
    fn default() -> Self {
        let identity_edges: Vec<_> = (0..100).step_by(IDENTITY_BIN_WIDTH).map(f64::from).collect();
        Self {
            queries: Tally::new(TALLY_MEMORY),
            subjects: Tally::new(TALLY_MEMORY),
            identities: bins(&identity_edges, Some(100.0)),
            evalues: bins(&EVALUE_EDGES, None),
        }
    }
}

impl Summary {
    pub fn add(&mut self, hit: &Hit) -> io::Result<()> {
        for (bins, value) in [(&mut self.identities, hit.identity), (&mut self.evalues, hit.evalue)] {
            let after = bins.partition_point(|bin| bin.from <= value);
            bins[after - 1].hits += 1;
        }
        self.queries.add(hit.query)?;
        self.subjects.add(hit.subject)
    }

    pub fn finish(self, sources: Vec<String>) -> io::Result<Analytics> {
        let (distinct_queries, _) = self.queries.finish(0)?;
        let (distinct_subjects, top_subjects) = self.subjects.finish(TOP_SUBJECTS)?;
        Ok(Analytics {
            sources,
            hits: self.identities.iter().map(|bin| bin.hits).sum(),
            distinct_queries,
            distinct_subjects,
            top_subjects: top_subjects.into_iter().map(|(subject, hits)| SubjectHits { subject, hits }).collect(),
            identity_histogram: self.identities,
            evalue_histogram: self.evalues,
        })
    }
}

fn bins(edges: &[f64], end: Option<f64>) -> Vec<Bin> {
    let ends = edges[1..].iter().copied().map(Some).chain([end]);
    edges.iter().zip(ends).map(|(&from, to)| Bin { from, to, hits: 0 }).collect()
}

/// Counts names in a map, and empties the map into a sorter whenever it grows too large.
struct Tally {
    counts: HashMap<String, u64>,
    used: usize,
    memory: usize,
    overflow: Sorter,
}

impl Tally {
    const ENTRY_BYTES: usize = 64;

    fn new(memory: usize) -> Self {
        Self { counts: HashMap::new(), used: 0, memory, overflow: Sorter::new(std::env::temp_dir(), memory) }
    }

    fn add(&mut self, name: &str) -> io::Result<()> {
        if let Some(count) = self.counts.get_mut(name) {
            *count += 1;
            return Ok(());
        }
        self.counts.insert(name.to_owned(), 1);
        self.used += name.len() + Self::ENTRY_BYTES;
        if self.used >= self.memory { self.flush() } else { Ok(()) }
    }

    /// No name holds a tab, so one name's records sort next to each other.
    fn flush(&mut self) -> io::Result<()> {
        self.used = 0;
        self.counts
            .drain()
            .try_for_each(|(name, count)| self.overflow.push(&[name.as_bytes(), b"\t", &count.to_be_bytes()]))
    }

    /// The number of distinct names, and the `top` most frequent.
    fn finish(mut self, top: usize) -> io::Result<(u64, Vec<(String, u64)>)> {
        self.flush()?;
        let (mut distinct, mut leaders) = (0, BTreeSet::new());
        let mut rank = |finished: Option<(Vec<u8>, u64)>| {
            let Some((name, count)) = finished else { return };
            distinct += 1;
            leaders.insert((Reverse(count), name));
            if leaders.len() > top {
                leaders.pop_last();
            }
        };
        let mut current: Option<(Vec<u8>, u64)> = None;
        self.overflow.finish(|record| {
            let Some(([name @ .., _tab], count)) = record.split_last_chunk() else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            match &mut current {
                Some((same, total)) if same == name => *total += u64::from_be_bytes(*count),
                _ => rank(current.replace((name.to_vec(), u64::from_be_bytes(*count)))),
            }
            Ok(())
        })?;
        rank(current);
        let leaders = leaders.into_iter().map(|(Reverse(count), name)| (String::from_utf8_lossy(&name).into(), count));
        Ok((distinct, leaders.collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::hits::read_hits;
    use super::super::hits::tests::row;
    use super::*;

    #[test]
    fn values_on_an_edge_fall_in_the_bin_that_starts_there() {
        let rows = [
            row("q1", "a", 100.0, "0.0", 900.0),
            row("q1", "b", 95.0, "1e-50", 200.0),
            row("q2", "b", 94.999, "9e-51", 200.0),
            row("q2", "b", 0.0, "12", 20.0),
        ];
        let mut summary = Summary::default();
        read_hits("hits.out", rows.concat().as_bytes(), |hit| Ok(summary.add(&hit)?)).unwrap();
        let analytics = summary.finish(Vec::new()).unwrap();

        let filled =
            |bins: &[Bin]| bins.iter().filter(|bin| bin.hits > 0).map(|bin| (bin.from, bin.hits)).collect::<Vec<_>>();
        assert_eq!((analytics.hits, analytics.distinct_queries, analytics.distinct_subjects), (4, 2, 2));
        assert_eq!(analytics.top_subjects[0], SubjectHits { subject: "b".into(), hits: 3 });
        assert_eq!(filled(&analytics.identity_histogram), [(0.0, 1), (90.0, 1), (95.0, 2)]);
        assert_eq!(filled(&analytics.evalue_histogram), [(0.0, 1), (1e-100, 1), (1e-50, 1), (1.0, 1)]);
    }

    #[test]
    fn a_tally_that_overflows_its_memory_stays_exact() {
        let mut tally = Tally::new(1000);
        for round in 0..30 {
            (round..100).for_each(|name| tally.add(&format!("s{name}")).unwrap());
        }
        assert_eq!(tally.finish(2).unwrap(), (100, vec![("s29".into(), 30), ("s30".into(), 30)]));
    }
}
