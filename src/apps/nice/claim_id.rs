//! A claim id is a lease, enciphered: its job, and the last byte of its fence. So handing one out writes nothing, any
//! node can read it, and a guess almost never names a job. It has 52 bits, which a browser's numbers hold exactly.

use sha2::{Digest, Sha256};

use crate::model::{JobId, Lease};

const HALF: u32 = 26;
const HALF_MASK: u64 = (1 << HALF) - 1;
const ROUNDS: u8 = 10;

/// A Feistel network over SHA-256, since no standard cipher has blocks this small.
pub struct Cipher {
    pub key: Vec<u8>,
}

impl Cipher {
    /// None once job ids have passed 2^44.
    pub fn claim_id(&self, Lease { job, fence }: Lease) -> Option<u64> {
        let plain = u128::try_from(job.0).ok()? << 8 | u128::from(fence as u8);
        self.permute(plain, 0..ROUNDS)
    }

    pub fn lease(&self, claim_id: u128) -> Option<Lease> {
        let plain = self.permute(claim_id, (0..ROUNDS).rev())?.cast_signed();
        Some(Lease { job: JobId(plain >> 8), fence: plain & 0xff })
    }

    /// The same rounds in reverse undo it.
    fn permute(&self, block: u128, rounds: impl Iterator<Item = u8>) -> Option<u64> {
        let block = u64::try_from(block).ok().filter(|block| block >> (2 * HALF) == 0)?;
        let (left, right) = rounds.fold((block >> HALF, block & HALF_MASK), |(left, right), round| {
            let hash = Sha256::new_with_prefix(&self.key).chain_update([round]).chain_update(right.to_le_bytes());
            let [a, b, c, d, ..]: [u8; 32] = hash.finalize().into();
            (right, left ^ u64::from(u32::from_le_bytes([a, b, c, d])) & HALF_MASK)
        });
        Some(right << HALF | left)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn an_id_names_its_lease_and_its_neighbour_names_no_job_nearby(key: [u8; 32], job in 1..1i64 << 44, fence: i64) {
            let cipher = Cipher { key: key.into() };
            let id = cipher.claim_id(Lease { job: JobId(job), fence }).unwrap();
            prop_assert!(id < 1 << 53);
            prop_assert_eq!(cipher.lease(id.into()), Some(Lease { job: JobId(job), fence: fence & 0xff }));
            prop_assert!(cipher.lease((id ^ 1).into()).unwrap().job.0.abs_diff(job) > 1_000_000);
        }
    }
}
