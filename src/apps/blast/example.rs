//! Made-up DNA to search, the same on every machine: genomes of noise, in which mutated copies of the queries lie.

use std::fmt::Write;

use sha2::{Digest, Sha256};

const QUERIES: usize = 12;
const SUBJECTS: usize = 400;
const BASES: &[u8; 4] = b"ACGT";

pub struct Example {
    pub queries: String,
    pub database: String,
}

pub fn generate() -> Example {
    let mut dice = Dice::default();
    let genes: Vec<_> = (0..QUERIES).map(|gene| dice.sequence(80 + 50 * gene)).collect();
    let mut example = Example { queries: String::new(), database: String::new() };
    for (number, gene) in genes.iter().enumerate() {
        write_record(&mut example.queries, &format!("gene_{number:02}"), gene);
    }
    for number in 0..SUBJECTS {
        let mut genome = dice.sequence(300);
        for _ in 0..dice.below(5) {
            let gene = &genes[dice.below(QUERIES)];
            let (fragment, percent) = (&gene[dice.below(gene.len() / 2)..], dice.below(16));
            genome.extend(fragment.iter().map(|&base| if dice.below(100) < percent { dice.base() } else { base }));
            genome.extend(dice.sequence(200));
        }
        write_record(&mut example.database, &format!("genome_{number:03}"), &genome);
    }
    example
}

fn write_record(fasta: &mut String, name: &str, sequence: &[u8]) {
    let lines: Vec<_> = sequence.chunks(80).map(String::from_utf8_lossy).collect();
    let _ = writeln!(fasta, ">{name}\n{}", lines.join("\n"));
}

/// Hashes a counter. Shards may run different builds, and `rand` does not promise the same numbers across versions.
#[derive(Default)]
struct Dice {
    counter: u64,
    unused: Vec<u8>,
}

impl Dice {
    fn byte(&mut self) -> usize {
        if self.unused.is_empty() {
            self.counter += 1;
            self.unused = Sha256::digest(self.counter.to_be_bytes()).to_vec();
        }
        self.unused.pop().unwrap_or_default().into()
    }

    fn below(&mut self, limit: usize) -> usize {
        (self.byte() << 8 | self.byte()) % limit
    }

    fn base(&mut self) -> u8 {
        BASES[self.byte() % BASES.len()]
    }

    fn sequence(&mut self, length: usize) -> Vec<u8> {
        (0..length).map(|_| self.base()).collect()
    }
}
