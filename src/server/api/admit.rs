//! Taking a request in: who sent it, its body, and its place among the requests in flight.
//!
//! The body comes first. A request that is slow to arrive therefore has no place to keep from others, and the listener
//! may close its connection.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderMap, Method},
    middleware::Next,
    response::Response,
};
use ipnet::IpNet;

use super::{
    body::{self, Arrived},
    extract::credentials,
    problem::Refusal,
    renewals,
};
use crate::{
    model::Secret,
    server::{
        broker::Broker,
        error::Error,
        fairness::{Admission, Party},
        listener::{Connection, MAX_HEADER_BYTES},
    },
};

/// A request takes one place, and one more for each this many bytes. That bounds the memory of those in flight.
const BYTES_A_PLACE: usize = 8 << 10;
/// A stranger's request takes more memory, as Consul must first be asked who it is. A fleet that starts at once is all
/// strangers.
const PLACES_OF_A_STRANGER: usize = 2;
/// A request that waits holds some 30 KiB. Known callers get half of these places, and that must be more than the 1,000
/// that can wait at the default `rate_limit`. Callers who exceed that limit then hear so, with a 429 and not a 503.
const MAX_GENERAL_PLACES: usize = 2304;

#[derive(Clone)]
pub struct Rooms {
    broker: Arc<Broker>,
    /// For the requests that may wait for Consul. They must leave connections for the others.
    general: Admission,
    /// For renewals, and for releases by the lease key. A hanging Consul must not keep leases from being renewed.
    leases: Admission,
}

impl Rooms {
    pub fn new(broker: &Arc<Broker>, connections: usize) -> Self {
        let general = Admission::new(MAX_GENERAL_PLACES.min(connections / 2));
        Self { broker: broker.clone(), general, leases: Admission::new(connections) }
    }
}

pub async fn admit(State(rooms): State<Rooms>, request: Request, next: Next) -> Result<Response, Refusal> {
    let (mut parts, arriving) = request.into_parts();
    let connection = parts.extensions.remove::<Connection>().ok_or_else(|| Error::internal("it has no connection"))?;
    let mut arrived = body::receive(&parts.headers, arriving).await;
    let bytes = connection.now_busy();

    let source = client_address(connection.peer(), &parts.headers, &rooms.broker.settings.trusted_proxies).into();
    let credentials = credentials(&parts.headers, source);
    let route = parts.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let needs_no_consul = match (&parts.method, route) {
        (&Method::DELETE, "/v1/allocations/{id}") => credentials.token.is_none(),
        (_, route) => route == "/v1/allocations/{id}/renew",
    };
    let permit = if route == "/v1/renewals" {
        // This pays for finding out whose batch it is. It then needs a place among the batches too.
        rooms.leases.admit(Party::default().member(route).member(source), renewals::SAMPLE + bytes / BYTES_A_PLACE)
    } else if needs_no_consul {
        // These routes take no body, so it is not kept. Nobody has checked the key, so the address comes first.
        arrived = Arrived(Ok(Vec::new()));
        let party = Party::default().member(source).member(credentials.lease_key.as_ref().map(Secret::digest));
        rooms.leases.admit(party, 1 + bytes.min(MAX_HEADER_BYTES) / BYTES_A_PLACE)
    } else {
        let party = rooms.broker.auth.party_of(&credentials).await;
        let places = if party.is_known() { 1 } else { PLACES_OF_A_STRANGER };
        rooms.general.admit(party, places + bytes / BYTES_A_PLACE)
    };
    let mut permit =
        permit.ok_or_else(|| Error::Unavailable("this replica has too many requests in flight; try again".into()))?;
    // Operators may call these, and their statements are not shared between requests as the others' are.
    let is_list = matches!(route, "/v1/allocations" | "/v1/tokens" | "/v1/grants" | "/v1/audit" | "/v1/services");
    if is_list || matches!(route, "/v1/rotations" | "/v1/grants/{name}" | "/v1/policy/grant") {
        permit.take_turn().await;
    }

    parts.extensions.insert(arrived);
    parts.extensions.insert(credentials);
    Ok(permit.covering(next.run(Request::from_parts(parts, axum::body::Body::empty()))).await)
}

/// Each proxy appends the address that it was called from, and a caller can write what it likes before that. So the
/// header is read from its end, for as long as it names proxies that we trust.
fn client_address(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    let values = headers.get_all("x-forwarded-for").into_iter();
    let mut forwarded = values.flat_map(|value| value.to_str().unwrap_or_default().split(',')).rev();
    let mut address = peer.to_canonical();
    while trusted.iter().any(|proxy| proxy.contains(&address))
        && let Some(Ok(earlier)) = forwarded.next().map(|text| text.trim().parse::<IpAddr>())
    {
        address = earlier.to_canonical();
    }
    address
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trusted_proxy_is_believed_about_who_called_it() {
        let trusted = ["10.0.0.0/24".parse().unwrap()];
        for (peer, forwarded, client) in [
            ("192.0.2.1", &["192.0.2.9"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("::ffff:10.0.0.1", &["192.0.2.9"], "192.0.2.9"),
            ("10.0.0.1", &["192.0.2.66, 192.0.2.9, 10.0.0.2"], "192.0.2.9"),
            ("10.0.0.1", &["10.0.0.66", "192.0.2.9"], "192.0.2.9"),
            ("10.0.0.1", &["192.0.2.66, unknown"], "10.0.0.1"),
        ] {
            let header = |value: &&str| ("x-forwarded-for".parse().unwrap(), value.parse().unwrap());
            let headers: HeaderMap = forwarded.iter().map(header).collect();
            assert_eq!(client_address(peer.parse().unwrap(), &headers, &trusted).to_string(), client, "{forwarded:?}");
        }
    }
}
