//! An IP that a pod once had is not enough. A daemon may announce one only for the sandbox that has
//! it, or that had it so recently that the daemon cannot have heard otherwise.

use std::net::IpAddr;

use serde_json::Value;

use super::{Check, Oracle, promise};
use crate::{agenda::ms, world::World};

impl Oracle {
    pub(super) fn is_fresh(&self, world: &World, sandbox: usize, ip: IpAddr) -> Check {
        let held_at = world.last_held_at(sandbox, ip);
        promise!(
            NoWrongIp,
            held_at >= Some(self.daemon.started_at) && !self.daemon.heard_del.contains(&sandbox),
            "{ip} is announced for s{sandbox}, which this daemon knows to have lost it at {held_at:?}"
        );
        promise!(
            NoWrongIp,
            !world.history.is_calm() || held_at.is_some_and(|at| world.now < at + ms(20)),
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
