//! A node and its apiserver, as they behave with or without a daemon. This is the truth that the
//! oracle reads. Of the core it knows only the keep rule, which runs on the apiserver.

mod admission;
pub mod apiserver;
pub mod engine;
pub mod gate;
pub mod kernel;
mod kubelet;
pub mod meddler;
mod outages;
mod plugin;
pub mod pod_object;
mod runtime;
mod script;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use fastrand::Rng;

use self::{
    apiserver::{Apiserver, Request},
    engine::Engine,
    gate::Gate,
    kernel::Kernel,
    kubelet::Status,
    outages::Outages,
    pod_object::PodObject,
    script::Act,
};
pub use self::{kubelet::Pod, runtime::Sandbox};
use crate::{
    agenda::{Agenda, Dice, ms, secs},
    history::{Family, Fault, Feature, History, Source, Trouble},
    situation::Situation,
};

/// Adds a line to the story, if one is being told.
macro_rules! tell {
    ($world:expr, $($line:tt)*) => {
        if $world.story.is_some() {
            let line = format!("{:11.6} {}", $world.now.as_secs_f64(), format_args!($($line)*));
            $world.story.get_or_insert_default().push(line);
        }
    };
}
pub(crate) use tell;

pub struct World<'a> {
    pub history: &'a History,
    pub now: Duration,
    /// When the last thing happens that is not a reaction to the daemon.
    pub busy_until: Duration,
    pub kernel: Kernel,
    pub apiserver: Apiserver,
    pub gate: Gate,
    pub engine: Engine,
    pub outages: Outages,
    /// When each pod's status first had each IP.
    pub first_shown: BTreeMap<(usize, IpAddr), Duration>,
    /// When each IP that a pod's status shows last came into it.
    pub shown_since: BTreeMap<(usize, IpAddr), Duration>,
    /// When a version of a pod that showed the IP was last replaced or deleted.
    pub shown_until: BTreeMap<(usize, IpAddr), Duration>,
    pub pods: Vec<Pod>,
    pub sandboxes: Vec<Sandbox>,
    /// What the last step did that others must react to.
    pub news: Vec<News>,
    pub situations: BTreeSet<Situation>,
    pub story: Option<Vec<String>>,
    /// The sandbox that each IP was last assigned to.
    pub last_assigned: BTreeMap<IpAddr, usize>,
    has_new_node_ips: bool,
    pub daemons_started_at: Vec<Duration>,
    /// IPAM's books: each IP that is in use, and the sandbox that it is for.
    leases: Vec<(IpAddr, usize)>,
    agenda: Agenda<Step>,
    /// One for each source, so that leaving something out of a history changes little else.
    dice: [Rng; Source::COUNT],
}

pub enum News {
    DaemonStarts,
    DaemonDies,
    Listed {
        sandbox: usize,
    },
    AppStarts {
        sandbox: usize,
    },
    Patched {
        pod: usize,
        before: PodObject,
    },
    /// With the IPs that kubelet sent.
    KubeletWrote {
        pod: usize,
        before: PodObject,
        sent: Vec<IpAddr>,
    },
}

enum Step {
    CreatePod(usize),
    CreateMirror(usize),
    ChangeNodeIps,
    OptOut(usize),
    Terminate(usize),
    Meddle(usize),
    KubeletWrites(usize, Status),
    KubeletCatchesUp(usize),
    KubeletReconciles(usize),
    /// The next act of a sandbox's script, unless that has been rewritten since.
    Script {
        sandbox: usize,
        edition: u32,
    },
    /// An act that happens beside the script.
    Aside(usize, Act),
    PluginGivesUp(usize),
    Patch(Request),
    /// Of the engine in this one of its lives.
    Engine(u32, engine::Step),
    Fault(Fault),
    DaemonReturns,
    KubeletReturns,
}

impl<'a> World<'a> {
    pub fn new(history: &'a History, tells_story: bool) -> Self {
        let mut seeds = Rng::with_seed(!history.seed);
        let mut world = Self {
            history,
            now: Duration::ZERO,
            busy_until: Duration::ZERO,
            kernel: Kernel::default(),
            apiserver: Apiserver::default(),
            gate: Gate::default(),
            engine: Engine::default(),
            outages: Outages::default(),
            first_shown: BTreeMap::new(),
            shown_since: BTreeMap::new(),
            shown_until: BTreeMap::new(),
            pods: Vec::new(),
            sandboxes: Vec::new(),
            news: Vec::new(),
            situations: BTreeSet::new(),
            story: tells_story.then(Vec::new),
            last_assigned: BTreeMap::new(),
            has_new_node_ips: false,
            daemons_started_at: Vec::new(),
            leases: Vec::new(),
            agenda: Agenda::new(),
            dice: std::array::from_fn(|_| seeds.fork()),
        };
        world.plan_first_start();
        world.plan_pods();
        world
    }

    pub fn next_at(&self) -> Option<Duration> {
        self.agenda.next_at()
    }

    pub fn step(&mut self) {
        match self.agenda.pop().expect("a step is due") {
            Step::CreatePod(pod) => self.create_pod(pod),
            Step::CreateMirror(pod) => self.create_mirror(pod),
            Step::ChangeNodeIps => self.change_node_ips(),
            Step::OptOut(pod) => self.opt_out(pod),
            Step::Terminate(pod) => self.mark_for_deletion(pod),
            Step::Meddle(pod) => self.meddle(pod),
            Step::KubeletWrites(pod, status) => self.write_news(pod, status),
            Step::KubeletCatchesUp(pod) => self.catch_up(pod),
            Step::KubeletReconciles(pod) => self.reconcile(pod),
            Step::Script { sandbox, edition } => self.follow_script(sandbox, edition),
            Step::Aside(sandbox, act) => self.act(sandbox, act),
            Step::PluginGivesUp(sandbox) => self.plugin_gives_up(sandbox),
            Step::Patch(request) => self.serve_patch(request),
            Step::Engine(life, step) => self.engine_step(life, step),
            Step::Fault(fault) => self.strike(fault),
            Step::DaemonReturns => self.start_daemon(),
            Step::KubeletReturns => self.restart_kubelet(),
        }
    }

    fn after(&mut self, pause: Duration, step: Step) {
        self.busy_until = self.busy_until.max(self.now + pause);
        self.agenda.add(self.now + pause, step);
    }

    pub fn dice(&mut self, source: Source) -> &mut Rng {
        &mut self.dice[source as usize]
    }

    /// How long one hop of this source takes, this time.
    pub fn lag(&mut self, source: Source) -> Duration {
        let longest = match source {
            _ if self.history.suffers(Trouble::Slow(source)) => secs(3),
            Source::KernelThread | Source::Ring | Source::Netlink => ms(1) / 10,
            _ => ms(4),
        };
        self.dice(source).up_to(longest)
    }

    /// Whether this source fails, this time.
    pub fn fails(&mut self, source: Source) -> bool {
        self.now <= self.busy_until
            && self.history.suffers(Trouble::Flaky(source))
            && self.dice(source).one_in(4)
    }

    pub fn is_published(&self) -> bool {
        !self.history.has(Feature::ObserveOnly)
    }

    pub fn asks_for_own_keys(&self) -> bool {
        self.history.has(Feature::OwnKeys)
            || (self.history.has(Feature::Upgrade) && self.daemons_started_at.len() < 2)
    }

    pub fn annotates(&self) -> bool {
        self.asks_for_own_keys()
            || self.history.has(Feature::CalicoKeys)
            || self.history.has(Feature::AwsKey)
    }

    /// A write of the first daemon may still be on its way.
    pub fn was_upgraded_recently(&self) -> bool {
        let upgraded_at = self.daemons_started_at.get(1);
        self.history.has(Feature::Upgrade)
            && upgraded_at.is_some_and(|&at| self.now < at + secs(23))
    }

    pub fn primary_family(&self) -> Family {
        match self.history.families {
            &[only] => only,
            _ if self.history.has(Feature::Ipv6IsPrimary) => Family::V6,
            _ => Family::V4,
        }
    }

    /// As kubelet lists them.
    pub fn in_order(&self, ips: &[IpAddr]) -> Vec<IpAddr> {
        let mut ips = ips.to_vec();
        ips.sort_by_key(|&ip| family_of(ip) != self.primary_family());
        ips
    }

    pub fn note(&mut self, situation: Situation, has_arisen: bool) {
        if has_arisen {
            self.situations.insert(situation);
        }
    }
}

pub fn family_of(ip: IpAddr) -> Family {
    if ip.is_ipv4() { Family::V4 } else { Family::V6 }
}
