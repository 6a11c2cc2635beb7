//! Kubernetes' IP addresses and CIDRs. A value holds its octets, and a CIDR then its prefix length.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Function;
use super::arguments::{MISMATCH, receiver};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::golang::Quoted;

const IP: &str = "net.IP";
const CIDR: &str = "net.CIDR";
const TEST: &[&str] = &["net.IP . -> bool"];
const BAD_NETWORK: &str = "network address parse error during conversion from string";

pub const FUNCTIONS: &[Function] = &[
    Function::new("ip", &["string -> net.IP", "net.CIDR . -> net.IP"], |site, arguments| {
        let address = network(arguments)
            .map(|network| network.address)
            .or_else(|_| read_address(site, arguments))?;
        Ok(Value::tagged(site.arena(), IP, site.bytes(&octets(address))?))
    }),
    Function::new("isIP", &["string -> bool"], |site, arguments| {
        Ok(Value::Bool(parse_address(site.read(arguments)?).is_ok()))
    }),
    Function::new("ip.isCanonical", &["string -> bool"], |site, arguments| {
        Ok(Value::Bool(read_address(site, arguments)?.to_string() == site.read(arguments)?))
    }),
    Function::new("family", &["net.IP . -> int"], |_, arguments| {
        Ok(Value::Int(if address(arguments)?.is_ipv4() { 4 } else { 6 }))
    }),
    Function::new("isUnspecified", TEST, |_, arguments| {
        Ok(Value::Bool(address(arguments)?.is_unspecified()))
    }),
    Function::new("isLoopback", TEST, |_, arguments| {
        Ok(Value::Bool(address(arguments)?.is_loopback()))
    }),
    Function::new("isLinkLocalUnicast", TEST, |_, arguments| {
        Ok(Value::Bool(is_link_local(address(arguments)?)))
    }),
    Function::new("isLinkLocalMulticast", TEST, |_, arguments| {
        Ok(Value::Bool(match address(arguments)? {
            IpAddr::V4(address) => matches!(address.octets(), [224, 0, 0, _]),
            IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
        }))
    }),
    Function::new("isGlobalUnicast", TEST, |_, arguments| {
        let address = address(arguments)?;
        let is_special =
            address.is_unspecified() || address.is_loopback() || address.is_multicast();
        Ok(Value::Bool(!is_special && !is_link_local(address) && address != Ipv4Addr::BROADCAST))
    }),
    Function::new("cidr", &["string -> net.CIDR"], |site, arguments| {
        read_network(site, arguments)?.wrap(site)
    }),
    Function::new("isCIDR", &["string -> bool"], |site, arguments| {
        Ok(Value::Bool(Network::parse(site.read(arguments)?).is_ok()))
    }),
    Function::new(
        "containsIP",
        &["net.CIDR . string -> bool", "net.CIDR . net.IP -> bool"],
        |site, arguments| {
            let inner = match receiver(CIDR, arguments)?.1 {
                text @ [Value::String(_)] => {
                    parse_address(site.read(text)?).map_err(|_| MISMATCH)?
                }
                other => address(other)?,
            };
            Ok(Value::Bool(network(arguments)?.contains(inner)))
        },
    ),
    Function::new(
        "containsCIDR",
        &["net.CIDR . string -> bool", "net.CIDR . net.CIDR -> bool"],
        |site, arguments| {
            let outer = network(arguments)?;
            let other = receiver(CIDR, arguments)?.1;
            let inner = network(other).or_else(|_| read_network(site, other))?;
            site.spend(3).map(|()| {
                Value::Bool(outer.length <= inner.length && outer.contains(inner.address))
            })
        },
    ),
    Function::new("prefixLength", &["net.CIDR . -> int"], |_, arguments| {
        Ok(Value::Int(network(arguments)?.length.into()))
    }),
    Function::new("masked", &["net.CIDR . -> net.CIDR"], |site, arguments| {
        let network = network(arguments)?;
        Network { address: network.mask(network.address), ..network }.wrap(site)
    }),
    Function::new("string", &["net.IP -> string", "net.CIDR -> string"], |site, arguments| {
        match network(arguments) {
            Ok(Network { address, length }) => site.string(&format!("{address}/{length}")),
            Err(_) => site.string(&address(arguments)?.to_string()),
        }
    }),
];

#[derive(Clone, Copy)]
struct Network {
    address: IpAddr,
    length: u8,
}

impl Network {
    fn parse(text: &str) -> Result<Self, String> {
        let mistake =
            |cause: &str| format!("{BAD_NETWORK}: netip.ParsePrefix({}): {cause}", Quoted(text));
        let (address, bits) = text.rsplit_once('/').ok_or_else(|| mistake("no '/'"))?;
        let (address, is_zoned) = parse_zoned(address).map_err(|cause| mistake(&cause))?;
        if is_zoned {
            return Err(mistake("IPv6 zones cannot be present in a prefix"));
        }
        let length = bits.parse::<u64>().ok().filter(|length| length.to_string() == bits);
        let length =
            length.ok_or_else(|| mistake(&format!("bad bits after slash: {}", Quoted(bits))))?;
        if length > if address.is_ipv4() { 32 } else { 128 } {
            return Err(mistake("prefix length out of range"));
        }
        Ok(Self { address: unmapped(address, text)?, length: length as u8 })
    }

    fn wrap<'a>(self, site: &CallSite<'_, 'a>) -> Evaluated<'a> {
        Ok(Value::tagged(
            site.arena(),
            CIDR,
            site.bytes(&[octets(self.address), vec![self.length]].concat())?,
        ))
    }

    fn mask(self, address: IpAddr) -> IpAddr {
        let mask = !u128::MAX.unbounded_shr(self.length.into());
        match address {
            IpAddr::V4(address) => {
                Ipv4Addr::from_bits(address.to_bits() & (mask >> 96) as u32).into()
            }
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & mask).into(),
        }
    }

    fn contains(self, address: IpAddr) -> bool {
        self.mask(address) == self.mask(self.address)
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn from_octets<'a>(octets: &[u8]) -> Result<IpAddr, Error<'a>> {
    let short = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    short.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).map_err(|_| Error::NoOverload)
}

fn address<'a>(arguments: &[Value<'a>]) -> Result<IpAddr, Error<'a>> {
    let Value::Bytes(octets) = receiver(IP, arguments)?.0 else { return Err(Error::NoOverload) };
    from_octets(octets)
}

fn network<'a>(arguments: &[Value<'a>]) -> Result<Network, Error<'a>> {
    let Value::Bytes([octets @ .., length]) = receiver(CIDR, arguments)?.0 else {
        return Err(Error::NoOverload);
    };
    Ok(Network { address: from_octets(octets)?, length: *length })
}

fn read_address<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Result<IpAddr, Error<'a>> {
    parse_address(site.read(arguments)?).map_err(|cause| site.error(cause))
}

fn read_network<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
) -> Result<Network, Error<'a>> {
    Network::parse(site.read(arguments)?)
        .map_err(|cause| site.fail(format_args!("{BAD_NETWORK}: {cause}")))
}

fn parse_address(text: &str) -> Result<IpAddr, String> {
    match parse_zoned(text) {
        Ok((address, false)) => unmapped(address, text),
        Ok((_, true)) => Err(format!("IP address {} with zone value is not allowed", Quoted(text))),
        Err(cause) => Err(format!(
            "IP Address {} parse error during conversion from string: {cause}",
            Quoted(text)
        )),
    }
}

fn unmapped(address: IpAddr, text: &str) -> Result<IpAddr, String> {
    if address.to_canonical() == address {
        Ok(address)
    } else {
        Err(format!("IPv4-mapped IPv6 address {} is not allowed", Quoted(text)))
    }
}

/// The address, and whether a zone follows it.
fn parse_zoned(text: &str) -> Result<(IpAddr, bool), String> {
    let zoned =
        text.split_once('%').filter(|(address, zone)| address.contains(':') && !zone.is_empty());
    let address = zoned.map_or(text, |(address, _)| address).parse().map_err(|_| {
        let cause =
            text.matches(['.', ':']).next().filter(|mark| *mark == ".").map(|_| ipv4_mistake(text));
        format!("ParseAddr({}): {}", Quoted(text), cause.as_deref().unwrap_or("unable to parse IP"))
    })?;
    Ok((address, zoned.is_some()))
}

/// Go's words for the first thing that is wrong.
fn ipv4_mistake(text: &str) -> String {
    let mut rest = text;
    let mut before = text;
    for place in 0..4 {
        let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let at = |cause: &str, rest| format!("{cause} (at {})", Quoted(rest));
        let cause = match after.strip_prefix('.') {
            _ if digits.len() > 1 && digits.starts_with('0') => {
                "IPv4 field has octet with leading zero"
            }
            _ if !digits.is_empty() && digits.parse::<u8>().is_err() => "IPv4 field has value >255",
            None if !after.is_empty() => &at("unexpected character", after),
            _ if digits.is_empty() => &at(
                "IPv4 field must have at least one digit",
                if after.is_empty() { before } else { after },
            ),
            None => "IPv4 address too short",
            Some(next) if place < 3 || next.is_empty() => {
                (rest, before) = (next, after);
                continue;
            }
            Some(_) => "IPv4 address too long",
        };
        return cause.to_owned();
    }
    "IPv4 field must have at least one digit (at \".\")".to_owned()
}
