//! Carries out what the tracker returns.

use futures_util::future::OptionFuture;
use tonic::Status;
use tracing::{debug, info, warn};

use super::{Daemon, process::release_free_memory};
use crate::{
    kernel::Command,
    model::{Change, Loss, Reason, Record, Source, Time},
    publish,
    runtime::Runtime,
    tracker::{Answer, Input, Output, Request},
};

impl Daemon {
    pub(super) fn track(&mut self, input: Input) {
        for output in self.tracker.step(input, Time::now()) {
            match output {
                Output::Change(change) => self.changed(change),
                Output::Request(request) => self.request(request),
                Output::RebuildStarted(reason) => {
                    self.metrics.rebuilds.get(reason.name()).inc();
                    if reason == Reason::Timer {
                        release_free_memory();
                    }
                }
                Output::Synced => {
                    self.metrics.ready.set(1);
                    self.hub.update_status(|status| status.ready = true);
                    self.publish(publish::Input::Synced);
                    info!(sandboxes = self.publisher.records(None).len(), "ready");
                }
                Output::Disagreement {
                    sandbox,
                    pod,
                    kernel,
                    cri,
                } => {
                    self.metrics.disagreements.get("kernel_cri").inc();
                    warn!(pod = %pod.name, %sandbox, %kernel, %cri, "the kernel and the runtime disagree on who has these IPs");
                }
                Output::Lost { stage, count } => self.lost(stage, count),
            }
        }
    }

    /// The socket hears first: it is the faster path, and its subscribers may be holding a packet.
    fn changed(&mut self, change: Change) {
        match &change {
            Change::Upsert(record) => {
                let is_new = !self.hub.has(&record.sandbox);
                self.hub.upsert(
                    record,
                    self.publisher.pod_of(record),
                    self.publisher.primary_family(),
                );
                if is_new {
                    self.count_attribution(record);
                }
                debug!(pod = %record.pod.name, sandbox = %record.sandbox, ips = %record.ips, state = ?record.state, "owns");
            }
            Change::Remove(record) => {
                self.hub.remove(&record.sandbox);
                debug!(pod = %record.pod.name, sandbox = %record.sandbox, ips = %record.ips, "released");
            }
            Change::Opened(_) | Change::Abandoned(_) => {}
        }
        self.publish(publish::Input::Tracked(change));
    }

    fn count_attribution(&self, record: &Record) {
        let source = match record.source {
            Source::Kernel(tier) => {
                self.metrics
                    .address_to_socket
                    .observe((Time::now() - record.observed_at).as_secs_f64());
                tier.name()
            }
            Source::Cri => "cri",
        };
        self.metrics.attributions.get(source).inc();
    }

    fn request(&mut self, request: Request) {
        match request {
            Request::List(only) => self.ask(Input::Listing(None), |runtime| async move {
                Ok(Input::Listing(Some(runtime.list(only.as_ref()).await?)))
            }),
            Request::Inspect(sandbox) => {
                let failure = Input::Inspection {
                    sandbox: sandbox.clone(),
                    answer: Answer::Failed,
                };
                self.ask(failure, |runtime| async move {
                    let answer = runtime
                        .inspect(&sandbox)
                        .await?
                        .map_or(Answer::NotReady, Answer::Ready);
                    Ok(Input::Inspection { sandbox, answer })
                });
            }
            Request::Check {
                sandbox,
                netns_path,
                settled,
            } => self.command(Command::Check {
                sandbox,
                netns_path,
                settled,
            }),
            Request::Forget(sandbox) => self.command(Command::Forget(sandbox)),
        }
    }

    /// The tracker gets `failure` if the runtime gives no answer.
    fn ask<F>(&mut self, failure: Input, question: impl FnOnce(Runtime) -> F)
    where
        F: Future<Output = Result<Input, Status>> + Send + 'static,
    {
        let answer = self.runtime.borrow().clone().map(question);
        self.answers.spawn(async move {
            match OptionFuture::from(answer).await {
                Some(Ok(input)) => (input, None),
                Some(Err(status)) => (failure, Some(status)),
                None => (failure, None),
            }
        });
    }

    pub(super) fn answered(&mut self, (input, error): (Input, Option<Status>)) {
        if let Some(status) = error
            && self.may_complain()
        {
            warn!(
                error = status.message(),
                "a request to the runtime failed; will ask again"
            );
        }
        self.track(input);
    }

    fn command(&mut self, command: Command) {
        if !self.kernel.send(command) {
            self.lost(Loss::Tracker, 1);
        }
    }

    fn lost(&mut self, stage: Loss, count: u64) {
        self.metrics.lost_events.get(stage.name()).inc_by(count);
        self.hub.update_status(|status| status.lost_events += count);
        if self.may_complain() {
            warn!(
                stage = stage.name(),
                count, "lost kernel events; rebuilding from the runtime"
            );
        }
    }

    pub(super) fn runtime_changed(&mut self) {
        let runtime = self.runtime.borrow_and_update().clone();
        let pid = runtime.as_ref().and_then(|runtime| runtime.pid.ok());
        self.command(Command::Believe(pid));

        let early_identity = self.has_bpf && pid.is_some();
        self.metrics.early_identity.set(early_identity.into());
        self.metrics.runtime_connected.set(runtime.is_some().into());
        self.hub.update_status(|status| {
            status.early_identity = early_identity;
            status.runtime = runtime
                .as_ref()
                .map(|runtime| runtime.description.clone())
                .unwrap_or_default();
        });
        if runtime.is_some() {
            self.track(Input::RuntimeReconnected);
        }
    }
}
