use std::{fmt, net::IpAddr};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Family {
    #[default]
    V4,
    V6,
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// At most one IP of each family, as a pod has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ips([Option<IpAddr>; 2]);

impl Ips {
    /// `None` unless every item is an IP, and no two share a family.
    pub fn parse<'a>(items: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let mut ips = Self::default();
        for item in items {
            ips.insert(item.parse().ok()?).then_some(())?;
        }
        Some(ips)
    }

    pub fn get(self, family: Family) -> Option<IpAddr> {
        self.0[family as usize]
    }

    /// Returns false, and changes nothing, if there is an IP of that family already.
    pub fn insert(&mut self, ip: IpAddr) -> bool {
        let slot = &mut self.0[Family::of(ip) as usize];
        let free = slot.is_none();
        slot.get_or_insert(ip);
        free
    }

    pub fn only(self, is_kept: impl Fn(IpAddr) -> bool) -> Self {
        Self(self.0.map(|ip| ip.filter(|&ip| is_kept(ip))))
    }

    pub fn is_within(self, other: Self) -> bool {
        self.iter().all(|ip| other.contains(ip))
    }

    pub fn contains(self, ip: IpAddr) -> bool {
        self.get(Family::of(ip)) == Some(ip)
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn is_dual_stack(self) -> bool {
        self.0.iter().all(Option::is_some)
    }

    pub fn has_families_of(self, other: Self) -> bool {
        other.iter().all(|ip| self.get(Family::of(ip)).is_some())
    }

    pub fn iter(self) -> impl Iterator<Item = IpAddr> {
        self.0.into_iter().flatten()
    }

    pub fn in_order(self, primary: Family) -> impl Iterator<Item = IpAddr> {
        let mut ips = self.0;
        ips.rotate_left(primary as usize);
        ips.into_iter().flatten()
    }

    /// In canonical text form, `primary` first.
    pub fn ordered(self, primary: Family) -> Vec<String> {
        self.in_order(primary).map(|ip| ip.to_string()).collect()
    }
}

/// Keeps the first IP of each family.
impl FromIterator<IpAddr> for Ips {
    fn from_iter<I: IntoIterator<Item = IpAddr>>(items: I) -> Self {
        let mut ips = Self::default();
        for ip in items {
            ips.insert(ip);
        }
        ips
    }
}

impl fmt::Display for Ips {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.ordered(Family::V4).join(","))
    }
}

/// Whether another host could reach a pod at this address.
pub fn is_routable(ip: IpAddr) -> bool {
    let special = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.to_ipv4_mapped().is_some(),
    };
    !(special || ip.is_unspecified() || ip.is_loopback() || ip.is_multicast())
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an IP address; write it like 10.244.0.7 or fd00::7")]
pub struct NotAnIp(String);

/// Reads an IP as people paste it: with spaces, brackets, a zone or a prefix length, or as the
/// IPv4-mapped address that a dual-stack socket reports.
pub fn parse_ip(text: &str) -> Result<IpAddr, NotAnIp> {
    let invalid = || NotAnIp(text.chars().take(80).collect());
    let trimmed = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let (address, prefix) = trimmed.split_once('/').unwrap_or((trimmed, "0"));
    let bare = address
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or(address);
    let bare = bare.split_once('%').map_or(bare, |(ip, _zone)| ip);
    let ip: IpAddr = bare.parse().map_err(|_| invalid())?;
    match prefix.parse::<u8>() {
        Ok(length) if length <= if ip.is_ipv4() { 32 } else { 128 } => Ok(ip.to_canonical()),
        _ => Err(invalid()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_ips_however_they_are_written() {
        for (text, canonical) in [
            ("10.244.0.7/24", "10.244.0.7"),
            ("\u{feff} 10.244.0.7\r\n", "10.244.0.7"),
            ("::ffff:10.244.0.7", "10.244.0.7"),
            ("FD00:0000:0:0:0:0:0:0007", "fd00::7"),
            ("[fd00::7]/128", "fd00::7"),
            ("fd00::7%eth0", "fd00::7"),
        ] {
            assert_eq!(parse_ip(text).unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn refuses_what_is_ambiguous_or_no_ip() {
        for text in [
            "",
            "web-0",
            "10.244.0",
            "010.244.0.7",
            "10.244.0.7/33",
            "10.244.0.7/",
            "[::1",
        ] {
            assert!(parse_ip(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn orders_by_the_primary_family() {
        let ips = Ips::parse(["fd00::7", "10.0.0.7"]).unwrap();
        assert_eq!(ips.ordered(Family::V4), ["10.0.0.7", "fd00::7"]);
        assert_eq!(ips.ordered(Family::V6), ["fd00::7", "10.0.0.7"]);
    }

    #[test]
    fn two_ips_of_a_family_are_no_pod_ips() {
        assert_eq!(Ips::parse(["10.0.0.7", "10.0.0.8"]), None);
    }

    #[test]
    fn special_addresses_are_not_routable() {
        for text in [
            "127.0.0.1",
            "169.254.1.1",
            "0.0.0.0",
            "224.0.0.1",
            "::1",
            "fe80::1",
            "ff02::1",
        ] {
            assert!(!is_routable(text.parse().unwrap()), "{text}");
        }
        assert!(is_routable("fd00::7".parse().unwrap()));
    }
}
