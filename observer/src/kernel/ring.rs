//! Drains the ring and decodes its events, none of which is longer than a header and 4 KiB.

use std::{
    io,
    net::IpAddr,
    os::fd::{AsFd, BorrowedFd},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use aya::maps::{MapData, RingBuf};
use bytemuck::try_pod_read_unaligned;
use memmap2::{MmapOptions, MmapRaw};
use observer_common::{AddressEvent, Header, MAX_VARIABLES, kind};
use observer_core::{AddressChange, Loss, Netns, Time};
use rustix::param::page_size;

use super::{
    cni::Call,
    event::{Address, Event, What, c_string},
};

/// The wait for a reserved record. A probe commits it at once, unless it is preempted.
const COMMIT_PAUSE: Duration = Duration::from_micros(20);
const CONSUMER_PAGE: usize = 0;
const PRODUCER_PAGE: usize = 1;

pub struct Ring {
    records: RingBuf<MapData>,
    /// The ring's first two pages, which start with the consumer's and the producer's position. aya
    /// does not expose them.
    positions: MmapRaw,
}

impl Ring {
    pub fn new(records: RingBuf<MapData>) -> io::Result<Self> {
        let positions = MmapOptions::new()
            .len(2 * page_size())
            .map_raw_read_only(&records)?;
        Ok(Self { records, positions })
    }

    /// Takes every record up to the producer's current position; a malformed one is `None`. It
    /// waits for a record that is reserved but not yet committed, since later records cannot be
    /// read before it.
    pub fn drain(&mut self) -> Vec<Option<Event>> {
        let end = self.position(PRODUCER_PAGE);
        let mut events = Vec::new();
        while self.position(CONSUMER_PAGE) < end {
            match self.records.next() {
                Some(record) => events.push(decode(&record)),
                None => std::thread::sleep(COMMIT_PAUSE),
            }
        }
        events
    }

    fn position(&self, page: usize) -> usize {
        let position = self.positions.as_ptr().wrapping_add(page * page_size());
        // SAFETY: the page is mapped and aligned, and the kernel and aya write this word atomically.
        unsafe { &*position.cast::<AtomicUsize>() }.load(Ordering::Acquire)
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }
}

fn decode(bytes: &[u8]) -> Option<Event> {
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
        kind::EXEC => What::Exec {
            inode: header.netns,
        },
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
        scope: event.scope,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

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
                scope: 254,
                padding: 0,
            };
            let address = Address { ip, prefix_length, interface: Some("eth0".into()), interface_index: None, flags: 0, scope: 254 };
            let what = What::Address(AddressChange::Added, Netns::Inode(7), address);
            prop_assert_eq!(decode(bytemuck::bytes_of(&event)), Some(Event { at: Time(5), what }));
        }

        /// The body is an IPv4 address if it has the size of one, and also a list of variables.
        #[test]
        fn fuzz_just_the_events_of_the_right_size_are_believed(
            kind in 0..11u32,
            size in prop_oneof![0..20usize, 54..59usize, 4110..4115usize],
        ) {
            let mut bytes = bytemuck::bytes_of(&header(kind)).to_vec();
            bytes.resize(size.saturating_sub(1), 4);
            bytes.push(0);
            let body = bytes.len().checked_sub(16);
            let is_believed = match kind {
                1 | 2 | 8 | 9 => body.is_some(),
                3..=6 => body == Some(40),
                7 => matches!(body, Some(1..=4096)),
                _ => false,
            };
            prop_assert_eq!(decode(&bytes).is_some(), is_believed);
        }
    }
}
