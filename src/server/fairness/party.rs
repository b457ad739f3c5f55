//! Who a piece of work is counted for.
//!
//! A caller that is *known*, as Consul has accepted its credential, is a party of its own. A *stranger* can make up any
//! number of credentials, but not of addresses. So all strangers together get one share beside the known callers, each
//! address gets a share of that, and each credential a share of its address's.

use std::{
    hash::{BuildHasher, Hash, Hasher, RandomState},
    net::IpAddr,
    sync::LazyLock,
};

/// Secret and random, so that nobody can choose a name that falls into another's share.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// The address that a request came from. Addresses of one network hash alike, and so have one share between them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Source(Option<IpAddr>);

impl From<IpAddr> for Source {
    fn from(address: IpAddr) -> Self {
        Self(Some(address.to_canonical()))
    }
}

impl Source {
    pub fn address(self) -> Option<IpAddr> {
        self.0
    }
}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.0 {
            // One machine usually has a whole /64 to choose from.
            Some(IpAddr::V6(address)) => (address.to_bits() >> 64).hash(state),
            address => address.hash(state),
        }
    }
}

/// The groups that a party is in, from the widest to itself. The default is the group of everyone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Party(Vec<u64>);

impl Party {
    pub fn known(caller: impl Hash) -> Self {
        Self::default().member("known").member(caller)
    }

    pub fn stranger(source: Source, credential: impl Hash) -> Self {
        Self::default().member("stranger").member(source).member(credential)
    }

    pub fn is_known(&self) -> bool {
        self.0.starts_with(&Self::default().member("known").0)
    }

    /// One member of this group.
    pub fn member(mut self, name: impl Hash) -> Self {
        self.0.push(HASHER.hash_one((self.0.last(), name)));
        self
    }

    /// `inner`, with all its groups, as a member of this group.
    pub fn holding(self, inner: &Self) -> Self {
        inner.0.iter().fold(self, Self::member)
    }

    /// A key for each of its groups. No key stands for two groups, at any depth.
    pub(super) fn groups(&self) -> &[u64] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(address: &str) -> Party {
        Party::default().member(source(address))
    }

    fn source(address: &str) -> Source {
        address.parse::<IpAddr>().unwrap().into()
    }

    #[test]
    fn no_name_makes_a_stranger_known() {
        assert!(Party::known("a").is_known());
        assert!(!Party::stranger(Source::default(), "known").is_known() && !Party::default().is_known());
    }

    #[test]
    fn a_machine_is_one_source_whichever_of_its_addresses_it_uses() {
        assert_eq!(share("2001:db8:0:1::1"), share("2001:db8:0:1:ffff::2"));
        assert_ne!(share("2001:db8:0:1::1"), share("2001:db8:0:2::1"));
        assert_eq!(share("::ffff:192.0.2.1"), share("192.0.2.1"));
        assert_ne!(share("::ffff:192.0.2.1"), share("::ffff:192.0.2.2"));
    }
}
