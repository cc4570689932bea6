//! How long each lab test took when it last passed on this machine.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;

/// In seconds, by the test's name.
pub struct Durations(BTreeMap<String, u64>);

impl Durations {
    /// They only decide an order, so a missing or broken file is no error.
    pub fn load() -> Self {
        let saved = fs::read(file()).unwrap_or_default();
        Self(serde_json::from_slice(&saved).unwrap_or_default())
    }

    pub fn note(&mut self, test: &str, seconds: u64) -> Result<()> {
        self.0.insert(test.to_owned(), seconds);
        tools::write(&file(), serde_json::to_vec_pretty(&self.0)?)
    }

    /// So that no lane is left with a long test at the end. A new test may be one.
    pub fn sort_longest_first(&self, tests: &mut [&str]) {
        tests.sort_by_key(|test| Reverse(*self.0.get(*test).unwrap_or(&u64::MAX)));
    }
}

fn file() -> PathBuf {
    tools::cache_dir().join("lab-test-seconds.json")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_tests_go_first_and_then_the_longest() {
        let durations = Durations([("short".into(), 3), ("long".into(), 90)].into());
        let mut tests = ["short", "long", "new"];
        durations.sort_longest_first(&mut tests);
        assert_eq!(tests, ["new", "long", "short"]);
    }
}
