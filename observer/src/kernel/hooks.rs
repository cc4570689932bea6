//! The kernel functions that the fentry and kprobe tiers hook. None is a stable interface, so each
//! one's prototype is checked before its arguments are believed.

use observer_core::Tier;

use super::{
    btf::{Btf, BtfError},
    source::Options,
};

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

/// Without all of these, IPv6 is heard through netlink.
pub const IPV6: [Hook; 3] = [
    Hook {
        function: "inet6addr_notifier_call_chain",
        program: "addr6",
        prototype: "(int, *void)",
    },
    Hook {
        function: "addrconf_dad_completed",
        program: "dad_ok",
        prototype: "(*inet6_ifaddr",
    },
    Hook {
        function: "addrconf_dad_stop",
        program: "dad_end",
        prototype: "(*inet6_ifaddr, int)",
    },
];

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

pub type HookReport = (&'static str, Result<String, HookError>);

/// Each hooked function, with its prototype or what is wrong with it.
pub fn describe_hooks(options: &Options) -> Result<Vec<HookReport>, BtfError> {
    let btf = Btf::find(&options.host, options.btf.as_deref())?;
    Ok(REQUIRED
        .iter()
        .chain(&IPV6)
        .map(|hook| (hook.function, hook.check(&btf)))
        .collect())
}
