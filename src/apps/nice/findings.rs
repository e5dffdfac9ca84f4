//! A field's result, and the checks on it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Mode, Task};
use crate::model::{Json, limits};

/// Members are in alphabetical order throughout, which makes the JSON text canonical.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// The near misses for detailed, and the nice numbers alone for niceonly.
    pub nice_numbers: Vec<Listed>,
    pub unique_distribution: Option<Vec<Bin>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Listed {
    pub num_uniques: u32,
    pub number: u128,
}

/// How many numbers have this many distinct digits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Bin {
    pub count: u128,
    pub num_uniques: u32,
}

impl Findings {
    /// Returns the form in which honest results agree: sorted, and without zero counts.
    pub fn checked(mut self, mode: Mode, task: &Task) -> Result<Json, String> {
        if self.nice_numbers.len() > limits::BATCH {
            return Err(format!("it lists more than {} numbers", limits::BATCH));
        }
        self.nice_numbers.sort_unstable_by_key(|listed| listed.number);
        if let Some([twice, _]) = self.nice_numbers.array_windows().find(|[one, next]| one.number == next.number) {
            return Err(format!("{} is listed twice", twice.number));
        }
        let least = mode.least_listed(task.base);
        self.nice_numbers.iter().try_for_each(|listed| listed.check(task, least))?;
        self.unique_distribution = match (mode, self.unique_distribution) {
            (Mode::Niceonly, _) => None,
            (Mode::Detailed, Some(bins)) => Some(checked_bins(bins, &self.nice_numbers, task)?),
            (Mode::Detailed, None) => return Err("a detailed field needs its unique_distribution".to_owned()),
        };
        Ok(Json::of(&self))
    }
}

impl Listed {
    fn check(self, Task { base, range }: &Task, least: u32) -> Result<(), String> {
        let Self { number, num_uniques } = self;
        if !range.contains(&number) {
            return Err(format!("{number} is outside the field"));
        }
        match base.num_uniques(number) {
            computed if computed != num_uniques => {
                Err(format!("{number} has {computed} unique digits, not {num_uniques}"))
            }
            _ if num_uniques < least => {
                Err(format!("{number} has {num_uniques} unique digits, and to be listed needs {least}"))
            }
            _ => Ok(()),
        }
    }
}

fn checked_bins(mut bins: Vec<Bin>, numbers: &[Listed], task: &Task) -> Result<Vec<Bin>, String> {
    let base = task.base;
    bins.retain(|bin| bin.count > 0);
    bins.sort_unstable_by_key(|bin| bin.num_uniques);
    if let Some(bin) = bins.iter().find(|bin| !(1..=base.get()).contains(&bin.num_uniques)) {
        return Err(format!("no number has {} unique digits in base {}", bin.num_uniques, base.get()));
    }
    if let Some([twice, _]) = bins.array_windows().find(|[one, next]| one.num_uniques == next.num_uniques) {
        return Err(format!("the distribution counts num_uniques {} twice", twice.num_uniques));
    }
    if bins.iter().try_fold(0, |sum, bin| bin.count.checked_add(sum)) != Some(task.size()) {
        return Err(format!("the distribution's counts do not add up to the range_size of {}", task.size()));
    }
    for uniques in base.cutoff() + 1..=base.get() {
        let counted = count_of(&bins, uniques);
        let listed = numbers.iter().filter(|listed| listed.num_uniques == uniques).count();
        if counted != listed as u128 {
            return Err(format!(
                "the distribution counts {counted} with {uniques} unique digits, and {listed} are listed"
            ));
        }
    }
    Ok(bins)
}

pub fn count_of(bins: &[Bin], num_uniques: u32) -> u128 {
    bins.iter().find(|bin| bin.num_uniques == num_uniques).map_or(0, |bin| bin.count)
}
