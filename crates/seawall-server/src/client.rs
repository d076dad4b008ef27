//! Who a request is from, for the limits that each client has.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use serde::Deserialize;

/// A named token, or else a client's address. For IPv6 it is the /64, since one host can use a whole network of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Who {
    Address(IpAddr),
    Token(u64),
}

impl Who {
    /// Stands for every client while none has limits.
    pub(crate) const ANYONE: Self = Self::Address(IpAddr::V4(Ipv4Addr::UNSPECIFIED));

    pub(crate) fn named(token: &str) -> Self {
        Self::Token(BuildHasherDefault::<DefaultHasher>::new().hash_one(token))
    }

    pub(crate) fn at(address: IpAddr) -> Self {
        Self::Address(match address.to_canonical() {
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
            v4 => v4,
        })
    }
}

/// The addresses whose `X-Forwarded-For` is believed.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct TrustedProxies(Vec<IpNet>);

impl TryFrom<Vec<String>> for TrustedProxies {
    type Error = String;

    fn try_from(texts: Vec<String>) -> Result<Self, String> {
        let parse = |text: &String| {
            let one = text.parse().map(|address: IpAddr| address.to_canonical().into());
            one.or_else(|_| text.parse()).map_err(|_| {
                format!("{text:?} is not a proxy's address; write it as 10.0.0.7 or 10.0.0.0/8")
            })
        };
        texts.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}

impl TrustedProxies {
    /// Each proxy adds, on the right, the address that it was called from. So the client is the
    /// first from the right that is not a trusted proxy, and all that lies left of it is hearsay.
    pub(crate) fn client<'a>(
        &self,
        peer: IpAddr,
        forwarded_for: impl DoubleEndedIterator<Item = &'a [u8]>,
    ) -> Who {
        let mut hops = forwarded_for.rev().flat_map(|line| line.rsplit(|byte| *byte == b','));
        let mut client = peer.to_canonical();
        while self.0.iter().any(|network| network.contains(&client))
            && let Some(hop) = hops.next().and_then(address)
        {
            client = hop.to_canonical();
        }
        Who::at(client)
    }
}

/// Some proxies add the port, or put brackets around IPv6.
fn address(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let with_port = hop.parse().map(|socket: SocketAddr| socket.ip());
    with_port.or_else(|_| hop.trim_matches(['[', ']']).parse()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_is_the_first_stranger_from_the_right() {
        let trusted = TrustedProxies::try_from(vec!["10.0.0.0/8".into(), "::1".into()]).unwrap();
        for (peer, lines, client) in [
            ("192.0.2.1", &["192.0.2.9"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &["192.0.2.8, 192.0.2.9 ,10.0.0.2"], "192.0.2.9"),
            ("::ffff:10.0.0.1", &["192.0.2.8", "192.0.2.9:4711"], "192.0.2.9"),
            ("::1", &["[2001:db8::7]:80"], "2001:db8::8"),
            ("::1", &["[2001:db8::7]"], "2001:db8::8"),
            ("10.0.0.1", &["192.0.2.8, unknown, 10.0.0.2"], "10.0.0.2"),
        ] {
            let found = trusted.client(peer.parse().unwrap(), lines.iter().map(|it| it.as_bytes()));
            assert_eq!(found, Who::at(client.parse().unwrap()), "{peer} {lines:?}");
        }
    }
}
