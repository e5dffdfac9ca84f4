//! Where in a queue's order ready jobs may lie.
//!
//! The front of the index is full of jobs that are running or gone, and an old snapshot anywhere in the database keeps
//! them there. Resuming behind them keeps a refill's cost the same however many there are.

use std::collections::BTreeMap;

use crate::model::JobId;
use crate::store::Stretch;

/// Past this many priorities, starting over is cheaper than visiting each.
const MOST_MARKS: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    /// For each priority that is not under `below`: the first id worth a look. One without a mark has no ready job.
    marks: BTreeMap<i32, JobId>,
    /// Nothing is known of the priorities under this.
    below: i64,
}

impl Cursor {
    pub const START: Self = Self { marks: BTreeMap::new(), below: i32::MAX as i64 + 1 };
    pub const END: Self = Self { marks: BTreeMap::new(), below: i32::MIN as i64 };

    /// In the order that their jobs are to run.
    pub fn stretches(&self) -> Vec<Stretch> {
        let marked = self.marks.iter().rev().map(|(&priority, &from)| (priority..=priority, from));
        let unknown = i32::try_from(self.below - 1).ok().map(|highest| (i32::MIN..=highest, JobId(0)));
        marked.chain(unknown).map(|(priorities, from)| Stretch { priorities, from }).collect()
    }

    /// A job has become ready here.
    pub fn include(&mut self, priority: i32, id: JobId) {
        if i64::from(priority) >= self.below {
            self.marks.entry(priority).and_modify(|from| *from = id.min(*from)).or_insert(id);
        }
        if self.marks.len() > MOST_MARKS {
            *self = Self::START;
        }
    }

    /// Everything up to and including this job has been taken.
    pub fn advance_past(&mut self, priority: i32, id: JobId) {
        self.marks.retain(|marked, _| *marked < priority);
        self.marks.insert(priority, JobId(id.0 + 1));
        self.below = self.below.min(priority.into());
    }

    /// Widens the cursor to cover what `other` covers as well.
    pub fn merge(&mut self, other: Self) {
        self.below = self.below.max(other.below);
        self.marks.retain(|priority, _| i64::from(*priority) >= self.below);
        other.marks.into_iter().for_each(|(priority, id)| self.include(priority, id));
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn search(cursor: &Cursor, ready: &BTreeSet<(Reverse<i32>, i64)>) -> Vec<(Reverse<i32>, i64)> {
        let within = |Stretch { priorities, from }| {
            ready.iter().filter(move |(priority, id)| priorities.contains(&priority.0) && *id >= from.0)
        };
        cursor.stretches().into_iter().flat_map(within).copied().collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_search_from_the_cursor_finds_every_ready_job_in_order(
            refills in prop::collection::vec((1..5usize, prop::collection::vec((-2..3i32, 0..30i64), 0..6)), 1..30),
        ) {
            let (mut cursor, mut ready) = (Cursor::START, BTreeSet::new());
            for (wanted, arrivals_meanwhile) in refills {
                let taken: Vec<_> = search(&cursor, &ready).into_iter().take(wanted).collect();
                ready.retain(|job| !taken.contains(job));
                match taken.get(wanted - 1) {
                    Some((priority, id)) => cursor.advance_past(priority.0, JobId(*id)),
                    None => cursor = Cursor::END,
                }
                let mut meanwhile = Cursor::END;
                for (priority, id) in arrivals_meanwhile {
                    ready.insert((Reverse(priority), id));
                    meanwhile.include(priority, JobId(id));
                }
                cursor.merge(meanwhile);
                prop_assert_eq!(search(&cursor, &ready), Vec::from_iter(ready.iter().copied()));
            }
        }
    }
}
