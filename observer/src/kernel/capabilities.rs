//! Names the capability that is missing, where the kernel would only say EPERM.

use rustix::thread::{CapabilitySet, capabilities};

pub struct Need {
    pub name: &'static str,
    pub purpose: &'static str,
    any_of: CapabilitySet,
}

pub const NET_ADMIN: Need = Need {
    name: "NET_ADMIN",
    purpose: "read the addresses in a pod's netns",
    any_of: CapabilitySet::NET_ADMIN,
};
pub const NET_BROADCAST: Need = Need {
    name: "NET_BROADCAST",
    purpose: "hear netlink events from a pod's netns",
    any_of: CapabilitySet::NET_BROADCAST,
};
pub const BPF: Need = Need {
    name: "BPF",
    purpose: "load probes",
    any_of: CapabilitySet::BPF.union(CapabilitySet::SYS_ADMIN),
};
pub const PERFMON: Need = Need {
    name: "PERFMON",
    purpose: "attach probes",
    any_of: CapabilitySet::PERFMON.union(CapabilitySet::SYS_ADMIN),
};

pub const SYS_ADMIN: Need = Need {
    name: "SYS_ADMIN",
    purpose: "name host veths, and see IPv6-only pods early through netlink",
    any_of: CapabilitySet::SYS_ADMIN,
};

#[derive(Debug, thiserror::Error)]
#[error(
    "CAP_{name} is needed to {purpose}; run as root, or add {name} to the container's capabilities"
)]
pub struct MissingCapability {
    name: &'static str,
    purpose: &'static str,
}

impl Need {
    pub fn require(&self) -> Result<(), MissingCapability> {
        match capabilities(None) {
            Ok(sets) if !sets.effective.intersects(self.any_of) => Err(MissingCapability {
                name: self.name,
                purpose: self.purpose,
            }),
            _ => Ok(()),
        }
    }
}
