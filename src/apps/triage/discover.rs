//! Groups files that nothing recognised by the bytes they share, and proposes a rule for each group.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::classify::Rule;

/// How far into a file a signature is looked for.
const REACH: usize = 64;
/// A longer run of shared bytes tends to take in versions and lengths, and then misses the next file.
const LONGEST: usize = 8;

pub struct Sample {
    pub path: PathBuf,
    head: Vec<u8>,
}

impl Sample {
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut head = Vec::with_capacity(REACH);
        File::open(path)?.take(REACH as u64).read_to_end(&mut head)?;
        Ok(Self { path: path.to_owned(), head })
    }
}

pub struct Group {
    pub rule: Rule,
    pub files: Vec<PathBuf>,
}

/// The groups of at least `smallest` files, largest first, and the files that are in none.
pub fn group(mut samples: Vec<Sample>, smallest: usize) -> (Vec<Group>, Vec<PathBuf>) {
    let mut groups = Vec::new();
    // Three bytes are shared by chance among a few thousand files, so they need a third witness.
    let probes = [(0, 4, smallest), (0, 3, smallest.max(3))];
    for (offset, length, smallest) in probes.into_iter().chain((1..=REACH - 4).map(|offset| (offset, 4, smallest))) {
        let mut sharing: BTreeMap<Option<Vec<u8>>, Vec<Sample>> = BTreeMap::new();
        for sample in samples.drain(..) {
            let bytes = sample.head.get(offset..offset + length).filter(|bytes| is_distinctive(bytes, offset));
            sharing.entry(bytes.map(<[u8]>::to_vec)).or_default().push(sample);
        }
        for (bytes, members) in sharing {
            if bytes.is_some() && members.len() >= smallest {
                groups.push(propose(members, offset));
            } else {
                samples.extend(members);
            }
        }
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.files.len()));
    (groups, samples.into_iter().map(|sample| sample.path).collect())
}

/// Padding and small numbers are everywhere, and more so past the start of a file.
fn is_distinctive(bytes: &[u8], offset: usize) -> bool {
    let telling: HashSet<_> = bytes.iter().filter(|&&byte| byte != 0 && byte != 0xff).collect();
    if offset == 0 { telling.len() >= 2 } else { telling.len() >= 3 && telling.contains(&bytes[0]) }
}

fn propose(members: Vec<Sample>, offset: usize) -> Group {
    let first = &members[0].head;
    let shared = |&at: &usize| members.iter().all(|member| member.head.get(at) == Some(&first[at]));
    let bytes: Vec<u8> = (offset..first.len()).take(LONGEST).take_while(shared).map(|at| first[at]).collect();
    let letters: String = bytes.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(|&byte| byte as char).collect();
    let name = if letters.len() >= 3 { letters.to_ascii_lowercase() } else { hex::encode(&bytes) };
    let mut files: Vec<_> = members.into_iter().map(|member| member.path).collect();
    files.sort();
    Group { rule: Rule { mime: format!("application/x-{name}"), offset: offset as u32, bytes }, files }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn files_group_by_a_signature_at_any_offset_and_noise_does_not() {
        let mut random = StdRng::seed_from_u64(7);
        let mut samples = Vec::new();
        for (count, offset, signature) in
            [(9, 0, &b"ACME\x01"[..]), (5, 12, b"\x89WIDG"), (200, 0, b""), (9, 0, &[0; 16])]
        {
            for index in 0..count {
                let mut head = vec![0; REACH];
                random.fill_bytes(&mut head);
                head[offset..offset + signature.len()].copy_from_slice(signature);
                samples.push(Sample { path: format!("{count}-{index}").into(), head });
            }
        }
        let (groups, rest) = group(samples, 2);
        let found: Vec<_> = groups.iter().map(|g| (g.files.len(), g.rule.offset, g.rule.bytes.as_slice())).collect();
        assert_eq!(found, [(9, 0, &b"ACME\x01"[..]), (5, 12, b"\x89WIDG")]);
        assert_eq!(rest.len(), 209);
    }
}
