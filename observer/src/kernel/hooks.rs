//! The kernel functions that the fentry and kprobe tiers hook. None is a stable interface, so each
//! one's prototype is checked against BTF before a probe reads its arguments.

use observer_core::Tier;

use super::btf::Btf;

pub struct Hook {
    pub function: &'static str,
    program: &'static str,
    /// What the prototype must start with. Later arguments are not read.
    prototype: &'static str,
}

pub const REQUIRED: [Hook; 3] = [
    Hook {
        function: "copy_net_ns",
        program: "ns_new",
        prototype: "(int, *user_namespace, *net) -> *net",
    },
    Hook {
        function: "proc_net_ns_exit",
        program: "ns_gone",
        prototype: "(*net)",
    },
    Hook {
        function: "fib_inetaddr_event",
        program: "addr4",
        prototype: "(*notifier_block, int, *void)",
    },
];

/// If either of these cannot be hooked, IPv6 addresses are read from netlink instead.
const IPV6: [Hook; 2] = [
    Hook {
        function: "inet6addr_notifier_call_chain",
        program: "addr6",
        prototype: "(int, *void)",
    },
    Hook {
        function: "addrconf_dad_stop",
        program: "dad_end",
        prototype: "(*inet6_ifaddr, int)",
    },
];

/// Optional: compilers often inline this function, and only `trace` shows its events.
const DAD_COMPLETED: Hook = Hook {
    function: "addrconf_dad_completed",
    program: "dad_ok",
    prototype: "(*inet6_ifaddr",
};

pub fn all() -> impl Iterator<Item = &'static Hook> {
    REQUIRED.iter().chain(&IPV6).chain([&DAD_COMPLETED])
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum HookError {
    #[error("the kernel's BTF has no function {0}")]
    Missing(&'static str),
    #[error("{function} is {found} in this kernel, which the probe does not understand")]
    Changed {
        function: &'static str,
        found: String,
    },
}

impl Hook {
    pub fn program(&self, tier: Tier) -> String {
        format!(
            "podip_{}_{}",
            if tier == Tier::Fentry { 'f' } else { 'k' },
            self.program
        )
    }

    /// Returns the prototype.
    pub fn check(&self, btf: &Btf) -> Result<String, HookError> {
        match btf.prototype(self.function) {
            Some(found) if found.starts_with(self.prototype) => Ok(found),
            Some(found) => Err(HookError::Changed {
                function: self.function,
                found,
            }),
            None => Err(HookError::Missing(self.function)),
        }
    }
}

/// Whether the kernel's BTF allows each group of hooks.
#[derive(Clone)]
pub struct Support {
    pub required: Result<(), HookError>,
    pub ipv6: Result<(), String>,
    pub dad_completed: Result<(), String>,
}

/// The optional hooks that a BPF tier runs without, each with the reason.
#[derive(Debug, Default, PartialEq)]
pub struct Unattached {
    pub ipv6: Option<String>,
    pub dad_completed: Option<String>,
}

impl Support {
    pub fn of(btf: &Btf) -> Self {
        let check = |hooks: &[Hook]| hooks.iter().try_for_each(|hook| hook.check(btf).map(drop));
        Self {
            required: check(&REQUIRED),
            ipv6: check(&IPV6).map_err(|error| error.to_string()),
            dad_completed: check(&[DAD_COMPLETED]).map_err(|error| error.to_string()),
        }
    }

    /// Calls `attach` for each optional group that the kernel supports.
    pub fn attach_optional(
        &self,
        mut attach: impl FnMut(&[Hook]) -> Result<(), String>,
    ) -> Unattached {
        let ipv6 = self.ipv6.clone().and_then(|()| attach(&IPV6));
        // Its probe reads the same kernel structs as the IPv6 probes, so it needs what they need.
        let dad_completed =
            (self.dad_completed.clone().and(ipv6.clone())).and_then(|()| attach(&[DAD_COMPLETED]));
        Unattached {
            ipv6: ipv6.err(),
            dad_completed: dad_completed.err(),
        }
    }
}

/// What `check` shows of one hook.
pub struct HookReport {
    pub function: &'static str,
    /// The function's prototype, or why the function is not hooked.
    pub outcome: Result<String, String>,
    /// What happens on a kernel where it is not hooked.
    pub fallback: &'static str,
}

pub fn describe_hooks(btf: &Btf, unattached: &Unattached) -> Vec<HookReport> {
    let netlink = "netlink stands in for this hook";
    let only_trace = "only trace uses this hook, to show dadCompleted";
    let groups = [
        (&REQUIRED[..], &None, netlink),
        (&IPV6, &unattached.ipv6, netlink),
        (&[DAD_COMPLETED], &unattached.dad_completed, only_trace),
    ];
    let mut reports = Vec::new();
    for (hooks, failure, fallback) in groups {
        reports.extend(hooks.iter().map(|hook| {
            HookReport {
                function: hook.function,
                outcome: (hook.check(btf).map_err(|error| error.to_string()))
                    .and_then(|prototype| failure.clone().map_or(Ok(prototype), Err)),
                fallback,
            }
        }));
    }
    reports
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kernel's BTF has every function, and attaching to `refused` fails.
    fn attach_all_but(refused: &str) -> (Vec<&'static str>, Unattached) {
        let support = Support {
            required: Ok(()),
            ipv6: Ok(()),
            dad_completed: Ok(()),
        };
        let mut attached = Vec::new();
        let unattached = support.attach_optional(|hooks| {
            if hooks.iter().any(|hook| hook.function == refused) {
                return Err("refused".into());
            }
            attached.extend(hooks.iter().map(|hook| hook.program));
            Ok(())
        });
        (attached, unattached)
    }

    #[test]
    fn a_refused_dad_completed_hook_keeps_the_other_ipv6_hooks() {
        let (attached, unattached) = attach_all_but("addrconf_dad_completed");
        assert_eq!(attached, ["addr6", "dad_end"]);
        assert_eq!(unattached.ipv6, None);
        assert_eq!(unattached.dad_completed.as_deref(), Some("refused"));
    }

    #[test]
    fn dad_completed_is_attached_only_beside_the_other_ipv6_hooks() {
        assert_eq!(attach_all_but("").0, ["addr6", "dad_end", "dad_ok"]);
        assert!(attach_all_but("addrconf_dad_stop").0.is_empty());
    }
}
