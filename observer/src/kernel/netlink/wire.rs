//! The few rtnetlink messages in use. Attributes that are not needed are skipped unread, so what
//! a newer kernel adds cannot make a message unreadable. Parsing borrows from one 32 KiB datagram.

use std::net::IpAddr;

use bytes::{Buf, BufMut};

use crate::kernel::event::{Address, Link, c_string};

pub const NETNSA_NSID: u16 = 1;
pub const NETNSA_FD: u16 = 3;
pub const IFA_TARGET_NETNSID: u16 = 10;

const HEADER: usize = 16;
/// The sizes of `rtgenmsg` (padded), `ifaddrmsg` and `ifinfomsg`.
pub const NSID_HEAD: usize = 4;
pub const ADDRESS_HEAD: usize = 8;
pub const LINK_HEAD: usize = 16;

pub struct Message<'a> {
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub body: &'a [u8],
}

pub fn request(
    kind: u16,
    flags: i32,
    sequence: u32,
    head: &[u8],
    attributes: &[(u16, &[u8])],
) -> Vec<u8> {
    let mut body = head.to_vec();
    for (name, value) in attributes {
        body.put_u16_ne(4 + value.len() as u16);
        body.put_u16_ne(*name);
        body.put_slice(value);
        body.resize(body.len().next_multiple_of(4), 0);
    }
    let mut message = Vec::with_capacity(HEADER + body.len());
    message.put_u32_ne((HEADER + body.len()) as u32);
    message.put_u16_ne(kind);
    message.put_u16_ne((libc::NLM_F_REQUEST | flags) as u16);
    message.put_u32_ne(sequence);
    message.put_u32_ne(0);
    message.put_slice(&body);
    message
}

pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let mut header = datagram.get(..HEADER)?;
        let length = header.get_u32_ne() as usize;
        let (kind, flags, sequence) = (
            header.get_u16_ne(),
            header.get_u16_ne(),
            header.get_u32_ne(),
        );
        let body = datagram.get(HEADER..length)?;
        datagram = datagram
            .get(length.next_multiple_of(4)..)
            .unwrap_or_default();
        Some(Message {
            kind,
            flags,
            sequence,
            body,
        })
    })
}

/// Yields each attribute's type and value.
pub fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let mut header = bytes.get(..4)?;
        let (length, name) = (header.get_u16_ne() as usize, header.get_u16_ne());
        let value = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((name & libc::NLA_TYPE_MASK as u16, value))
    })
}

pub fn attribute(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes).find_map(|(name, value)| (name == wanted).then_some(value))
}

fn number(attributes: &[u8], wanted: u16) -> Option<u32> {
    attribute(attributes, wanted)?.try_get_u32_ne().ok()
}

/// `None` if the netns has no nsid.
pub fn nsid(body: &[u8]) -> Option<i32> {
    number(body.get(NSID_HEAD..)?, NETNSA_NSID)?.try_into().ok()
}

pub fn address(body: &[u8]) -> Option<Address> {
    let (mut head, attributes) = body.split_at_checked(ADDRESS_HEAD)?;
    let [family, prefix_length, flags, scope] = head.get_u32().to_be_bytes();
    // On a point-to-point link IFA_ADDRESS is the peer's address, so IFA_LOCAL comes first.
    let ip = attribute(attributes, libc::IFA_LOCAL)
        .or_else(|| attribute(attributes, libc::IFA_ADDRESS))?;
    let ip = match i32::from(family) {
        libc::AF_INET => IpAddr::from(<[u8; 4]>::try_from(ip).ok()?),
        libc::AF_INET6 => IpAddr::from(<[u8; 16]>::try_from(ip).ok()?),
        _ => return None,
    };
    Some(Address {
        ip,
        prefix_length,
        interface: attribute(attributes, libc::IFA_LABEL).map(c_string),
        interface_index: Some(head.get_u32_ne()),
        flags: flags.into(),
        scope,
    })
}

pub fn link(body: &[u8]) -> Option<Link> {
    let (head, attributes) = body.split_at_checked(LINK_HEAD)?;
    let kind = attribute(attributes, libc::IFLA_LINKINFO)
        .and_then(|info| attribute(info, libc::IFLA_INFO_KIND));
    let is_pair = matches!(kind, Some(b"veth\0" | b"netkit\0"));
    Some(Link {
        index: head.get(4..)?.get_u32_ne(),
        name: c_string(attribute(attributes, libc::IFLA_IFNAME)?),
        peer_index: number(attributes, libc::IFLA_LINK).filter(|_| is_pair),
        peer_nsid: number(attributes, libc::IFLA_LINK_NETNSID).map(u32::cast_signed),
    })
}

#[cfg(test)]
pub mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};

    use super::*;

    /// As the kernel writes them.
    pub fn encode_attributes(attributes: &[(u16, Vec<u8>)]) -> Vec<u8> {
        let encode = |(name, value): &(u16, Vec<u8>)| {
            let head = [value.len() as u16 + 4, *name].map(u16::to_ne_bytes);
            [
                head.as_flattened(),
                value,
                &[0; 3][..value.len().wrapping_neg() % 4],
            ]
            .concat()
        };
        attributes.iter().flat_map(encode).collect()
    }

    /// Mixes them with some that a later kernel might add.
    fn among_unknown(known: Vec<(u16, Vec<u8>)>, unknown: &[(Index, Vec<u8>)]) -> Vec<u8> {
        let mut all = known;
        for (place, value) in unknown {
            all.push((100 + value.len() as u16, value.clone()));
            let turn = place.index(all.len());
            all.rotate_left(turn);
        }
        encode_attributes(&all)
    }

    fn point_to_point_address() -> Vec<u8> {
        let head = [
            &[libc::AF_INET as u8, 32, 0x80, 253][..],
            &3u32.to_ne_bytes(),
        ]
        .concat();
        let attributes: [(u16, &[u8]); 4] = [
            (libc::IFA_ADDRESS, &[10, 0, 0, 1]),
            (999, b"from a later kernel"),
            (libc::IFA_LOCAL, &[10, 0, 0, 7]),
            (libc::IFA_LABEL, b"eth0\0"),
        ];
        request(libc::RTM_NEWADDR, 0, 1, &head, &attributes)
    }

    #[test]
    fn reads_the_local_address_past_unknown_attributes() {
        let datagram = point_to_point_address().repeat(2);
        let found: Vec<_> = messages(&datagram)
            .filter_map(|message| address(message.body))
            .collect();
        let expected = Address {
            ip: [10, 0, 0, 7].into(),
            prefix_length: 32,
            interface: Some("eth0".into()),
            interface_index: Some(3),
            flags: 0x80,
            scope: 253,
        };
        assert_eq!(found, [expected.clone(), expected]);
    }

    #[test]
    fn a_negative_nsid_is_none() {
        let reply = |id: i32| {
            request(
                libc::RTM_NEWNSID,
                0,
                1,
                &[0; NSID_HEAD],
                &[(NETNSA_NSID, &id.to_ne_bytes())],
            )
        };
        assert_eq!(nsid(&reply(-1)[HEADER..]), None);
        assert_eq!(nsid(&reply(0)[HEADER..]), Some(0));
    }

    proptest! {
        #[test]
        fn fuzz_an_address_is_read_as_it_was_sent(
            (ip, has_peer, prefix_length, flags, scope, index) in any::<(IpAddr, bool, u8, u8, u8, u32)>(),
            interface in proptest::option::of("[a-z0-9]{1,15}"),
            unknown in vec((any::<Index>(), vec(any::<u8>(), 0..9)), 0..4),
        ) {
            let (family, octets) = match ip {
                IpAddr::V4(ip) => (2, ip.octets().to_vec()),
                IpAddr::V6(ip) => (10, ip.octets().to_vec()),
            };
            let mut known = match has_peer {
                true => vec![(1, vec![9; octets.len()]), (2, octets)],
                false => vec![(1, octets)],
            };
            known.extend(interface.iter().map(|name| (3, format!("{name}\0").into_bytes())));
            let body = [&[family, prefix_length, flags, scope][..], &index.to_ne_bytes(), &among_unknown(known, &unknown)].concat();
            let sent = Address { ip, prefix_length, interface, interface_index: Some(index), flags: flags.into(), scope };
            prop_assert_eq!(address(&body), Some(sent));
        }

        #[test]
        fn fuzz_a_link_is_read_as_it_was_sent(
            (index, parent, peer_nsid, flags_nesting) in any::<(u32, u32, Option<i32>, bool)>(),
            name in "[a-z0-9]{1,15}",
            (kind, is_pair) in prop_oneof![("veth|netkit", Just(true)), ("macvlan|vethx", Just(false))],
            unknown in vec((any::<Index>(), vec(any::<u8>(), 0..9)), 0..4),
        ) {
            let info = encode_attributes(&[(1, format!("{kind}\0").into_bytes())]);
            let mut known = vec![
                (3, format!("{name}\0").into_bytes()),
                (5, parent.to_ne_bytes().into()),
                (18 | u16::from(flags_nesting) << 15, info),
            ];
            known.extend(peer_nsid.map(|nsid| (37, nsid.to_ne_bytes().into())));
            let body = [&[0; 4][..], &index.to_ne_bytes(), &[0xff; 8], &among_unknown(known, &unknown)].concat();
            prop_assert_eq!(link(&body), Some(Link { index, name, peer_index: is_pair.then_some(parent), peer_nsid }));
        }

        /// Attributes of the kinds that are read, with values of any size, after a head of any size.
        #[test]
        fn fuzz_nothing_is_read_that_was_not_sent(
            head in vec(prop_oneof![Just(2), Just(10), any::<u8>()], 0..20),
            size in prop_oneof![Just(4usize), Just(8), Just(16), 0..20usize],
            attributes in vec((prop_oneof![1..6u16, Just(18), Just(37), any::<u16>()], prop_oneof![vec(any::<u8>(), 4), vec(any::<u8>(), 16), vec(0..9u8, 0..24)]), 0..6),
        ) {
            let mut head = head;
            head.resize(size, 0);
            let borrowed: Vec<_> = attributes.iter().map(|(name, value)| (*name, &value[..])).collect();
            let datagram = request(libc::RTM_NEWADDR, 0, 1, &head, &borrowed);
            let body = messages(&datagram).next().unwrap().body;
            let was_sent = |bytes: &[u8]| body.windows(bytes.len()).any(|window| window == bytes);
            match address(body).map(|address| address.ip) {
                Some(IpAddr::V4(ip)) => prop_assert!(body[0] == 2 && was_sent(&ip.octets())),
                Some(IpAddr::V6(ip)) => prop_assert!(body[0] == 10 && was_sent(&ip.octets())),
                None => {}
            }
            prop_assert!(link(body).is_none_or(|link| was_sent(&link.index.to_ne_bytes()) && !link.name.contains('\0')));
            prop_assert!(nsid(body).is_none_or(|nsid| nsid >= 0 && was_sent(&nsid.to_ne_bytes())));
        }

        /// The last message claims to be shorter than its header, or longer than what is left.
        #[test]
        fn fuzz_a_datagram_gives_its_messages_up_to_one_of_an_impossible_length(
            sent in vec((any::<(u16, u16, u32)>(), vec(any::<u8>(), 0..12)), 0..4),
            impossible in prop_oneof![0..16u32, 33..40u32, 33..=u32::MAX],
        ) {
            let mut datagram = Vec::new();
            for ((kind, flags, sequence), body) in &sent {
                let length = 16 + body.len() as u32;
                datagram.extend([&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &sequence.to_ne_bytes(), &[7; 4], body].concat());
                datagram.resize(datagram.len().div_ceil(4) * 4, 0);
            }
            datagram.extend([&impossible.to_ne_bytes()[..], &[0; 28]].concat());
            let read = messages(&datagram).take(9).map(|it| ((it.kind, it.flags, it.sequence), it.body.to_vec()));
            prop_assert_eq!(Vec::from_iter(read), sent);
        }
    }
}
