//! Runs the tests on real components. Most of them wait for kubelet, so several run side by side.

mod durations;
mod harness;

use std::cmp::Reverse;
use std::sync::Mutex;
use std::time::Instant;
use std::{env, thread};

use anyhow::{Result, anyhow, ensure};
use lab::{Lane, unpoisoned};

use durations::Durations;
use harness::Harness;

/// These need the machine's full speed, so they run last and with no other test beside them.
const ALONE: [&str; 14] = [
    "explain::verdicts_agree",
    "gate::dataplanes",
    // The apiserver has only a few seconds to write a review of 17 MB, and to get the answer.
    "large_pods::full_matrix",
    // These count writes, and a starved apiserver takes seconds for each one to such a pod.
    "many_annotations::",
    // A starved kubelet sends more stale statuses, and the daemon then has to renew its claim.
    "publish::with_the_keep_rule_a_short_job",
    // These boot a guest. An emulated one that shares the processors gets many times slower.
    "daemonset::full_matrix",
    "dataplanes::full_matrix",
    "engines::full_matrix",
    "explain::witnesses::full_matrix",
    "strict_chart::kube_network_policies",
    "kernels::",
    "newcomer::full_matrix",
    "seal::full_matrix_forgery_in_each_tier",
    "wrong_addresses::full_matrix",
];
/// The tests of the full matrix keep the processors busy, so few of them run at once.
const FULL_MATRIX_LANES: usize = 2;
const SLOWEST_SHOWN: usize = 10;

struct Outcome<'a> {
    test: &'a str,
    seconds: u64,
    has_passed: bool,
}

struct Run<'a> {
    harness: Harness,
    durations: Mutex<Durations>,
    outcomes: Mutex<Vec<Outcome<'a>>>,
}

pub fn run(is_wanted: impl Fn(&str) -> bool, lanes: usize) -> Result<()> {
    let (harness, durations) = (Harness::build()?, Durations::load());
    let names = harness.list()?;
    let mut tests = Vec::from_iter(names.iter().map(String::as_str).filter(|it| is_wanted(it)));
    ensure!(
        !tests.is_empty(),
        "no lab test has that in its name (those of the full matrix need --kernels)"
    );
    durations.sort_longest_first(&mut tests);
    let (alone, others): (Vec<&str>, Vec<&str>) =
        (tests.iter()).partition(|test| ALONE.iter().any(|it| test.starts_with(it)));

    let run = Run {
        harness,
        durations: durations.into(),
        outcomes: Mutex::default(),
    };
    let (heavy, light) = others.into_iter().partition(|it| is_of_full_matrix(it));
    // A lab serves one test at a time.
    let lanes = env::var_os("LAB_NAME").map_or(lanes, |_| 1);
    run.side_by_side(light, lanes)?;
    run.side_by_side(heavy, lanes.min(FULL_MATRIX_LANES))?;
    run.side_by_side(alone, 1)?;
    report(&mut unpoisoned(&run.outcomes))
}

pub fn is_of_full_matrix(test: &str) -> bool {
    test.contains("full_matrix")
}

impl<'a> Run<'a> {
    /// Each test goes to whichever lane is free.
    fn side_by_side(&self, tests: Vec<&'a str>, lanes: usize) -> Result<()> {
        let queue = Mutex::new(tests.into_iter());
        let next = || unpoisoned(&queue).next();
        let work = || {
            let mut lane = Lane::open()?;
            while let Some(test) = next() {
                // A test that fails may leave the lane's lab in any state.
                if !self.test(test, &lane)? {
                    lane = Lane::open()?;
                }
            }
            Ok(())
        };
        thread::scope(|scope| {
            let lanes = Vec::from_iter((0..lanes).map(|_| scope.spawn(work)));
            (lanes.into_iter())
                .try_for_each(|lane| lane.join().map_err(|_| anyhow!("a lane panicked"))?)
        })
    }

    /// Returns whether it passed.
    fn test(&self, test: &'a str, lane: &Lane) -> Result<bool> {
        let start = Instant::now();
        let failure = self.harness.run(test, lane)?;
        let (seconds, has_passed) = (start.elapsed().as_secs(), failure.is_none());
        match failure {
            Some(output) => println!("FAILED {seconds:5} s  {test}\n{output}"),
            None => {
                println!("ok     {seconds:5} s  {test}");
                unpoisoned(&self.durations).note(test, seconds)?;
            }
        }
        unpoisoned(&self.outcomes).push(Outcome {
            test,
            seconds,
            has_passed,
        });
        Ok(has_passed)
    }
}

fn report(outcomes: &mut [Outcome]) -> Result<()> {
    outcomes.sort_by_key(|it| Reverse(it.seconds));
    println!("\nThe slowest lab tests:");
    for Outcome { test, seconds, .. } in outcomes.iter().take(SLOWEST_SHOWN) {
        println!("{seconds:12} s  {test}");
    }
    let failures = outcomes.iter().filter(|it| !it.has_passed);
    let failed = Vec::from_iter(failures.map(|it| it.test));
    let passed = outcomes.len() - failed.len();
    println!("{passed} passed, {} failed", failed.len());
    ensure!(failed.is_empty(), "these failed:\n{}", failed.join("\n"));
    Ok(())
}
