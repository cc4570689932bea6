//! `cargo xtask engines`: how new pods' first connections fare, without the daemon and with it.

use std::fmt;

use anyhow::Result;
use serde_json::json;
use tools::{build, progress};

use super::{Dial, Engine, Outcome, Trial};
use crate::cluster::{Lab, Options, Pod};
use crate::deploy;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_enum, default_value_t)]
    engine: Engine,
    /// How many clients start one by one
    #[arg(long, default_value_t = 20)]
    singles: usize,
    /// How many clients start at once
    #[arg(long, default_value_t = 15)]
    burst: usize,
    /// Limit kubelet's requests a second, which makes its status writes late
    #[arg(long)]
    kubelet_qps: Option<u16>,
}

/// Clients that start in one way, against peers in one place.
#[derive(Clone, Copy)]
pub struct Series {
    pub clients: usize,
    pub at_once: bool,
    pub across_nodes: bool,
}

/// The outcome for each client of a series.
pub struct Comparison {
    pub series: Series,
    pub without: Vec<Outcome>,
    pub with: Vec<Outcome>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut options = arguments.engine.lab_options();
    if let Some(qps) = arguments.kubelet_qps {
        options.kubelet_config = json!({"kubeAPIQPS": qps, "kubeAPIBurst": 2 * u32::from(qps)});
    }
    let mut all = Vec::new();
    for (clients, at_once) in [(arguments.singles, false), (arguments.burst, true)] {
        all.extend([false, true].map(|across_nodes| Series {
            clients,
            at_once,
            across_nodes,
        }));
    }
    all.retain(|series| series.clients > 0 && (options.nodes == 2 || !series.across_nodes));
    print_table(&compare(arguments.engine, options, &all)?);
    Ok(())
}

/// Runs every series on a new lab with kubelet alone, then again with the default chart.
pub fn compare(engine: Engine, options: Options, all: &[Series]) -> Result<Vec<Comparison>> {
    tools::requirements::check(&tools::requirements::LAB)?;
    build::daemon()?;
    progress(format_args!("starting a cluster with {}", engine.name()));
    let lab = Lab::start(Options {
        audit: false,
        ..options
    })?;
    let _engine = engine.start(&lab)?;
    let run_all = |arm: &str| -> Result<Vec<_>> {
        let run = |series: &Series| {
            progress(format_args!("{arm}: {series}"));
            series.run(&lab)
        };
        all.iter().map(run).collect()
    };

    let without = run_all("kubelet alone")?;
    progress("installing the chart");
    let release = deploy::install(&lab, &json!({}))?;
    release.wait_protected()?;
    let with = run_all("with podip-observer")?;
    let rows = all.iter().zip(without).zip(with);
    let comparisons = rows.map(|((&series, without), with)| Comparison {
        series,
        without,
        with,
    });
    Ok(comparisons.collect())
}

impl Series {
    fn run(self, lab: &Lab) -> Result<Vec<Outcome>> {
        let peers_node = if self.across_nodes {
            lab.second_node()?
        } else {
            lab
        };
        let trial = Trial::set_up(lab, peers_node)?;
        let names: Vec<_> = (1..=self.clients).map(|n| format!("client-{n}")).collect();
        let mut outcomes = Vec::new();
        for batch in names.chunks(if self.at_once { self.clients } else { 1 }) {
            for name in batch {
                trial.pods.create(trial.client(name))?;
            }
            // Reading logs starts processes on the node, which would disturb the race.
            for name in batch {
                trial.pods.wait_first(name, "run", Pod::is_running)?;
            }
            for name in batch {
                outcomes.push(trial.first_outcome(name)?);
            }
        }
        Ok(outcomes)
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pace = if self.at_once {
            "at once"
        } else {
            "one by one"
        };
        let place = if self.across_nodes {
            "across nodes"
        } else {
            "same node"
        };
        f.pad(&format!("{} {pace}, {place}", self.clients))
    }
}

pub fn print_table(comparisons: &[Comparison]) {
    println!(
        "\n{:30}{:>26}{:>26}",
        "", "first attempt passed", "forbidden peer reached"
    );
    let arms = format!("{:>16}{:>10}", "without", "with");
    println!("{:30}{arms}{arms}", "clients");
    for Comparison {
        series,
        without,
        with,
    } in comparisons
    {
        let columns = |counts: fn(&Outcome) -> bool| {
            let [without, with] = [without, with].map(|outcomes| {
                let count = outcomes.iter().copied().filter(counts).count();
                format!("{count} of {}", outcomes.len())
            });
            format!("{without:>16}{with:>10}")
        };
        println!(
            "{series:30}{}{}",
            columns(|outcome| outcome.allowed == Dial::FirstAttempt),
            columns(|outcome| outcome.forbidden.connected()),
        );
    }
}
