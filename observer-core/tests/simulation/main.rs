//! Plays seeded histories of a whole node against the core, and judges them by the promises alone.
//!
//! `history` outlines what happens, `world` makes it happen and holds the truth, and `oracle` compares
//! what the daemon says with that truth. Only `driver`, which plays the adapters, knows the core.
//!
//! `SIMULATION_HISTORIES` sets how many are played, and `SIMULATION_SEED` the first, or only, one.

mod agenda;
mod driver;
mod history;
mod oracle;
mod play;
mod situation;
mod world;

use std::{collections::BTreeMap, env, num::NonZero, ops::Range, sync::LazyLock, thread};

use self::{
    history::History,
    oracle::{Count, Exemption, Promise},
    play::play,
    situation::Situation,
};

const DEFAULT_SEEDS: Range<u64> = 0..10_000;

#[derive(Default)]
struct Summary {
    /// The seeds that broke each promise.
    breaches: BTreeMap<Promise, Vec<u64>>,
    situations: BTreeMap<Situation, u64>,
    exemptions: BTreeMap<Exemption, Count>,
}

impl Summary {
    fn print_exemptions(&self) {
        for (exemption, Count { checks, skipped }) in &self.exemptions {
            println!("{exemption:?}: {skipped} of {checks}");
        }
    }
}

static DEFAULT_RUN: LazyLock<Summary> = LazyLock::new(|| play_all(DEFAULT_SEEDS));

#[test]
fn every_history_keeps_the_promises() {
    let number = |name| {
        let text = env::var(name).ok()?;
        Some((text.parse::<u64>()).unwrap_or_else(|_| panic!("{name} must be a number")))
    };
    let summary = match (number("SIMULATION_SEED"), number("SIMULATION_HISTORIES")) {
        (None, None) => &*DEFAULT_RUN,
        (first, count) => {
            let first = first.unwrap_or(0);
            &play_all(first..first + count.unwrap_or(1))
        }
    };
    summary.print_exemptions();
    let mut counts = String::new();
    for (&promise, seeds) in &summary.breaches {
        println!("{}", story(seeds[0], promise));
        let first = &seeds[..seeds.len().min(8)];
        counts += &format!("\n{promise:?}: {} histories, first {first:?}", seeds.len());
    }
    assert!(summary.breaches.is_empty(), "broken promises:{counts}");
}

#[test]
fn the_histories_reach_what_has_gone_wrong_on_real_nodes() {
    for situation in Situation::ALL {
        let count = DEFAULT_RUN.situations.get(&situation).unwrap_or(&0);
        println!("{situation:?}: {count}");
        assert!(*count >= 5, "only {count} histories reach {situation:?}");
    }
}

#[test]
fn no_exemption_skips_more_than_its_share_of_checks() {
    assert!(!DEFAULT_RUN.exemptions.is_empty());
    DEFAULT_RUN.print_exemptions();
    for (exemption, Count { checks, skipped }) in &DEFAULT_RUN.exemptions {
        assert!(skipped * 100 <= checks * 3, "{exemption:?} skips too many");
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for history in (0..50).map(History::draw) {
        assert_eq!(play(&history, true).story, play(&history, true).story);
    }
}

fn play_all(seeds: Range<u64>) -> Summary {
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let summary = std::sync::Mutex::new(Summary::default());
    thread::scope(|scope| {
        for first in 0..threads {
            let (seeds, summary) = (seeds.clone(), &summary);
            scope.spawn(move || {
                for seed in seeds.skip(first).step_by(threads) {
                    let ending = play(&History::draw(seed), false);
                    let mut summary = summary.lock().unwrap();
                    if let Err(breach) = ending.check {
                        eprintln!("seed {seed} breaks {:?}", breach.promise);
                        summary
                            .breaches
                            .entry(breach.promise)
                            .or_default()
                            .push(seed);
                    }
                    ending.exemptions.add_to(&mut summary.exemptions);
                    for situation in ending.situations {
                        *summary.situations.entry(situation).or_default() += 1;
                    }
                }
            });
        }
    });
    let mut summary = summary.into_inner().unwrap();
    summary.breaches.values_mut().for_each(|seeds| seeds.sort());
    summary
}

/// Tells the simplest version of the seed's history that still breaks the promise.
fn story(seed: u64, promise: Promise) -> String {
    let breaks = |it: &History| (play(it, false).check).is_err_and(|b| b.promise == promise);
    let mut history = History::draw(seed);
    while let Some(simpler) = history.simpler().into_iter().find(breaks) {
        history = simpler;
    }
    let ending = play(&history, true);
    let how = ending.check.err().map(|breach| breach.how);
    let how =
        how.unwrap_or_else(|| "it did not happen again, so the core is not deterministic".into());
    let story = without_repeats(&ending.story).join("\n");
    format!("SIMULATION_SEED={seed}, shrunk:\n{history}{story}\nThat breaks {promise:?}: {how}\n")
}

/// Leaves out what the daemon asks and hears again while nothing else happens.
fn without_repeats(story: &[String]) -> Vec<&str> {
    let mut seen = Vec::new();
    let is_news = |line: &&str| {
        let (_, what) = line.trim_start().split_once(' ').unwrap_or_default();
        if !what.starts_with(' ') {
            seen.clear();
        }
        let is_new = !seen.contains(&what.to_owned());
        seen.push(what.to_owned());
        is_new
    };
    story.iter().map(String::as_str).filter(is_news).collect()
}
