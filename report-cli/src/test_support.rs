//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// Makes `proptest` try the same cases on every run, so that a failure can be repeated.
pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
