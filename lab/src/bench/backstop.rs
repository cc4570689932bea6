//! What the backstop's denials cost other pods, since kubelet writes all statuses in one queue.

use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::json;

use super::arm::Arm;
use super::cpu;
use super::load::{Load, pod_names, start_lab};
use super::report::Report;
use super::run::Spread;
use crate::cluster::{Families, Lab, Namespace, Pod, PodSpec, Setting, millis};
use crate::deploy::{ABSENT_IMAGE, Release};
use crate::engines::Engine;

const BURST: usize = 110;
const PULLING: usize = 50;
/// Several of kubelet's rounds through all statuses.
const PULL: Duration = Duration::from_secs(60);
const BYSTANDER_PACE: Duration = Duration::from_secs(2);

type Case = fn(&Lab, Option<&Release>, &Namespace) -> Result<()>;

pub fn measure(setting: Setting, report: &mut Report) -> Result<()> {
    let mut lab = start_lab(setting, Families::V4)?;
    let cases: [(String, Case); 2] = [
        (format!("burst of {BURST}, webhook down"), burst),
        (
            format!("{PULLING} pulls, webhook hung and daemon away"),
            pulls,
        ),
    ];
    for (case, play) in cases {
        for arm in [Arm::Kubelet, Arm::Strict] {
            let title = format!("Backstop: {case}, {}", arm.name());
            tools::progress(&title);
            Load::Burst(BURST).prepare(&mut lab)?;
            let _engine = Engine::KubeRouter.start(&lab)?;
            let values = json!({
                "gate": {"engine": "kube-router", "lenientNamespaces": ["bystanders-*"]},
                "policies": {"mutatingAPIVersion": "none"},
            });
            let installed = arm.install(&lab, &values)?;
            let bystanders = lab.namespace("bystanders")?;
            cpu::wait_quiet()?;
            play(&lab, installed.release.as_ref(), &bystanders)?;
            let lags = bystanders.names().into_iter().map(|name| {
                let running = bystanders.wait_first(&name, "run", Pod::is_running)?;
                Ok(millis(
                    bystanders.own_view(&name)?.first_instruction,
                    running.at,
                ))
            });
            let lags = Spread::of(lags.collect::<Result<Vec<_>>>()?).context("no bystander")?;
            for (name, lag) in [("median", lags.p50), ("longest", lags.max)] {
                report.add_figure(
                    format!("{title}: {name} lag of another pod's status"),
                    lag,
                    "ms",
                )?;
            }
        }
    }
    Ok(())
}

fn burst(lab: &Lab, release: Option<&Release>, bystanders: &Namespace) -> Result<()> {
    release.iter().try_for_each(|it| it.scale_webhook(0))?;
    let pods = lab.namespace("burst")?;
    beside(bystanders, || {
        Load::Burst(BURST).start(lab, &pods).map(drop)
    })
}

fn pulls(lab: &Lab, release: Option<&Release>, bystanders: &Namespace) -> Result<()> {
    let (pods, registry) = (lab.namespace("pulls")?, lab.slow_registry()?);
    let names = Vec::from_iter(pod_names(&pods).take(PULLING));
    for name in &names {
        pods.create(PodSpec::new(name).image(&registry.image))?;
    }
    crate::wait_until("every pod's sandbox", || {
        Ok(names.iter().all(|it| pods.sandbox_id(it).is_ok()))
    })?;
    if let Some(release) = release {
        release.set_image(ABSENT_IMAGE)?;
        release.signal_webhook("STOP")?;
    }
    beside(bystanders, || {
        sleep(PULL);
        Ok(())
    })?;
    registry.finish();
    (names.iter()).try_for_each(|name| pods.wait_first(name, "run", Pod::is_running).map(drop))?;
    release.iter().try_for_each(|it| {
        it.signal_webhook("CONT")?;
        it.set_image(tools::image::NAME)?;
        it.wait_rollout()
    })
}

/// Creates a pod now and then for as long as `job` lasts.
fn beside(bystanders: &Namespace, job: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    thread::scope(|scope| {
        let job = scope.spawn(job);
        for name in pod_names(bystanders).take_while(|_| !job.is_finished()) {
            bystanders.create(PodSpec::new(&name))?;
            sleep(BYSTANDER_PACE);
        }
        job.join().map_err(|_| anyhow!("the load panicked"))?
    })
}
