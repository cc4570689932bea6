//! Decodes the ring's events, none of which is longer than a header and 4 KiB.

use std::net::IpAddr;

use bytemuck::try_pod_read_unaligned;
use observer_common::{AddressEvent, Header, MAX_VARIABLES, kind};

use super::{
    cni::Call,
    event::{Address, AddressChange, Event, Netns, What, c_string},
};
use crate::model::{Loss, Time};

pub fn decode(bytes: &[u8]) -> Option<Event> {
    let (header, rest) = bytes.split_at_checked(size_of::<Header>())?;
    let header: Header = try_pod_read_unaligned(header).ok()?;
    let netns = Netns::Inode(header.netns);
    let address = |change| Some(What::Address(change, netns, decode_address(bytes)?));
    let what = match header.kind {
        kind::NETNS_CREATED => What::NetnsCreated(netns),
        kind::NETNS_GONE => What::NetnsGone(netns),
        kind::ADDRESS_ADDED => address(AddressChange::Added)?,
        kind::ADDRESS_REMOVED => address(AddressChange::Removed)?,
        kind::DAD_COMPLETED => address(AddressChange::DadCompleted)?,
        kind::DAD_FAILED => address(AddressChange::DadFailed)?,
        kind::CNI_EXEC if rest.len() <= MAX_VARIABLES => What::Cni(Call::parse(rest)?),
        kind::CNI_EXEC_TRUNCATED => What::Lost {
            stage: Loss::Truncated,
            count: 1,
        },
        _ => return None,
    };
    Some(Event {
        at: Time(header.time_ns.try_into().ok()?),
        what,
    })
}

fn decode_address(bytes: &[u8]) -> Option<Address> {
    let event: AddressEvent = try_pod_read_unaligned(bytes).ok()?;
    let ip = match event.version {
        4 => IpAddr::from(*event.address.first_chunk::<4>()?),
        6 => IpAddr::from(event.address),
        _ => return None,
    };
    Some(Address {
        ip,
        prefix_length: event.prefix_length,
        interface: Some(c_string(&event.interface)),
        interface_index: None,
        flags: event.flags,
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn header(kind: u32) -> Header {
        Header {
            time_ns: 5,
            kind,
            netns: 7,
        }
    }

    proptest! {
        #[test]
        fn addresses_survive_the_ring(ip: IpAddr, prefix_length: u8) {
            let (version, mut octets) = match ip {
                IpAddr::V4(ip) => (4, ip.octets().to_vec()),
                IpAddr::V6(ip) => (6, ip.octets().to_vec()),
            };
            octets.resize(16, 0);
            let event = AddressEvent {
                header: header(kind::ADDRESS_ADDED),
                address: octets.try_into().unwrap(),
                interface: *b"eth0\0stale bytes",
                flags: 0,
                version,
                prefix_length,
                padding: [0; 2],
            };
            let address = Address { ip, prefix_length, interface: Some("eth0".into()), interface_index: None, flags: 0 };
            let what = What::Address(AddressChange::Added, Netns::Inode(7), address);
            prop_assert_eq!(decode(bytemuck::bytes_of(&event)), Some(Event { at: Time(5), what }));
        }

        #[test]
        fn only_events_of_the_right_size_are_believed(kind in 0..10u32, body in prop_oneof![vec(any::<u8>(), 0..48), vec(0..3u8, 4000..4200)], cut in 0..20usize) {
            let bytes = [bytemuck::bytes_of(&header(kind)), &body].concat();
            let bytes = &bytes[..bytes.len().saturating_sub(cut)];
            match decode(bytes).map(|event| event.what) {
                Some(What::Address(..)) => prop_assert_eq!(bytes.len(), size_of::<AddressEvent>()),
                Some(What::Cni(_)) => prop_assert!(bytes.len() <= size_of::<Header>() + MAX_VARIABLES),
                Some(_) => prop_assert!(bytes.len() >= size_of::<Header>()),
                None => {}
            }
        }
    }
}
