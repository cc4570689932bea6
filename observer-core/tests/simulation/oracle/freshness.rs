//! An IP that a pod once had is not enough. A daemon may announce one only for the sandbox that has
//! it, or that had it so recently that the daemon cannot have heard otherwise.

use std::net::IpAddr;

use serde_json::Value;

use super::{Check, Exemption, Oracle, promise};
use crate::{agenda::ms, history::Quirk, world::World};

impl Oracle {
    pub(super) fn is_fresh(&self, world: &World, sandbox: usize, ip: IpAddr) -> Check {
        let held_at = world.last_held_at(sandbox, ip);
        promise!(
            NoWrongIp,
            held_at >= Some(self.daemon.started_at) && !self.daemon.heard_del.contains(&sandbox),
            "{ip} is announced for s{sandbox}, which this daemon knows to have lost it at {held_at:?}"
        );
        let is_stale = world.history.is_calm() && held_at.is_none_or(|at| world.now >= at + ms(20));
        let is_excused = is_stale && looks_moved(world, sandbox, ip);
        promise!(
            NoWrongIp,
            self.exemptions
                .excuse(Exemption::IpWasTakenBackAfterSeal, is_excused)
                || !is_stale,
            "{ip} is announced for s{sandbox}, which lost it at {held_at:?}, though nothing lags"
        );
        Ok(())
    }

    /// IPs that a patch puts in the status must be those of the sandbox that its claim names.
    pub(super) fn patch_is_fresh(&self, world: &World, pod: usize, patch: &Value) -> Check {
        let operations = || patch.as_array().into_iter().flatten();
        let value = |op: &str, path: &str| {
            let found = operations().find(|it| it["op"] == op && it["path"] == path);
            found.map_or(&Value::Null, |it| &it["value"])
        };
        let ips = |list: &Value| {
            let entries = list.as_array().into_iter().flatten();
            Vec::from_iter(entries.filter_map(|it| it["ip"].as_str()?.parse::<IpAddr>().ok()))
        };
        let before = ips(value("test", "/status/podIPs"));
        let claimed = operations().filter(|it| it["op"] == "add").find_map(|it| {
            let message = it["value"]["message"]
                .as_str()
                .or(it["value"][0]["message"].as_str())?;
            message
                .strip_prefix("sandbox=s")?
                .split(' ')
                .next()?
                .parse::<usize>()
                .ok()
        });
        for ip in ips(value("add", "/status/podIPs"))
            .into_iter()
            .filter(|ip| !before.contains(ip))
        {
            let sandbox = claimed.filter(|&it| world.sandboxes[it].pod == pod);
            promise!(
                NoWrongIp,
                sandbox.is_some(),
                "{ip} is written to p{pod} for {claimed:?}, which is no sandbox of it"
            );
            self.is_fresh(world, sandbox.expect("it was promised"), ip)?;
        }
        Ok(())
    }
}

/// The plugin has taken the IP back and put none in its place, and the sandbox may have been sealed by then.
pub(super) fn looks_moved(world: &World, sandbox: usize, ip: IpAddr) -> bool {
    let it = &world.sandboxes[sandbox];
    let may_be_sealed_soon = it.plan.has(Quirk::HelperExecsTooSoon) || !world.history.is_calm();
    let has_family = it
        .result
        .iter()
        .any(|other| other.is_ipv4() == ip.is_ipv4());
    may_be_sealed_soon && it.given.contains(&ip) && !has_family && !it.got_del
}
