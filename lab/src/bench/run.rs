//! What one run measures.

use std::fmt;

use anyhow::{Context, Result};
use serde::Serialize;

use super::cost::Cost;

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

pub fn median(samples: &[f64]) -> Result<f64> {
    Ok(Spread::of(samples.iter().copied())
        .context("no samples")?
        .p50)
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

/// Its times are medians, and its cost is for one pod.
#[derive(Serialize)]
pub struct Round {
    pub to_watch: f64,
    pub to_first_instruction: f64,
    pub cost: Cost,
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
    pub visible_before_first_instruction: usize,
    pub rounds: Vec<Round>,
    /// How long each erased IP stayed away.
    pub holes: Option<Spread>,
    #[serde(skip)]
    pub is_charted: bool,
}
