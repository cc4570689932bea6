//! Reads flag values as people write them.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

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

/// Like `500ms`, `30s` or `1m30s`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    let with_unit = || text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    seconds()
        .or_else(with_unit)
        .context("write it like 500ms, 30s or 5m")
}

pub fn interval(text: &str) -> Result<Duration> {
    let interval = duration(text)?;
    ensure!(interval >= Duration::from_secs(1), "it must be at least 1s");
    Ok(interval)
}

/// In KiB; returns bytes.
pub fn ring_size(text: &str) -> Result<u32> {
    let kibibytes = text
        .trim()
        .parse::<u32>()
        .ok()
        .filter(|size| size.is_power_of_two() && (4..=1 << 18).contains(size));
    Ok(kibibytes.context("give KiB as a power of two from 4 to 262144")? << 10)
}

/// A bare `host:port` means HTTPS.
pub fn url(text: &str) -> Result<http::Uri> {
    let text = text.trim();
    let url = if text.contains("://") {
        text.parse()
    } else {
        format!("https://{text}").parse::<http::Uri>()
    };
    let url = url
        .ok()
        .filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some());
    url.context("write it like https://10.0.0.1:6443")
}

/// Kubelet trims and lowercases a node's name too.
pub fn object_name(text: &str) -> Result<String> {
    let name = text.trim().to_ascii_lowercase();
    let is_valid = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    ensure!(
        is_valid && name.len() <= 253,
        "a name has only letters, digits, '-' and '.'"
    );
    Ok(name)
}

/// The namespace, if one is given, and the name.
pub fn pod(text: &str) -> Result<(Option<String>, String)> {
    let (namespace, name) = text.rsplit_once('/').unzip();
    let namespace = namespace.map(object_name).transpose()?;
    let name = object_name(name.unwrap_or(text))?;
    ensure!(
        !name.is_empty() && namespace.as_deref() != Some(""),
        "write it like default/web"
    );
    Ok((namespace, name))
}

/// A whole taint, as `kubectl taint` takes it, counts as its key.
pub fn taint_key(text: &str) -> Result<String> {
    let key = text.trim().split(['=', ':']).next().unwrap_or_default();
    let is_valid = |byte: u8| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte);
    ensure!(
        !key.is_empty() && key.bytes().all(is_valid),
        "write it like podip-observer/not-ready"
    );
    Ok(key.to_owned())
}
