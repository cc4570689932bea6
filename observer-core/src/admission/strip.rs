//! Drops the daemon's annotations when anybody else adds them, and undoes changes to them. Denying
//! such writes would break restores and copied pods. Removing one is allowed, which `cleanup` needs.
//!
//! Only the chart knows the daemon's service account. It gives the webhook and the policy a match
//! condition that skips the daemon's writes, so every request that gets here is somebody else's.

use serde_json::Value;

use super::Request;
use crate::{
    Key,
    model::json_patch::{add, annotation_path, remove},
};

pub fn patch(request: &Request) -> Vec<Value> {
    let old = |key| request.old_object.as_ref()?.metadata.annotations.get(key);
    let new = |key| request.object.metadata.annotations.get(key);
    let changed = |key| new(key).filter(|&value| old(key) != Some(value));
    // Calico's and AWS's keys are undone too if they match a forged receipt. Once the receipt is
    // gone, the daemon could no longer tell that they were copied.
    let is_forged = |&key: &Key| match (changed(key), changed(Key::PodIps)) {
        (Some(_), _) if Key::OWN.contains(&key) => true,
        (Some(value), Some(receipt)) => items(value).all(|item| receipt_lists(receipt, item)),
        _ => false,
    };
    let undo = |key| match old(key) {
        Some(value) => add(&annotation_path(key), value.into()),
        None => remove(&annotation_path(key)),
    };
    Key::ALL.into_iter().filter(is_forged).map(undo).collect()
}

fn receipt_lists(receipt: &str, item: &str) -> bool {
    let prefix_lengths = ["", "/32", "/128"];
    let is_ip = |ip| (item.strip_prefix(ip)).is_some_and(|rest| prefix_lengths.contains(&rest));
    !item.is_empty() && items(receipt).any(is_ip)
}

/// A pod has at most two IPs, so a longer list is split no further.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.splitn(3, ',').map(str::trim)
}
