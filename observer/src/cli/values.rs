//! Reads the values of the daemon's flags as people write them.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
pub use observer_client::values::{
    duration, interval, namespaces, object_name, qualified_name, url,
};
use observer_core::Namespaces;

const DEFAULT_PORT: u16 = 9784;

/// `None` is `off`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listen(pub Option<SocketAddr>);

pub fn listen(text: &str) -> Result<Listen> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("off") {
        return Ok(Listen(None));
    }
    let port = text
        .strip_prefix(':')
        .unwrap_or(text)
        .parse()
        .ok()
        .map(|port: u16| (Ipv6Addr::UNSPECIFIED, port).into());
    let bare_ip = || {
        text.parse()
            .ok()
            .map(|ip: IpAddr| (ip, DEFAULT_PORT).into())
    };
    let localhost = || {
        text.replace("localhost:", "127.0.0.1:")
            .parse::<SocketAddr>()
            .ok()
    };
    let address = port.or_else(bare_ip).or_else(localhost);
    Ok(Listen(Some(address.context(
        "write it like 9784, 127.0.0.1:9784, [::1]:9784 or off",
    )?)))
}

/// `None` is `never`.
#[derive(Clone, Copy)]
pub struct Timeout(pub Option<Duration>);

pub fn timeout(text: &str) -> Result<Timeout> {
    if text.trim().eq_ignore_ascii_case("never") {
        return Ok(Timeout(None));
    }
    let timeout = duration(text)
        .ok()
        .context("write it like 20m or 1h, or never")?;
    Ok(Timeout(Some(timeout)))
}

/// Parses a size in KiB, and returns it in bytes.
pub fn ring_size(text: &str) -> Result<u32> {
    let kibibytes = text
        .trim()
        .parse::<u32>()
        .ok()
        .filter(|size| size.is_power_of_two() && (4..=1 << 18).contains(size));
    Ok(kibibytes.context("give KiB as a power of two from 4 to 262144")? << 10)
}

/// Also accepts a whole taint such as `key=value:NoSchedule`, and returns its key.
pub fn taint_key(text: &str) -> Result<String> {
    let key = text.trim().split(['=', ':']).next().unwrap_or_default();
    let is_valid = |byte: u8| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte);
    ensure!(
        !key.is_empty() && key.bytes().all(is_valid),
        "write it like podip-observer/not-ready"
    );
    Ok(key.to_owned())
}

/// Merges the lists of a flag that was given several times.
pub fn joined(lists: &[Namespaces]) -> Namespaces {
    lists.iter().flat_map(Namespaces::patterns).collect()
}

pub fn namespaced_name(text: &str) -> Result<(String, String)> {
    let (namespace, name) = qualified_name(text)?;
    Ok((namespace.context("write it like kube-system/name")?, name))
}

/// Makes the path absolute, since the runtime uses it too, from another working directory.
pub fn node_path(text: &str) -> Result<PathBuf> {
    let text = text.trim();
    let path = Path::new(text.strip_prefix("unix://").unwrap_or(text));
    Ok(std::path::absolute(path)?.components().collect())
}
