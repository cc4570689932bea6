//! Figures that compare two arms. Each is worked out round by round, so it comes with its error.

use std::fmt;

use serde::Serialize;

use super::arm::Arm;
use super::cost::{Cost, Meter};
use super::run::{Round, Run, rounded};

/// The mean of the rounds, and its standard error. One round has no error to give.
#[derive(Serialize)]
pub struct Estimate {
    mean: f64,
    error: Option<f64>,
}

impl Estimate {
    pub fn of(rounds: impl IntoIterator<Item = f64>) -> Self {
        let rounds = Vec::from_iter(rounds);
        let count = rounds.len() as f64;
        let mean = rounds.iter().sum::<f64>() / count;
        let squares: f64 = rounds.iter().map(|it| (it - mean).powi(2)).sum();
        let error = (count > 1.0).then(|| (squares / (count - 1.0) / count).sqrt());
        Self { mean, error }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&rounded(self.mean))?;
        self.error
            .map_or(Ok(()), |error| write!(f, " ± {}", rounded(error)))
    }
}

#[derive(Serialize)]
pub struct Ratio {
    pub load: String,
    pub arm: &'static str,
    pub name: &'static str,
    pub value: Estimate,
}

type Formula = fn(own: &Round, other: &Round) -> f64;

/// Each with the arm that it compares against, where `None` is the arm itself.
const FORMULAS: [(&str, Option<Arm>, Formula); 4] = [
    (
        "CPU added to a pod's start, in %",
        Some(Arm::Kubelet),
        |own, alone| 100.0 * added_cpu(&own.cost, &alone.cost),
    ),
    ("The daemon's CPU, in % of kubelet's", None, |own, _| {
        100.0 * own.cost[Meter::Daemon] / own.cost[Meter::Kubelet]
    }),
    (
        "Address to status, against a bare PATCH",
        Some(Arm::Floor),
        |own, floor| own.to_watch / floor.to_watch,
    ),
    (
        "Address to status, against the last release",
        Some(Arm::LastRelease),
        |own, released| own.to_watch / released.to_watch,
    ),
];

/// `runs` are those of one load.
pub fn compare(runs: &[Run]) -> Vec<Ratio> {
    let mut ratios = Vec::new();
    for (name, other, formula) in FORMULAS {
        // The floor has no daemon, so of all these only the CPU that it adds means something.
        let is_floor = |run: &Run| run.arm == Arm::Floor.name() && other == Some(Arm::Kubelet);
        for run in runs
            .iter()
            .filter(|run| run.to_socket.is_some() || is_floor(run))
        {
            let other_name = other.map_or(run.arm, Arm::name);
            let other_run = runs.iter().find(|it| it.arm == other_name);
            let Some(other_run) = other_run.filter(|it| other.is_none() || it.arm != run.arm)
            else {
                continue;
            };
            let pairs = run.rounds.iter().zip(&other_run.rounds);
            ratios.push(Ratio {
                load: run.load.clone(),
                arm: run.arm,
                name,
                value: Estimate::of(pairs.map(|(own, other)| formula(own, other))),
            });
        }
    }
    ratios
}

/// As a share of all that a start takes with kubelet alone. The machine's speed drifts by more than
/// this share, so the rest of the machine, which does the same work in both arms, is the yardstick.
fn added_cpu(own: &Cost, alone: &Cost) -> f64 {
    let yardstick =
        |cost: &Cost| cost[Meter::Machine] - cost.of_publishing() - cost[Meter::Kubelet];
    let at_same_speed = own.of_publishing() * yardstick(alone) / yardstick(own);
    (at_same_speed - alone.of_publishing()) / alone[Meter::Machine]
}

#[cfg(test)]
mod tests {
    use super::Estimate;

    #[test]
    fn an_estimate_has_an_error_from_two_rounds_on() {
        assert_eq!(Estimate::of([2.0, 4.0, 9.0]).to_string(), "5.00 ± 2.08");
        assert_eq!(Estimate::of([2.0]).to_string(), "2.00");
    }
}
