//! What one run measures.

use std::fmt;

use serde::Serialize;

use super::cpu::Cpu;

/// Milliseconds. Percentiles are by nearest rank, so with n of 100 or less p99 is at or next to the maximum.
#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
    pub n: usize,
}

impl Spread {
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut samples: Vec<_> = samples.into_iter().collect();
        samples.sort_by(f64::total_cmp);
        let (n, max) = (samples.len(), *samples.last()?);
        let rank = |percent: usize| samples[(n * percent).div_ceil(100) - 1];
        Some(Self {
            p50: rank(50),
            p99: rank(99),
            max,
            n,
        })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} | {} | {} | {}",
            rounded(self.p50),
            rounded(self.p99),
            rounded(self.max),
            self.n
        )
    }
}

/// To three digits, or to a whole number.
pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0]
        .iter()
        .filter(|&&limit| value.abs() < limit)
        .count();
    format!("{value:.decimals$}")
}

/// One arm under one load.
#[derive(Serialize)]
pub struct Run {
    pub load: String,
    pub arm: &'static str,
    /// From the address's assignment.
    pub to_watch: Spread,
    pub to_socket: Option<Spread>,
    /// From the pod's creation.
    pub to_first_instruction: Spread,
    pub to_first_instruction_by_round: Vec<Spread>,
    pub visible_before_first_instruction: usize,
    pub writes_per_pod: Option<f64>,
    pub cpu_per_pod: Cpu,
    /// How long each erased IP stayed away.
    pub holes: Option<Spread>,
    #[serde(skip)]
    pub is_charted: bool,
}
