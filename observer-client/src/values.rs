//! Reads flag values as people write them.

use std::{env, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use observer_core::Namespaces;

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

/// Trims and lowercases a name, as kubelet does with its node's name.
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

/// Names or patterns, between commas or spaces.
pub fn namespaces(text: &str) -> Result<Namespaces> {
    let text = text.to_ascii_lowercase();
    let patterns = text.split(|it: char| it == ',' || it.is_whitespace());
    let is_valid = |byte: u8| byte.is_ascii_alphanumeric() || b"-*".contains(&byte);
    if let Some(odd) = (patterns.clone()).find(|it| it.len() > 63 || !it.bytes().all(is_valid)) {
        bail!(
            "{odd:?} is no namespace; use at most 63 letters, digits and '-', with '*' for any characters"
        );
    }
    Ok(patterns.collect())
}

/// The namespace, if one is given, and the name.
pub fn qualified_name(text: &str) -> Result<(Option<String>, String)> {
    let (namespace, name) = text.rsplit_once('/').unzip();
    let namespace = namespace.map(object_name).transpose()?;
    let name = object_name(name.unwrap_or(text))?;
    ensure!(
        !name.is_empty() && namespace.as_deref() != Some(""),
        "write it like default/web"
    );
    Ok((namespace, name))
}

/// `kubectl get nodes -o name` prints `node/NAME`.
pub fn node(text: &str) -> Result<String> {
    let text = text.trim();
    let name = object_name(text.strip_prefix("node/").unwrap_or(text))?;
    ensure!(!name.is_empty(), "give a node's name");
    Ok(name)
}

/// The name from `--node-name`, or else from `NODE_NAME`.
pub fn own_node(flag: Option<&str>) -> Result<String> {
    let variable = env::var("NODE_NAME").unwrap_or_default();
    let name = object_name(flag.unwrap_or(&variable)).context("bad NODE_NAME")?;
    ensure!(
        !name.is_empty(),
        "no node name; pass --node-name, or set NODE_NAME from spec.nodeName"
    );
    Ok(name)
}
