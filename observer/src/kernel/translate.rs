//! Converts the kernel's events to the core's, and drops those that concern no pod's IP.

use observer_core::{AddressEvent, CniAdd, Event, LinkChange, Netns, PRIMARY_INTERFACE, Time};

use super::{cni::Call, event, event::What, lookup::Lookup};

pub fn translate(event::Event { at, what }: event::Event, lookup: &mut Lookup) -> Option<Event> {
    match what {
        What::Cni(call) if call.is_for_primary_interface() => translate_call(&call, at, lookup),
        // A new netns with this inode proves that the previous one is gone, in case that event was
        // missed.
        What::NetnsGone(netns) | What::NetnsCreated(netns @ Netns::Inode(_)) => {
            Some(Event::NetnsGone(netns))
        }
        What::Cni(_) | What::NetnsCreated(Netns::Nsid(_)) => None,
        What::Exec { inode } => Some(Event::Exec { inode, at }),
        What::Address(change, netns, address) => {
            let is_primary = (address.interface.as_ref()).is_none_or(|it| it == PRIMARY_INTERFACE);
            let ip = address.ip;
            (is_primary && address.could_be_pod_ip() && netns != Netns::Inode(lookup.own_netns))
                .then_some(Event::Address(AddressEvent {
                    netns,
                    change,
                    ip,
                    at,
                }))
        }
        What::HostLink { link, is_deleted } => Some(Event::HostLink(LinkChange {
            index: link.index,
            name: (!is_deleted).then(|| link.name.into()),
            peer_nsid: link.peer_nsid,
        })),
        What::Lost { stage, count } => Some(Event::Lost { stage, count }),
    }
}

fn translate_call(call: &Call, at: Time, lookup: &mut Lookup) -> Option<Event> {
    let sandbox = call.sandbox()?.into();
    match call.command()? {
        "ADD" => {
            let path = call.netns_path()?;
            Some(Event::Add(CniAdd {
                sandbox,
                pod: call.pod()?,
                netns_path: path.into(),
                netns: lookup.resolve(path).ok().flatten().map(|(_, ids)| ids),
                at,
            }))
        }
        "DEL" => Some(Event::Del(sandbox)),
        _ => None,
    }
}
