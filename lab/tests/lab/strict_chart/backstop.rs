//! A pod that the gate has let go keeps its IP until kubelet knows it, whatever goes down meanwhile.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::deploy::{ABSENT_IMAGE, Release};
use lab::engines::{Engine, Trial};
use lab::{Lab, Pod, wait_until};
use serde_json::json;
use tools::{image, progress};

use super::{install, start_lab};
use crate::erasures::ips_over_time;
use crate::gate::Joining::{self, DropIn, EditedList};
use crate::installs::tests;

tests! {
    without_the_webhook_and_the_daemon: stories(EditedList, SMALL, &[(Webhook::Down, Daemon::Upgraded)]),
    full_matrix_under_the_policy: stories(DropIn, FULL, &[(Webhook::None, Daemon::Upgraded), (Webhook::None, Daemon::Killed)]),
    full_matrix_under_the_webhook_with_a_drop_in: stories(DropIn, FULL, &WEBHOOK_FAULTS),
    full_matrix_under_the_webhook_with_an_edited_list: stories(EditedList, FULL, &WEBHOOK_FAULTS),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Webhook {
    /// The keep rule is a policy.
    None,
    Up,
    Down,
    Hung,
}

#[derive(Clone, Copy, Debug)]
enum Daemon {
    Up,
    /// To an image that is not there.
    Upgraded,
    /// Again and again.
    Killed,
}

const WEBHOOK_FAULTS: [(Webhook, Daemon); 5] = [
    (Webhook::Up, Daemon::Upgraded),
    (Webhook::Down, Daemon::Up),
    (Webhook::Hung, Daemon::Up),
    (Webhook::Hung, Daemon::Upgraded),
    (Webhook::Down, Daemon::Killed),
];

#[derive(Clone, Copy)]
struct Size {
    pods: usize,
    /// Kubelet tries to erase an IP every ten seconds.
    seconds: u64,
}

const SMALL: Size = Size {
    pods: 2,
    seconds: 12,
};
const FULL: Size = Size {
    pods: 50,
    seconds: 60,
};

fn stories(joining: Joining, size: Size, faults: &[(Webhook, Daemon)]) -> Result<()> {
    let lab = &start_lab(joining)?;
    let _engine = Engine::KubeRouter.start(lab)?;
    let version = if faults[0].0 == Webhook::None {
        "auto"
    } else {
        "none"
    };
    let values = json!({"policies": {"mutatingAPIVersion": version}});
    let release = install(lab, "kube-router", &values)?;
    let trial = Trial::set_up(lab, lab)?;
    for &(webhook, daemon) in faults {
        match webhook {
            Webhook::None | Webhook::Up => {}
            Webhook::Down => release.scale_webhook(0)?,
            Webhook::Hung => release.signal_webhook("STOP")?,
        }
        let harm = pulls_and_hooks(lab, &release, &trial, size, daemon)?;
        progress(format_args!(
            "{joining:?}, webhook {webhook:?}, daemon {daemon:?}: {harm:?}"
        ));
        ensure!(harm == Harm::default(), "{harm:?}");
        match webhook {
            Webhook::None | Webhook::Up => {}
            Webhook::Down => release.scale_webhook(2)?,
            Webhook::Hung => release.signal_webhook("CONT")?,
        }
        // A new pod also ends the back-off of one that was killed.
        release.set_image(image::NAME)?;
        release.kubectl(&["rollout", "restart", "daemonset/podip-observer"])?;
        release.wait_rollout()?;
        release.wait_protected()?;
    }
    Ok(())
}

#[derive(Debug, Default, PartialEq)]
struct Harm {
    got_out: usize,
    holes: usize,
}

fn pulls_and_hooks(
    lab: &Lab,
    release: &Release,
    trial: &Trial,
    size: Size,
    daemon: Daemon,
) -> Result<Harm> {
    let (pods, registry) = (&trial.pods, lab.slow_registry()?);
    let names = Vec::from_iter(
        (pods.names().len()..)
            .take(size.pods)
            .map(|n| format!("pod-{n}")),
    );
    let (pulling, hooked) = names.split_at(size.pods / 2);
    for name in pulling {
        pods.create(trial.client(name).image(&registry.image))?;
    }
    for name in hooked {
        pods.create(
            trial
                .client(name)
                .post_start("until [ -e /tmp/released ]; do sleep 3; done"),
        )?;
    }
    for name in &names {
        wait_until("the gate to let the pod go", || {
            pods.sandbox_id(name).map(|_| true)
        })?;
    }

    if let Daemon::Upgraded = daemon {
        release.set_image(ABSENT_IMAGE)?;
    }
    for _ in 0..size.seconds {
        if let Daemon::Killed = daemon
            && let Ok(pid) = release.pid()
        {
            // It may have ended already.
            let _ = lab.run(&["kill", "-KILL", &pid.to_string()]);
        }
        sleep(Duration::from_secs(1));
    }
    ensure!(
        pods.log(&pulling[0]).is_err(),
        "the pull has ended too soon"
    );
    registry.finish();

    let mut harm = Harm::default();
    for name in &names {
        harm.got_out += usize::from(trial.first_outcome(name)?.forbidden.connected());
    }
    harm.got_out += usize::from(trial.dial_from(&hooked[0])?.forbidden.connected());
    hooked.iter().try_for_each(|name| pods.release(name))?;
    for name in &names {
        pods.wait_first(name, "run", Pod::is_running)?;
        // A sandbox that was refused has had IPs too.
        let (shown, own) = (ips_over_time(pods, name), pods.get(name)?.ips());
        harm.holes += shown.iter().skip_while(|it| **it != own).count() / 2;
        pods.delete(name)?;
    }
    Ok(harm)
}
