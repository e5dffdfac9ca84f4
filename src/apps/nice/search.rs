//! The search of one field. It steps the square and the cube by their differences, in the base's own digits, so each
//! number costs a few additions and no division.

use num_bigint::BigUint;

use super::base::count_distinct;
use super::findings::Bin;
use super::{Findings, Listed, Mode, Task};

/// Returns None if it was stopped.
pub fn search(Task { base, range }: &Task, mode: Mode, is_stopped: impl Fn() -> bool) -> Option<Findings> {
    let n = BigUint::from(range.start);
    let [mut square, mut cube] = base.powers(range.start);
    let mut square_step = base.digits(&(&n * 2u8 + 1u8));
    let mut cube_step = base.digits(&((&n + 1u8) * &n * 3u8 + 1u8));
    let mut cube_step_step = base.digits(&((&n + 1u8) * 6u8));
    let [two, six] = [2u8, 6].map(|number| base.digits(&number.into()));

    let least = mode.least_listed(*base);
    let mut bins = Vec::from_iter((1..=base.get()).map(|num_uniques| Bin { count: 0, num_uniques }));
    let mut nice_numbers = Vec::new();
    let base = base.get() as u8;
    for number in range.clone() {
        if number % 0x10000 == 0 && is_stopped() {
            return None;
        }
        let num_uniques = count_distinct(&square, &cube);
        bins[num_uniques as usize - 1].count += 1;
        if num_uniques >= least {
            nice_numbers.push(Listed { num_uniques, number });
        }
        add(&mut square, &square_step, base);
        add(&mut square_step, &two, base);
        add(&mut cube, &cube_step, base);
        add(&mut cube_step, &cube_step_step, base);
        add(&mut cube_step_step, &six, base);
    }
    Some(Findings { nice_numbers, unique_distribution: (mode == Mode::Detailed).then_some(bins) })
}

fn add(sum: &mut Vec<u8>, addend: &[u8], base: u8) {
    if sum.len() < addend.len() {
        sum.resize(addend.len(), 0);
    }
    let (low, high) = sum.split_at_mut(addend.len());
    let mut carry = 0;
    let mut add_to = |digit: &mut u8, more: u8| {
        let total = *digit + more + carry;
        carry = u8::from(total >= base);
        *digit = total - carry * base;
        carry > 0
    };
    let carries = low.iter_mut().zip(addend).fold(false, |_, (digit, more)| add_to(digit, *more));
    if carries && high.iter_mut().all(|digit| add_to(digit, 0)) {
        sum.push(1);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::apps::nice::Base;

    #[test]
    fn base_10_holds_69_and_nothing_else() {
        let task = Task { base: Base::try_from(10).unwrap(), range: 47..100 };
        for mode in Mode::ALL {
            assert_eq!(search(&task, mode, || false).unwrap().nice_numbers, [Listed { num_uniques: 10, number: 69 }]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn stepping_agrees_with_multiplying_and_passes_the_checks(base in 2..=128u32, start: u128, shift in 1..128) {
            let start = start >> shift;
            let task = Task { base: Base::try_from(base).unwrap(), range: start..start + 50 };
            let findings = search(&task, Mode::Detailed, || false).unwrap();
            let uniques = Vec::from_iter(task.range.clone().map(|number| task.base.num_uniques(number)));
            for bin in findings.unique_distribution.iter().flatten() {
                let expected = uniques.iter().filter(|uniques| **uniques == bin.num_uniques);
                prop_assert_eq!(bin.count, expected.count() as u64);
            }
            let stored = findings.checked(Mode::Detailed, &task).unwrap();
            prop_assert_eq!(stored.canonical(), stored.text());
        }
    }
}
