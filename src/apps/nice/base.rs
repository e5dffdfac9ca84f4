use std::ops::Range;

use num_bigint::BigUint;
use serde::{Deserialize, Serialize};

use crate::model::{CampaignName, Field};

/// From 2 to 128, so that a set of its digits fits in a `u128`. Ranges pass 128 bits before that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32")]
pub struct Base(u32);

/// A field, as numbers.
#[derive(Clone, Debug)]
pub struct Task {
    pub base: Base,
    pub range: Range<u128>,
}

impl TryFrom<u32> for Base {
    type Error = String;

    fn try_from(base: u32) -> Result<Self, String> {
        match base {
            0 | 1 => Err(format!("base {base} has no range: a base is at least 2")),
            2..=128 => Ok(Self(base)),
            _ => Err(too_large(base)),
        }
    }
}

fn too_large(base: u32) -> String {
    format!("the range of base {base} goes past 128 bits")
}

impl Base {
    pub fn get(&self) -> u32 {
        self.0
    }

    pub fn campaign(self) -> CampaignName {
        format!("nice-{}", self.0).parse().expect("a valid name")
    }

    /// A number with more distinct digits than this is a near miss.
    pub fn cutoff(self) -> u32 {
        self.0 * 9 / 10
    }

    /// The numbers whose square and cube have as many digits between them as the base has.
    pub fn range(self) -> Result<Range<u128>, String> {
        let digits = self.0 as usize;
        let end = self.first_with(digits + 1).ok_or_else(|| too_large(self.0))?;
        match self.first_with(digits) {
            Some(start) if start < end => Ok(start..end),
            _ => Err(format!("base {digits} has no range: no square and cube have {digits} digits between them")),
        }
    }

    pub fn num_uniques(self, number: u128) -> u32 {
        let [square, cube] = self.powers(number);
        count_distinct(&square, &cube)
    }

    /// Lowest first.
    pub(super) fn digits(self, number: &BigUint) -> Vec<u8> {
        number.to_radix_le(self.0)
    }

    /// The digits of the square and the cube.
    pub(super) fn powers(self, number: u128) -> [Vec<u8>; 2] {
        [2, 3].map(|power| self.digits(&BigUint::from(number).pow(power)))
    }

    /// The first number whose square and cube have at least this many digits, by bisection.
    fn first_with(self, digits: usize) -> Option<u128> {
        let has_enough = |number| self.powers(number).iter().map(Vec::len).sum::<usize>() >= digits;
        let (mut low, mut high) = (1, u128::MAX);
        while low < high {
            let middle = low.midpoint(high);
            if has_enough(middle) { high = middle } else { low = middle + 1 }
        }
        has_enough(low).then_some(low)
    }
}

pub(super) fn count_distinct(square: &[u8], cube: &[u8]) -> u32 {
    square.iter().chain(cube).fold(0u128, |seen, digit| seen | 1 << digit).count_ones()
}

impl Task {
    pub fn of(Field { campaign, start, end }: &Field) -> Result<Self, String> {
        let read = || {
            let base = campaign.as_str().strip_prefix("nice-")?.parse::<u32>().ok()?.try_into().ok()?;
            Some(Self { base, range: start.to_u128()?..end.to_u128()? })
        };
        read().ok_or_else(|| format!("the campaign {campaign} is not one of the nice application's"))
    }

    pub fn size(&self) -> u128 {
        self.range.end.saturating_sub(self.range.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_the_published_ones() {
        assert_eq!(Base(10).range(), Ok(47..100));
        assert_eq!(Base(40).range(), Ok(1_916_284_264_916..6_553_600_000_000));
    }

    #[test]
    fn a_base_one_past_a_multiple_of_five_has_no_range_and_97_is_the_last_that_fits() {
        for base in 4..=128 {
            match Base(base).range() {
                Ok(_) => assert!(base % 5 != 1 && base <= 97, "{base}"),
                Err(fault) if base > 97 => assert!(fault.contains("128 bits"), "{fault}"),
                Err(fault) => assert!(base % 5 == 1 && fault.contains("no range"), "{fault}"),
            }
        }
    }

    /// Clients compute it in 32-bit floats.
    #[test]
    fn the_cutoff_is_the_clients() {
        (2..=128).for_each(|base| assert_eq!(Base(base).cutoff(), (base as f32 * 0.9) as u32));
    }
}
