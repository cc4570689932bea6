//! `cargo xtask conformance`: Kubernetes' own tests about pods, unmodified, beside the chart.

mod images;
mod suite;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use tools::{build, progress, requirements};

use crate::cluster::{Lab, Options, Process, Setting};
use crate::deploy;
use crate::engines::Engine;
use suite::{Results, Suite};

#[derive(Args)]
pub struct Arguments {
    /// Run only the tests whose name contains this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    /// The ways of installing to try
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true, default_values_t = SetUp::value_variants().to_vec())]
    set_ups: Vec<SetUp>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum SetUp {
    /// The default chart, whose rules run as mutating policies
    Policies,
    /// Its rules run in the webhook
    Webhook,
    /// The strict gate, under kube-router
    Strict,
}

struct Tally {
    passed: usize,
    failed_anyway: BTreeSet<String>,
    failed_because_of_us: BTreeSet<String>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    requirements::check(&requirements::LAB)?;
    build::daemon()?;
    let dir = tools::target_dir().join("conformance");
    let suite = Suite::build()?;
    let (mut counts, mut differences) = (Vec::new(), 0);
    for set_up in &arguments.set_ups {
        let tally = set_up.judge(&suite, &arguments.filter, &dir)?;
        for name in &tally.failed_anyway {
            println!("{set_up}: fails without podip-observer too: {name}");
        }
        for name in &tally.failed_because_of_us {
            println!("{set_up}: FAILS ONLY WITH podip-observer: {name}");
        }
        differences += tally.failed_because_of_us.len();
        counts.push(format!(
            "{set_up}: {} passed, {} failed without podip-observer too, {} failed only with it",
            tally.passed,
            tally.failed_anyway.len(),
            tally.failed_because_of_us.len()
        ));
    }
    let counts = counts.join("; ");
    ensure!(differences == 0, "{counts}");
    println!("{counts}");
    Ok(())
}

impl SetUp {
    fn judge(self, suite: &Suite, filter: &String, dir: &Path) -> Result<Tally> {
        let log = dir.join(format!("{self}.log"));
        progress(format_args!(
            "{self}: running the suite; see {}",
            log.display()
        ));
        let with = self.with_the_chart(|lab| suite.run(lab, [filter], &log))?;
        ensure!(
            with != Results::default(),
            "no test has {filter:?} in its name"
        );

        let mut without = Results::default();
        if !with.failed.is_empty() {
            let log = dir.join(format!("{self}-without.log"));
            progress(format_args!(
                "{self}: running the {} that failed without podip-observer; see {}",
                with.failed.len(),
                log.display()
            ));
            // On a new cluster, since the chart may have harmed the first.
            without = self.on_a_new_cluster(|lab| suite.run(lab, &with.failed, &log))?;
        }
        Ok(Tally {
            passed: with.passed.len(),
            failed_anyway: &with.failed & &without.failed,
            failed_because_of_us: &with.failed - &without.failed,
        })
    }

    fn on_a_new_cluster(self, job: impl FnOnce(&Lab) -> Result<Results>) -> Result<Results> {
        let lab = Lab::start(Setting::Current.of(Options {
            audit: false,
            ..Options::default()
        }))?;
        let _engine: Vec<Process> = match self {
            Self::Strict => Engine::KubeRouter.start(&lab)?,
            Self::Policies | Self::Webhook => Vec::new(),
        };
        job(&lab)
    }

    fn with_the_chart(self, job: impl FnOnce(&Lab) -> Result<Results>) -> Result<Results> {
        self.on_a_new_cluster(|lab| {
            let release = deploy::install(lab, &self.values())?;
            release.wait_protected()?;
            ensure!(
                release.webhook_pods()?.is_empty() != (self == Self::Webhook),
                "the rules do not run as this set-up says"
            );
            let results = job(lab)?;

            let restarts = &release.pod()?["status"]["containerStatuses"][0]["restartCount"];
            ensure!(restarts == 0, "the daemon has restarted");
            progress(format_args!(
                "{self}: the daemon made {} writes, and held {} sandboxes until they were in force",
                release.metric("writes_total", &[("outcome", "ok")])?,
                release.metric("gate_releases_total", &[("cause", "in-force")])?,
            ));
            Ok(results)
        })
    }

    fn values(self) -> Value {
        match self {
            Self::Policies => json!({}),
            Self::Webhook => json!({"policies": {"mutatingAPIVersion": "none"}}),
            Self::Strict => {
                json!({"gate": {"enabled": true, "strict": true, "engine": "kube-router"}})
            }
        }
    }
}
