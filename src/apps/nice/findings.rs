//! A field's result, and the checks on it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Mode, Task};
use crate::model::{Json, limits};

/// As a client sends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// The near misses for detailed, and the nice numbers alone for niceonly.
    pub nice_numbers: Vec<Listed>,
    pub unique_distribution: Option<Vec<Bin>>,
}

/// The form in which honest findings agree, and are kept, at a third of the size. Members are in alphabetical order
/// throughout, which makes the JSON text canonical.
#[derive(Serialize, Deserialize)]
pub struct Checked {
    /// In ascending order.
    pub nice_numbers: Vec<Listed>,
    /// How many numbers have 1 distinct digit, 2, and so on up to the base.
    pub unique_counts: Option<Vec<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Listed {
    pub num_uniques: u32,
    pub number: u128,
}

/// How many numbers have this many distinct digits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Bin {
    pub count: u64,
    pub num_uniques: u32,
}

impl Findings {
    /// Returns them as [`Checked`], or the reason to refuse them.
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
        let unique_counts = match (mode, self.unique_distribution) {
            (Mode::Niceonly, _) => None,
            (Mode::Detailed, Some(bins)) => Some(checked_counts(&bins, &self.nice_numbers, task)?),
            (Mode::Detailed, None) => return Err("a detailed field needs its unique_distribution".to_owned()),
        };
        Ok(Json::of(&Checked { nice_numbers: self.nice_numbers, unique_counts }))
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

fn checked_counts(bins: &[Bin], numbers: &[Listed], task: &Task) -> Result<Vec<u64>, String> {
    let base = task.base;
    let mut counts = vec![0; base.get() as usize];
    for &Bin { count, num_uniques } in bins.iter().filter(|bin| bin.count > 0) {
        match num_uniques.checked_sub(1).and_then(|place| counts.get_mut(place as usize)) {
            Some(counted @ 0) => *counted = count,
            Some(_) => return Err(format!("the distribution counts num_uniques {num_uniques} twice")),
            None => return Err(format!("no number has {num_uniques} unique digits in base {}", base.get())),
        }
    }
    if counts.iter().copied().map(u128::from).sum::<u128>() != task.size() {
        return Err(format!("the distribution's counts do not add up to the range_size of {}", task.size()));
    }
    for (uniques, &counted) in (1..).zip(&counts).skip(base.cutoff() as usize) {
        let listed = numbers.iter().filter(|listed| listed.num_uniques == uniques).count();
        if counted != listed as u64 {
            return Err(format!(
                "the distribution counts {counted} with {uniques} unique digits, and {listed} are listed"
            ));
        }
    }
    Ok(counts)
}
