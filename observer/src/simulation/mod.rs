//! Seeded histories of the daemon's pure parts (attribution, tracker and publisher) against a model
//! of the kernel, the runtime, kubelet and the apiserver.
//!
//! Each channel keeps only the order that the real one keeps. Anything can be delayed, events are
//! duplicated and dropped, inodes, nsids, IPs and pod names are reused as soon as they are free,
//! pods forge addresses, and the daemon crashes. `SIMULATION_HISTORIES` sets the number of
//! histories, and `SIMULATION_SEED` the first seed.

mod cluster;
mod daemon;
mod kernel;
mod world;

use std::env;

use self::world::World;

/// A rule to break on purpose, to show that the checks would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sabotage {
    /// The tracker forgets who owns what.
    OneOwner,
    /// The tracker forgets which sandboxes have ended.
    EndedStaysEnded,
    /// Patches go without their tests.
    ConditionalWrites,
    /// The publisher never acts on a receipt that is older than the daemon.
    Receipts,
}

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % limit as u64) as usize
    }

    fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    fn take<T>(&mut self, items: &mut Vec<T>) -> Option<T> {
        (!items.is_empty()).then(|| items.remove(self.below(items.len())))
    }
}

fn variable(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn first_failure(seeds: std::ops::Range<u64>, sabotage: Option<Sabotage>) -> Option<String> {
    seeds.into_iter().find_map(|seed| {
        Some(format!(
            "seed {seed}: {:#}",
            World::new(seed, sabotage).run().err()?
        ))
    })
}

#[test]
fn no_history_gives_a_wrong_ip_and_every_history_converges() {
    let first = variable("SIMULATION_SEED", 0);
    assert_eq!(
        first_failure(
            first..first + variable("SIMULATION_HISTORIES", 10_000),
            None
        ),
        None
    );
}

#[test]
fn breaking_a_rule_fails_the_simulation() {
    for (sabotage, symptom) in [
        (Sabotage::OneOwner, "two owners"),
        (Sabotage::EndedStaysEnded, "revived"),
        (Sabotage::ConditionalWrites, "a write"),
        (Sabotage::Receipts, "stale"),
    ] {
        let failure = first_failure(0..2_000, Some(sabotage));
        assert!(
            failure
                .as_ref()
                .is_some_and(|failure| failure.contains(symptom)),
            "{sabotage:?}: {failure:?}"
        );
    }
}
