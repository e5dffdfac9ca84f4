//! Strangers on a public route: where they are, and how often they may ask.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use actix_web::HttpRequest;
use ipnet::IpNet;
use parking_lot::Mutex;

use super::Auth;
use crate::api::{Code, Problem};
use crate::config::Config;
use crate::http::Result;
use crate::model::Rate;

const MOST_ADDRESSES: usize = 100_000;

pub struct PublicGate {
    trusted_proxies: Vec<IpNet>,
    rate: Rate,
    debts: Mutex<Debts>,
}

/// When each address will have its whole allowance again.
struct Debts {
    paid_at: HashMap<IpAddr, Instant>,
    swept_at: Instant,
}

impl Auth {
    /// The caller's address, as far as trusted proxies vouch for it. One subscriber has a whole /64 of IPv6.
    pub fn client_address(&self, request: &HttpRequest) -> IpAddr {
        match self.public.client_of(request) {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        }
    }

    pub(super) fn admit_stranger(&self, request: &HttpRequest) -> Result<()> {
        if self.is_open() {
            super::origin::check_is_own_page(request.headers())?;
        }
        let PublicGate { rate, debts, .. } = &self.public;
        if debts.lock().charge(self.client_address(request), *rate, Instant::now()) {
            return Ok(());
        }
        Err(Problem::new(
            Code::Overloaded,
            format_args!("one address may send {} requests in {}", rate.limit, rate.per),
        ))
    }
}

impl PublicGate {
    pub fn new(config: &Config) -> Self {
        let trusted_proxies = config.trusted_proxies.iter().map(|network| network.0).collect();
        let debts = Mutex::new(Debts { paid_at: HashMap::new(), swept_at: Instant::now() });
        Self { trusted_proxies, rate: config.public_rate, debts }
    }

    pub fn client_of(&self, request: &HttpRequest) -> IpAddr {
        let peer = request.peer_addr().map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip());
        let lines = request.headers().get_all("x-forwarded-for").map(|line| line.to_str().unwrap_or_default());
        client(peer, lines.flat_map(|line| line.split(',')).rev(), &self.trusted_proxies)
    }
}

/// Each proxy appends the address that it saw, and anything before that is the client's own invention. So this walks
/// back from the nearest hop for as long as it is a trusted one.
fn client<'a>(peer: IpAddr, nearest_first: impl Iterator<Item = &'a str>, trusted: &[IpNet]) -> IpAddr {
    let parse = |hop: &str| hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok();
    let mut client = peer.to_canonical();
    for hop in nearest_first.map_while(|hop| parse(hop.trim())) {
        if !trusted.iter().any(|network| network.contains(&client)) {
            break;
        }
        client = hop.to_canonical();
    }
    client
}

impl Debts {
    /// Each request costs `per / limit` of time, and an address may owe up to `per`.
    fn charge(&mut self, address: IpAddr, Rate { limit, per }: Rate, now: Instant) -> bool {
        if now > self.swept_at + Duration::from_secs(1) {
            self.paid_at.retain(|_, at| *at > now);
            self.swept_at = now;
        }
        let known = self.paid_at.get(&address).copied();
        let paid_at = known.unwrap_or(now).max(now) + per.0 / limit.unsigned_abs();
        let is_allowed = paid_at <= now + per.0 && (known.is_some() || self.paid_at.len() < MOST_ADDRESSES);
        if is_allowed {
            self.paid_at.insert(address, paid_at);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Span;

    #[test]
    fn only_trusted_proxies_are_believed() {
        let trusted = ["10.0.0.0/8".parse().unwrap()];
        let seen = |peer: &str, header: &str| client(peer.parse().unwrap(), header.rsplit(','), &trusted).to_string();
        assert_eq!(seen("192.0.2.1", "198.51.100.7"), "192.0.2.1");
        assert_eq!(seen("10.0.0.1", "203.0.113.9, 198.51.100.7, 10.0.0.2"), "198.51.100.7");
        assert_eq!(seen("::ffff:10.0.0.1", "198.51.100.7:4711"), "198.51.100.7");
        assert_eq!(seen("10.0.0.1", "198.51.100.7, unknown"), "10.0.0.1");
    }

    #[test]
    fn an_address_gets_its_burst_and_then_its_rate_and_is_forgotten() {
        let (start, rate) = (Instant::now(), Rate { limit: 10, per: Span::secs(10) });
        let mut debts = Debts { paid_at: HashMap::new(), swept_at: start };
        let mut admitted = |host: u8, after: u64| {
            let now = start + Duration::from_secs(after);
            (0..100).filter(|_| debts.charge([192, 0, 2, host].into(), rate, now)).count()
        };
        assert_eq!([admitted(1, 0), admitted(2, 0), admitted(1, 3), admitted(1, 60)], [10, 10, 3, 10]);
        assert_eq!(debts.paid_at.len(), 1);
    }
}
