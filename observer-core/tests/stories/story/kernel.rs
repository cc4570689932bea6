//! What the kernel tells of a sandbox.

use std::net::IpAddr;

use observer_core::*;

pub fn addresses(list: &str) -> Vec<IpAddr> {
    list.split_terminator(',')
        .map(|ip| ip.parse().unwrap())
        .collect()
}

pub fn pod_of(sandbox: &str) -> PodRef {
    let name = sandbox.trim_end_matches(char::is_numeric);
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    PodRef {
        name: PodName::new(namespace, name),
        uid: name.into(),
    }
}

pub fn netns(sandbox: &str) -> NetnsIds {
    let inode = sandbox.bytes().fold(0u32, |sum, byte| {
        sum.wrapping_mul(131).wrapping_add(byte.into())
    });
    NetnsIds {
        inode,
        nsid: inode.cast_signed(),
    }
}

pub fn add(sandbox: &str) -> Event {
    added_at(sandbox, Time(0))
}

pub fn added_at(sandbox: &str, at: Time) -> Event {
    Event::Add(CniAdd {
        sandbox: sandbox.into(),
        pod: pod_of(sandbox),
        netns_path: sandbox.into(),
        netns: Some(netns(sandbox)),
        at,
    })
}

pub fn address(sandbox: &str, change: AddressChange, ip: &str) -> Event {
    let netns = Netns::Inode(netns(sandbox).inode);
    Event::Address(AddressEvent {
        netns,
        change,
        ip: ip.parse().unwrap(),
        at: Time(0),
    })
}

pub fn exec(sandbox: &str) -> Event {
    Event::Exec {
        inode: netns(sandbox).inode,
        at: Time(0),
    }
}

pub fn contents(sandbox: &str, usable: &str, failed_dad: &str) -> Contents {
    Contents::Addresses {
        netns: netns(sandbox),
        usable: addresses(usable),
        failed_dad: addresses(failed_dad),
    }
}
