//! docs/rollout.md, with each way back, and then the emergency step and an uninstall under strict.

use anyhow::{Context, Result, ensure};
use lab::engines::{Engine, Trial};
use lab::{CLAIM, Lab, Namespace, PodSpec, Setting, wait_until};
use serde_json::json;

use super::reader::{Block, Reader};
use super::{INSTALL, UNINSTALL, VALUES, verify, wait_fleet};
use crate::gate::{Joining, cni_configuration};

const fn rollout(heading: &'static str) -> Block {
    Block::first("rollout.md", heading)
}

const OBSERVE: Block = rollout("1. Observe only");
const AUDIT: Block = OBSERVE.next();
const PUBLISH_IN_A_FEW: Block = rollout("2. Publish in a few");
const EXPLAIN: Block = PUBLISH_IN_A_FEW.next();
const STOP_PUBLISHING: Block = EXPLAIN.next();
const PUBLISH_EVERYWHERE: Block = rollout("3. Publish everywhere");
const GATE_ON: Block = rollout("4. Turn the gate on");
const EVENTS: Block = GATE_ON.next();
const GATE_OFF: Block = EVENTS.next();
const PEERS_ON: Block = rollout("5. Await peers");
const PEERS_OFF: Block = PEERS_ON.next();
const STRICT_IN_A_FEW: Block = rollout("6. Be strict in a few");
const STRICT_OFF: Block = STRICT_IN_A_FEW.next();
const STRICT_EVERYWHERE: Block = rollout("7. Be strict everywhere");
const EMERGENCY: Block = Block::first("gate.md", "In an emergency");

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_each_stage_its_way_back_and_the_emergency_step() -> Result<()> {
    let lab = &Lab::start(Setting::Current.of(Engine::KubeRouter.lab_options()))?;
    let _engine = Engine::KubeRouter.start(lab)?;
    let chains = || Result::<Vec<_>>::from_iter(lab.nodes().map(cni_configuration));
    let without_gate = chains()?;
    let mut rollout = Rollout::begin(lab)?;

    rollout.observe_only()?;
    rollout.publish_in_a_few_namespaces()?;
    rollout.publish_everywhere()?;
    rollout.gate_on()?;
    rollout.change(GATE_OFF, "off")?;
    assert_eq!(chains()?, without_gate);
    rollout.change(GATE_ON, "on")?;
    rollout.await_peers()?;
    rollout.strict_in_a_few_namespaces()?;
    rollout.strict_everywhere()?;
    rollout.emergency()?;

    rollout.reader.follow(UNINSTALL)?;
    assert_eq!(chains()?, without_gate);
    rollout.others.run(PodSpec::new("uninstalled")).map(drop)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_strict_stops_on_an_old_runtime_until_the_gap_is_accepted() -> Result<()> {
    let lab = &Joining::EditedList.start_lab(Engine::KubeRouter.lab_options())?;
    let _engine = Engine::KubeRouter.start(lab)?;
    let rollout = Rollout::begin(lab)?;
    rollout.change(INSTALL, "off")?;
    rollout.change(GATE_ON, "on")?;

    // The reader gives up on a rollout that does not end.
    let impatient = r#"kubectl() { command kubectl "$@" --timeout=20s; }"#;
    let strict = STRICT_IN_A_FEW.commands()?;
    let stopped = rollout.reader.enter(&format!("{impatient}\n{strict}"));
    let error = format!("{:#}", stopped.err().context("the rollout has ended")?);
    ensure!(error.contains("timed out"), "{error}");
    let check = "for it in lab lab-2; do kubectl podip-observer check --node $it || true; done";
    wait_until("check to print the entry", || {
        Ok(rollout.reader.enter(check)?.contains(r#""strict":true"#))
    })?;

    (rollout.reader).enter("change --set gate.requirePersistence=false")?;
    rollout.trial.pods.run(rollout.trial.client("strict"))?;
    let first = rollout.trial.first_outcome("strict")?;
    assert!(!first.forbidden.connected());
    wait_fleet(&rollout.reader, "strict")?;
    let fleet = rollout.reader.enter("kubectl podip-observer fleet 2>&1")?;
    ensure!(fleet.contains("would not outlive a reboot"), "{fleet}");
    Ok(())
}

struct Rollout<'a> {
    lab: &'a Lab,
    reader: Reader<'a>,
    /// In the namespace that goes first.
    trial: Trial<'a>,
    others: Namespace<'a>,
}

impl<'a> Rollout<'a> {
    fn begin(lab: &'a Lab) -> Result<Self> {
        let trial = Trial::set_up(lab, lab.second_node()?)?;
        let mut reader = Reader::with_image_and_plugin(lab)?;
        reader.follow(VALUES)?;
        reader.define(&rollout("Before you begin").commands()?);
        reader.define(&format!("FIRST='{},team-*'", trial.pods.name));
        reader.define("ENGINE=kube-router LENIENT=kube-system,calico-system");
        Ok(Self {
            lab,
            reader,
            trial,
            others: lab.namespace("others")?,
        })
    }

    fn change(&self, block: Block, gate: &str) -> Result<()> {
        tools::progress(block.commands()?.trim());
        self.reader.follow(block)?;
        wait_fleet(&self.reader, gate)
    }

    /// Starts a pod in the first namespace, and waits until `explain` says `expected` of it.
    fn explain_new(&mut self, name: &str, pod: PodSpec, expected: &str) -> Result<String> {
        self.trial.pods.run(pod)?;
        let namespace = &self.trial.pods.name;
        self.reader.define(&format!("POD={namespace}/{name}"));
        self.reader.wait_to_see(EXPLAIN, expected)
    }

    /// Whether the daemon publishes a new pod outside the first namespace. Its hook holds kubelet back.
    fn publishes_others(&self, name: &str) -> Result<bool> {
        let pod = self.others.run(PodSpec::new(name).post_start("sleep 3"))?;
        Ok(!pod.condition(CLAIM).is_null())
    }

    fn observe_only(&mut self) -> Result<()> {
        self.reader.follow(OBSERVE)?;
        self.change(INSTALL, "off")?;
        let client = self.trial.client("observed").post_start("sleep 3");
        let pod = self.trial.pods.run(client)?;
        assert!(pod.condition(CLAIM).is_null());
        let audit = self.reader.wait_to_see(AUDIT, "observed")?;
        ensure!(!audit.contains("do not need"), "{audit}");
        Ok(())
    }

    fn publish_in_a_few_namespaces(&mut self) -> Result<()> {
        self.change(PUBLISH_IN_A_FEW, "off")?;
        // Without the gate the verdict depends on speed, so a hook shows that the daemon publishes.
        self.explain_new("first", self.trial.client("first"), "Verdict: ")?;
        self.trial.pods.create(PodSpec::new("held").held())?;
        self.trial.pods.wait_early("held")?;
        self.trial.pods.release("held")?;
        assert!(!self.publishes_others("left-out")?);
        verify(&self.reader)?;

        self.change(STOP_PUBLISHING, "off")?;
        let held = self.trial.pods.get("held")?;
        assert!(held.has_ip() && held.condition(CLAIM).is_null(), "{held:?}");
        self.change(PUBLISH_IN_A_FEW, "off")
    }

    fn publish_everywhere(&mut self) -> Result<()> {
        self.change(PUBLISH_EVERYWHERE, "off")?;
        assert!(self.publishes_others("included")?);
        let audit = self.reader.follow(AUDIT)?;
        ensure!(!audit.contains("observed"), "{audit}");

        self.change(PUBLISH_IN_A_FEW, "off")?;
        assert!(!self.publishes_others("left-out-again")?);
        assert!(self.others.get("included")?.has_ip());
        self.change(PUBLISH_EVERYWHERE, "off")
    }

    fn gate_on(&mut self) -> Result<()> {
        self.change(GATE_ON, "on")?;
        self.explain_new("gated", self.trial.client("gated"), "Verdict: early")?;
        verify(&self.reader)?;
        let events = self.reader.follow(EVENTS)?;
        ensure!(!events.contains("PodNotGated"), "{events}");
        Ok(())
    }

    fn await_peers(&mut self) -> Result<()> {
        let service = json!({"selector": {"role": "allowed"}, "ports": [{"port": 8080}]});
        let service = json!({"metadata": {"name": "db"}, "spec": service});
        (self.lab.api()).create(&self.trial.pods.path("services"), &service)?;
        let [awaiting, ignored] = ["awaiting", "ignored"]
            .map(|name| (self.trial.client(name)).annotation("podip-observer/await-peers", "db"));

        self.change(PEERS_ON, "on")?;
        self.explain_new("awaiting", awaiting, "accepted")?;
        assert!(self.trial.first_outcome("awaiting")?.allowed.connected());

        self.change(PEERS_OFF, "on")?;
        let story = self.explain_new("ignored", ignored, "Verdict: ")?;
        ensure!(!story.contains("accepted"), "{story}");
        self.change(PEERS_ON, "on")
    }

    fn strict_in_a_few_namespaces(&mut self) -> Result<()> {
        self.change(STRICT_IN_A_FEW, "strict")?;
        self.explain_new("strict", self.trial.client("strict"), "in force")?;
        assert!(!self.trial.first_outcome("strict")?.forbidden.connected());
        self.change(STRICT_OFF, "on")?;
        self.change(STRICT_IN_A_FEW, "strict")
    }

    fn strict_everywhere(&mut self) -> Result<()> {
        self.change(STRICT_EVERYWHERE, "strict")?;
        verify(&self.reader)?;
        let taint = "podip-observer/not-ready:NoSchedule";
        self.lab.kubectl(&["taint", "node", "lab-2", taint])?;
        wait_until("the node to lose the taint", || {
            let node = self.reader.json("kubectl get node lab-2 -o json")?;
            Ok(node["spec"]["taints"].is_null())
        })?;

        self.reader.follow(rollout("Keep your values"))?;
        let values = self.reader.read("values.yaml")?;
        ensure!(values.contains("strict: true"), "{values}");
        self.change(STRICT_IN_A_FEW, "strict")
    }

    /// No daemon can run, while only the first namespace is strict.
    fn emergency(&self) -> Result<()> {
        self.reader.enter(
            "helm upgrade podip-observer deploy/chart -n kube-system --reset-then-reuse-values --set image.tag=absent
             kubectl delete pods -n kube-system --selector app.kubernetes.io/name=podip-observer",
        )?;
        self.others.run(PodSpec::new("lenient"))?;
        let pods = &self.trial.pods;
        pods.create(self.trial.client("stuck"))?;
        wait_until("the gate to refuse the pod", || {
            let pod = self
                .lab
                .kubectl(&["describe", "pod/stuck", "-n", &pods.name])?;
            Ok(pod.contains("FailedCreatePodSandBox"))
        })?;

        self.reader.follow(EMERGENCY)?;
        pods.wait_first("stuck", "run", |pod| pod.is_running())?;
        (self.reader).enter("change --set gate.enabled=false,image.tag=")?;
        wait_fleet(&self.reader, "off")?;
        let backstop = "kubectl get validatingadmissionpolicy podip-observer-backstop";
        assert!(self.reader.enter(backstop).is_err());
        (self.reader).enter("change --set gate.enabled=true --force-conflicts")?;
        wait_fleet(&self.reader, "strict")?;
        self.change(STRICT_EVERYWHERE, "strict")
    }
}
