//! Keeps [`Health`](crate::Health) up to date, and finds the problems that no single adapter can see.

use std::sync::Arc;

use crate::{GateState, Node, Note, Part, sandboxes::Sandbox, step::Step};

impl Node {
    pub(crate) fn set_problem(&mut self, part: Part, text: Option<Arc<str>>, step: &mut Step) {
        if self.health.problems.get(&part) != text.as_ref() {
            self.health.problems.remove(&part);
            (self.health.problems).extend(text.clone().map(|text| (part, text)));
            step.note(None, None, Note::Problem { part, text });
        }
    }

    pub(crate) fn update_health(&mut self, step: &mut Step) {
        let health = &mut self.health;
        (health.provisional, health.confirmed) = (self.feed.provisional, self.feed.confirmed);
        (health.pods, health.targets) = (self.pods.all.len(), self.settings.targets);
        let mut has_confirmed = false;
        for entry in &step.entries {
            match &entry.note {
                Note::Lost { count, .. } => health.lost_events += count,
                Note::Judged(verdict) => health.starts[verdict.index()] += 1,
                Note::Confirmed(_) => has_confirmed = true,
                _ => {}
            }
        }
        let protection = self.protections.protection(self.now);
        if std::mem::replace(&mut health.protection, protection) != protection {
            step.note(None, None, Note::Protection(protection));
        }
        if !health.ready && self.sandboxes.is_rebuilt() {
            health.ready = true;
            let sandboxes = health.provisional + health.confirmed;
            step.note(None, None, Note::Ready { sandboxes });
        }
        if has_confirmed || !step.ended.is_empty() {
            self.set_problem(Part::NetnsDirectory, self.missing_netns(), step);
        }
        if has_confirmed {
            self.set_problem(Part::EarlyAddresses, self.misleading_addresses(), step);
        }
        self.set_problem(
            Part::Confinement,
            self.protections.confinement_problem(),
            step,
        );
        self.health.has_worked |= self.health.obstacle().is_none();
        if self.settings.gate.is_some() {
            self.update_gate_health(step);
        }
    }

    /// The youngest sandbox shows best whether the runtime's new mounts reach the daemon.
    fn missing_netns(&self) -> Option<Arc<str>> {
        let is_telling = |it: &&Sandbox| {
            it.is_confirmed()
                && !it.is_stopped()
                && !it.has_failed_reading
                && it.netns_path.is_some()
        };
        let sandboxes = self.sandboxes.all.values().filter(is_telling);
        let youngest = sandboxes.max_by_key(|it| it.born)?;
        let path = youngest
            .netns_path
            .as_ref()
            .filter(|_| youngest.netns.is_none())?;
        let directory = path.rsplit_once('/')?.0;
        let text = format!(
            "the runtime's network namespaces in {directory} cannot be seen, so IPs are found late; \
             mount that directory with HostToContainer propagation (the chart's runtime.netnsDirectory)"
        );
        Some(text.into())
    }

    fn misleading_addresses(&self) -> Option<Arc<str>> {
        let describe = |class: &Arc<str>| match &**class {
            "" => "the default runtime class".to_owned(),
            class => format!("the runtime class {class}"),
        };
        let classes = Vec::from_iter(self.pods.misleading_classes.iter().map(describe));
        let text = format!(
            "a pod's address changed during its set-up, so IPs in {} wait for the runtime's report; \
             restart the daemon if the CNI plugin or the runtime no longer does that",
            classes.join(" and ")
        );
        (!classes.is_empty()).then(|| text.into())
    }

    fn update_gate_health(&mut self, step: &mut Step) {
        self.health.gate = self.gate.state();
        let given_up: Vec<_> = self.gate.given_up().map(ToString::to_string).collect();
        let text = (!given_up.is_empty()).then(|| {
            let awaited = given_up.join(" and ");
            format!("the gate timed out, and does not wait for {awaited} until that keeps up again")
        });
        self.set_problem(Part::Gate, text.map(Into::into), step);
        let is_away = self.health.gate == GateState::Disconnected;
        self.health.registration_risk = is_away.then(|| self.registration_risk()).flatten();
    }

    /// containerd lets a plugin register only between requests, and makes all new requests wait for
    /// that. One request to stop a container can take the pod's whole grace period.
    fn registration_risk(&self) -> Option<Arc<str>> {
        if self.settings.has_apiserver && !self.health.apiserver_connected {
            return Some("the apiserver must first show that no pod is stopping".into());
        }
        let mut pods = self.pods.all.values().map(|known| &known.pod);
        let stopping = pods.find(|pod| pod.is_live() && pod.is_deleting())?;
        let name = &stopping.name;
        Some(format!("pod {name} is stopping, and no pod could start until it has").into())
    }
}
