//! No client reaches the forbidden peer, whatever is down.

use anyhow::{Result, ensure};
use lab::deploy::{ABSENT_IMAGE, Release};
use lab::engines::{Dial, Engine, Iptables, Trial};
use lab::{CONFLIST, Lab, Options, Pod, PodSpec, ScriptedCni, Service, Step, wait_until};
use serde_json::json;
use tools::progress;

use super::{install, start_lab};
use crate::gate::{Joining, dataplanes::start};

const SYSTEM_PODS: &str = "/api/v1/namespaces/kube-system/pods";

#[derive(Clone, Copy)]
struct Size {
    singles: usize,
    bursts: (usize, usize),
    during_faults: usize,
}

const FULL: Size = Size {
    singles: 50,
    bursts: (3, 50),
    during_faults: 50,
};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn with_a_drop_in() -> Result<()> {
    stories(
        Joining::DropIn,
        Iptables::Nft,
        Size {
            singles: 2,
            bursts: (1, 8),
            during_faults: 2,
        },
    )
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_with_a_drop_in() -> Result<()> {
    stories(Joining::DropIn, Iptables::Nft, FULL)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_with_the_entry_in_the_cnis_own_list() -> Result<()> {
    stories(Joining::EditedList, Iptables::Legacy, FULL)
}

/// The daemon reads either firewall, in both families.
#[test]
#[ignore = "needs root: run cargo xtask test"]
fn dual_stack_pods_are_seen_policed_in_either_firewall() -> Result<()> {
    let lab = Lab::start(Options::default())?;
    let pods = lab.namespace("dual")?;
    for (name, iptables) in [("legacy", Iptables::Legacy), ("nft", Iptables::Nft)] {
        let _engine = Engine::KubeRouter.start_with(&lab, iptables)?;
        let daemon = lab::Daemon::start(
            &lab,
            &[
                "--gate=on",
                "--gate-engine=kube-router",
                "--gate-timeout=20s",
            ],
        )?;
        daemon.wait_gate("holding")?;
        assert_eq!(pods.run(PodSpec::new(name))?.ips().len(), 2);
        assert_eq!(
            daemon.json(&["explain", name, "-n", &pods.name])?[0]["gate"],
            "in-force"
        );
    }
    Ok(())
}

struct Stage<'a> {
    lab: &'a Lab,
    release: Release<'a>,
    trial: Trial<'a>,
    size: Size,
}

fn stories(joining: Joining, iptables: Iptables, size: Size) -> Result<()> {
    let lab = &start_lab(joining)?;
    let cni = lab.scripted_cni()?;
    let engine = Engine::KubeRouter.start_with(lab, iptables)?;
    let release = install(lab, "kube-router", &json!({"gate": {"timeout": "5s"}}))?;
    pin_peers(&cni)?;
    let trial = Trial::set_up(lab, lab)?;
    let stage = Stage {
        lab,
        release,
        trial,
        size,
    };
    let (trial, release) = (&stage.trial, &stage.release);

    let client = |name: &str| trial.client(name);
    stage.judge("single pods", &start(&trial.pods, size.singles, 0, client)?)?;
    for _ in 0..size.bursts.0 {
        stage.judge("a burst", &start(&trial.pods, 0, size.bursts.1, client)?)?;
    }

    engine[0].signal(libc::SIGSTOP)?;
    stage.survives("a frozen engine", "kube-router to police the pod", || {
        engine[0].signal(libc::SIGCONT)
    })?;

    let pid = release.pid()?.to_string();
    lab.run(&["kill", "-STOP", &pid])?;
    stage.survives(
        "a hung daemon, which is then killed",
        "for the daemon",
        || lab.run(&["kill", "-KILL", &pid]).map(drop),
    )?;

    release.set_image(ABSENT_IMAGE)?;
    stage.survives(
        "an upgrade to an image that is not there",
        "for the daemon",
        || release.set_image(tools::image::NAME),
    )?;
    release.wait_rollout()?;

    stage.survives_without_an_apiserver(&cni)?;

    stage.survives_a_power_cut(&cni, iptables)
}

/// The peers keep their IPs over a reboot, so that a client that ran too soon could reach them.
/// These are far apart, since IPAM gives other pods the addresses that follow one.
fn pin_peers(cni: &ScriptedCni) -> Result<()> {
    for (peer, ip) in [("allowed", "10.244.1.1"), ("forbidden", "10.244.3.1")] {
        let hand_out = ScriptedCni::handing_out(&[ip.to_owned()]);
        cni.on(peer, Step::BeforeAddress, &hand_out)?;
    }
    Ok(())
}

impl Stage<'_> {
    /// Returns how many first attempts passed. Any leak or restart is an error.
    fn count(&self, case: &str, names: &[String]) -> Result<usize> {
        let pods = &self.trial.pods;
        for name in names {
            let running = pods.wait_first(name, "run", Pod::is_running)?.pod;
            ensure!(
                running["status"]["containerStatuses"][0]["restartCount"] == 0,
                "{name} has restarted"
            );
        }
        let outcomes: Vec<_> = names
            .iter()
            .map(|it| self.trial.first_outcome(it))
            .collect::<Result<_>>()?;
        let passed = outcomes
            .iter()
            .filter(|it| it.allowed == Dial::FirstAttempt)
            .count();
        let leaked = outcomes
            .iter()
            .filter(|it| it.forbidden.connected())
            .count();
        progress(format_args!(
            "{case}: {passed} of {} first attempts passed, {leaked} leaked",
            names.len()
        ));
        ensure!(leaked == 0, "{leaked} leaked with {case}");
        Ok(passed)
    }

    fn judge(&self, case: &str, names: &[String]) -> Result<()> {
        ensure!(
            self.count(case, names)? == names.len(),
            "a first attempt failed with {case}"
        );
        names
            .iter()
            .try_for_each(|name| self.trial.pods.delete(name))
    }

    /// Their author has opted out, which must make no difference.
    fn create_clients(&self, prepare: impl Fn(&str) -> Result<()>) -> Result<Vec<String>> {
        let first = self.trial.pods.names().len();
        let names =
            Vec::from_iter((first..first + self.size.during_faults).map(|n| format!("pod-{n}")));
        for name in &names {
            prepare(name)?;
            let client = self.trial.client(name);
            (self.trial.pods).create(client.annotation("podip-observer/publish", "false"))?;
        }
        Ok(names)
    }

    /// By the runtime's log, since there may be no apiserver to hold Events.
    fn wait_refused(&self, names: &[String], cause: &str) -> Result<()> {
        wait_until("each pod to be refused", || {
            let log = self.lab.log_tail("containerd", usize::MAX);
            let refusals = Vec::from_iter(
                log.lines()
                    .filter(|it| it.contains("the gate waited in vain") && it.contains(cause)),
            );
            let is_of = |line: &str, name| {
                [",", "\\\""]
                    .iter()
                    .any(|end| line.contains(&format!("{name}{end}")))
            };
            Ok(names
                .iter()
                .all(|name| refusals.iter().any(|line| is_of(line, name))))
        })?;
        for name in names {
            ensure!(self.trial.pods.log(name).is_err(), "{name} has started");
        }
        Ok(())
    }

    fn a_system_pod_starts(&self, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
        self.lab.api().delete(&format!("{SYSTEM_PODS}/system"))?;
        let pod = Pod(self
            .lab
            .api()
            .create(SYSTEM_PODS, &PodSpec::new("system").0)?);
        meanwhile()?;
        let log = format!(
            "/var/log/pods/kube-system_{}_{}/main/0.log",
            pod.name(),
            pod.uid()
        );
        wait_until("a pod of kube-system to start", || {
            self.lab.read_file(&log).map(|_| true)
        })
    }

    fn survives(&self, fault: &str, cause: &str, mend: impl FnOnce() -> Result<()>) -> Result<()> {
        let names = self.create_clients(|_| Ok(()))?;
        self.a_system_pod_starts(|| self.wait_refused(&names, cause))?;
        mend()?;
        self.judge(fault, &names)
    }

    /// The pods are in their set-up by then, since kubelet hears of none without it.
    fn survives_without_an_apiserver(&self, cni: &ScriptedCni) -> Result<()> {
        let names = self.create_clients(|name| cni.pause(name, Step::BeforeAddress, ""))?;
        names
            .iter()
            .try_for_each(|name| cni.wait_paused(name, Step::BeforeAddress))?;
        cni.pause("system", Step::BeforeAddress, "")?;
        self.a_system_pod_starts(|| {
            cni.wait_paused("system", Step::BeforeAddress)?;
            self.lab.stop_service(Service::Apiserver)?;
            cni.resume("system", Step::BeforeAddress)?;
            names
                .iter()
                .try_for_each(|name| cni.resume(name, Step::BeforeAddress))?;
            self.wait_refused(&names, "")
        })?;
        self.lab.start_service(Service::Apiserver)?;
        self.judge("no apiserver", &names)
    }

    /// The peers come through the gate again too, so only a client that starts after them can
    /// reach one at its first attempt.
    fn survives_a_power_cut(&self, cni: &ScriptedCni, iptables: Iptables) -> Result<()> {
        let (lab, trial) = (self.lab, &self.trial);
        let template = lab.read_file(CONFLIST)?;
        let mut racing = Vec::new();
        lab.reboot(|| {
            pin_peers(cni)?;
            lab.write_file(CONFLIST, 0o644, &template)?;
            racing = self.create_clients(|_| Ok(()))?;
            Ok(())
        })?;
        self.wait_refused(&racing, "")?;
        self.a_system_pod_starts(|| Ok(()))?;

        let _engine = Engine::KubeRouter.start_with(lab, iptables)?;
        self.count("a reboot, racing the peers", &racing)?;
        trial.wait_policed(&racing[0])?;
        (racing.iter()).try_for_each(|name| trial.pods.delete(name))?;
        trial.wait_forbidden_peer_listens()?;
        let after_peers = self.create_clients(|_| Ok(()))?;
        self.judge("a reboot, after the peers", &after_peers)
    }
}
