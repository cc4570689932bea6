//! Loads and attaches the probes, and reads their maps. Nothing is pinned, so the kernel removes
//! all of it when the process ends, however it ends.

use std::{
    error::Error,
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::{FileExt, MetadataExt},
    },
};

use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, MapData},
    programs::{Program, ProgramError, RawTracePoint},
};
use aya_log::{EbpfLogger, Level};
use observer_common::{Counters, Runtime};
use observer_core::{Loss, Tier};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

use super::{
    btf::{Btf, BtfError},
    capabilities::{self, MissingCapability},
    hooks::{self, Hook, HookError, Support, Unattached},
    netns::Handle,
    offsets::{self, MissingMember},
    options::Options,
    ring::Ring,
};
use crate::clock;

/// Built from observer-ebpf by `cargo xtask probes`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("probes.bpf.o");

const OWN_PID_NAMESPACE: &str = "/proc/self/ns/pid";
const EXEC_PROGRAM: &str = "podip_exec";
/// A verifier log can take megabytes, and its last lines say what is wrong.
const ERROR_TAIL: usize = 1500;

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error(transparent)]
    Capability(#[from] MissingCapability),
    #[error(transparent)]
    Btf(#[from] BtfError),
    #[error(transparent)]
    Member(#[from] MissingMember),
    #[error(transparent)]
    Hook(#[from] HookError),
    #[error("the kernel refused {what}: {cause}")]
    Refused { what: String, cause: String },
}

fn refused(what: &str, error: impl Error + 'static) -> ProbeError {
    let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    let cause = chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
        .replace('\n', " ");
    let start = cause.ceil_char_boundary(cause.len().saturating_sub(ERROR_TAIL));
    ProbeError::Refused {
        what: what.to_owned(),
        cause: cause[start..].to_owned(),
    }
}

pub struct Probes {
    ebpf: Ebpf,
    pub ring: Ring,
    logger: EbpfLogger<&'static dyn log::Log>,
    counters: Array<MapData, [u8; size_of::<Counters>()]>,
    pub runtime_filter: RuntimeFilter,
    /// The `fdinfo` file of each attached program whose skipped runs count as losses.
    program_infos: Vec<File>,
    /// The [`Btf::outline`] of the kernel's own BTF, if that has been read already.
    outline: Option<Vec<u8>>,
    support: Support,
    counted: Counters,
    counted_misses: u64,
}

impl Probes {
    /// Creates the maps and attaches the exec probe. That reports no CNI call until
    /// [`RuntimeFilter::set`] names the runtime.
    pub fn load(options: &Options) -> Result<Self, ProbeError> {
        capabilities::BPF.require()?;
        capabilities::PERFMON.require()?;
        // Only kernels before 5.11 charge maps to this limit. If it stays too low, loading fails
        // and says so.
        let _ = setrlimit(
            Resource::Memlock,
            Rlimit {
                current: None,
                maximum: None,
            },
        );

        let btf = Btf::find(&options.host, options.btf.as_deref())?;
        let (offsets, ipv6_offsets) = offsets::read(&btf)?;
        let mut support = Support::of(&btf);
        support.ipv6 = support
            .ipv6
            .and(ipv6_offsets.map_err(|error| error.to_string()));
        let outline = Some(btf).filter(|_| options.btf.is_none()).map(outline);

        let level = if tracing::enabled!(tracing::Level::DEBUG) {
            Level::Debug
        } else {
            Level::Warn
        } as u8;
        let mut ebpf = loader_without_btf()
            .override_global("OFFSETS", bytemuck::bytes_of(&offsets), true)
            .override_global(aya_log::LEVEL, &level, true)
            .map_max_entries("podip_events", options.ring_bytes)
            .load(OBJECT)
            .map_err(|error| refused("the probes' maps", error))?;
        let logger =
            EbpfLogger::init(&mut ebpf).map_err(|error| refused("the probes' log", error))?;
        let mut probes = Self {
            ring: Ring::new(take_map(&mut ebpf, "podip_events")?)
                .map_err(|error| refused("the ring's positions", error))?,
            counters: take_map(&mut ebpf, "podip_counters")?,
            runtime_filter: RuntimeFilter(Some(take_map(&mut ebpf, "podip_runtime")?)),
            program_infos: Vec::new(),
            ebpf,
            logger,
            outline,
            support,
            counted: Counters::default(),
            counted_misses: 0,
        };
        probes.with_program(EXEC_PROGRAM, |program| {
            let program: &mut RawTracePoint = program.try_into()?;
            program.load()?;
            program.attach("sched_process_exec").map(drop)
        })?;
        Ok(probes)
    }

    /// Attaches all of a tier's required hooks or none, and then the optional ones that it can.
    pub fn attach(&mut self, tier: Tier) -> Result<Unattached, ProbeError> {
        let support = self.support.clone();
        support.required.clone()?;
        let btf = (tier == Tier::Fentry)
            .then(|| hooked_functions(self.outline.take()))
            .transpose()?;
        self.attach_all(&hooks::REQUIRED, tier, btf.as_ref())?;
        Ok(support.attach_optional(|hooks| {
            self.attach_all(hooks, tier, btf.as_ref())
                .map_err(|error| error.to_string())
        }))
    }

    fn attach_all(
        &mut self,
        hooks: &[Hook],
        tier: Tier,
        btf: Option<&aya::Btf>,
    ) -> Result<(), ProbeError> {
        let attached = hooks.iter().try_for_each(|hook| {
            self.with_program(&hook.program(tier), |program| match (program, btf) {
                (Program::FEntry(entry), Some(btf)) => entry
                    .load(hook.function, btf)
                    .and_then(|()| entry.attach().map(drop)),
                (Program::FExit(exit), Some(btf)) => exit
                    .load(hook.function, btf)
                    .and_then(|()| exit.attach().map(drop)),
                (Program::KProbe(probe), _) => probe
                    .load()
                    .and_then(|()| probe.attach(hook.function, 0).map(drop)),
                _ => Err(ProgramError::UnexpectedProgramType),
            })
        });
        if attached.is_err() {
            for hook in hooks {
                // Unloading fails for a program that was never loaded, which is harmless.
                let _ = self.with_program(&hook.program(tier), |program| match program {
                    Program::FEntry(entry) => entry.unload(),
                    Program::FExit(exit) => exit.unload(),
                    Program::KProbe(probe) => probe.unload(),
                    _ => Ok(()),
                });
            }
        }
        attached
    }

    fn with_program(
        &mut self,
        name: &str,
        action: impl FnOnce(&mut Program) -> Result<(), ProgramError>,
    ) -> Result<(), ProbeError> {
        let program = self.ebpf.program_mut(name).ok_or(ProgramError::NotLoaded);
        program.and_then(action).map_err(|error| match error {
            // With an empty verifier log, aya's message would hide the errno.
            ProgramError::LoadError {
                io_error,
                verifier_log,
            } if verifier_log.to_string().is_empty() => refused(name, io_error),
            error => refused(name, error),
        })
    }

    /// Starts counting the probe runs that the kernel skips. The probe on netns creation is left
    /// out: it is often skipped, and no guarantee depends on it.
    pub fn finish_attaching(&mut self) -> io::Result<()> {
        self.outline = None;
        let programs = self
            .ebpf
            .programs()
            .filter(|(name, _)| !name.ends_with("ns_new"));
        self.program_infos = programs
            .filter_map(|(_, program)| Some(program.fd().ok()?.as_fd().as_raw_fd()))
            .map(|fd| File::open(format!("/proc/self/fdinfo/{fd}")))
            .collect::<io::Result<_>>()?;
        Ok(())
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.ring.as_fd(), self.logger.as_fd()]
    }

    pub fn flush_log(&mut self) {
        self.logger.flush();
    }

    /// How many address events the probes' rate limit has dropped, as of the last
    /// [`Self::take_losses`].
    pub fn muted_events(&self) -> u64 {
        self.counted.muted_events
    }

    /// What has been lost since the last call.
    pub fn take_losses(&mut self) -> [(Loss, u64); 3] {
        let now = self
            .counters
            .get(&0, 0)
            .map_or(self.counted, bytemuck::cast);
        let before = std::mem::replace(&mut self.counted, now);
        let misses: u64 = self.program_infos.iter().filter_map(misses).sum();
        let new_misses = misses.saturating_sub(self.counted_misses);
        self.counted_misses += new_misses;
        [
            (Loss::Ring, now.ring_drops.saturating_sub(before.ring_drops)),
            (
                Loss::Malformed,
                now.read_errors.saturating_sub(before.read_errors),
            ),
            (Loss::Recursion, new_misses),
        ]
    }
}

/// aya 0.14 parses all of the kernel's BTF when it creates a loader, which would double the
/// daemon's peak memory. It skips that if it cannot open the file, so the limit on open files is 0
/// for a moment. No other thread opens a file this early.
fn loader_without_btf() -> EbpfLoader<'static> {
    let usual = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(0),
            ..usual
        },
    );
    let mut loader = EbpfLoader::new();
    let _ = setrlimit(Resource::Nofile, usual);
    loader.btf(None);
    loader
}

/// fentry names a function by its id in the kernel's own BTF, whatever `--btf` says.
fn hooked_functions(known: Option<Vec<u8>>) -> Result<aya::Btf, ProbeError> {
    let what = "its own BTF, which fentry needs";
    let outline = known.map_or_else(|| Btf::of_kernel().map(outline), Ok);
    let outline = outline.map_err(|error| refused(what, error))?;
    aya::Btf::parse(&outline, aya::Endianness::default()).map_err(|error| refused(what, error))
}

fn outline(btf: Btf) -> Vec<u8> {
    btf.outline(&hooks::all().map(|hook| hook.function).collect::<Vec<_>>())
}

/// How often the kernel has skipped a program to avoid recursion. Kernels report this from 5.12 on.
fn misses(info: &File) -> Option<u64> {
    let mut text = [0; 1024];
    let length = info.read_at(&mut text, 0).ok()?;
    let mut lines = str::from_utf8(&text[..length]).ok()?.lines();
    lines.find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse().ok())
}

/// Tells the probes which process is the runtime, so that they report only its children's CNI
/// calls. The default value is for running without probes.
#[derive(Default)]
pub struct RuntimeFilter(Option<Array<MapData, [u8; size_of::<Runtime>()]>>);

impl RuntimeFilter {
    /// Sets the runtime's PID, and returns whether CNI calls will now be seen.
    pub fn set(&mut self, runtime: Option<u32>) -> bool {
        let Some(map) = &mut self.0 else {
            return false;
        };
        let mut write = || {
            let runtime = Runtime {
                alive_at_ns: clock::now().0.cast_unsigned(),
                pid_namespace: std::fs::metadata(OWN_PID_NAMESPACE)?.ino() as u32,
                pid: runtime.unwrap_or(0),
                node_netns: Handle::own()?.inode,
                padding: 0,
            };
            anyhow::Ok(map.set(
                0,
                bytemuck::cast::<_, [u8; size_of::<Runtime>()]>(runtime),
                0,
            )?)
        };
        let outcome = write().inspect_err(|error| warn!(%error, "CNI calls will not be seen"));
        outcome.is_ok() && runtime.is_some()
    }
}

fn take_map<M>(ebpf: &mut Ebpf, name: &str) -> Result<M, ProbeError>
where
    M: TryFrom<aya::maps::Map, Error = aya::maps::MapError>,
{
    let map = ebpf
        .take_map(name)
        .ok_or_else(|| aya::maps::MapError::InvalidName {
            name: name.to_owned(),
        });
    map.and_then(M::try_from)
        .map_err(|error| refused(name, error))
}
