//! Secrets, which cannot be printed by accident, and the digests that are stored in their place.

use std::fmt;

use aws_lc_rs::digest;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use subtle::ConstantTimeEq;

/// A token, JWT or key. It has no `Display` and no `Serialize`: every way out is a call with `expose` in its name.
#[derive(Clone)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    pub fn digest(&self) -> Digest {
        Digest::of([self.expose()])
    }

    /// What is stored to recognize a token when it logs out. It differs from [`Self::digest`], so that a token can
    /// never pass for a lease key.
    pub fn logout_digest(&self) -> Digest {
        Digest::of(["sibroker logout v1", self.expose()])
    }

    /// Whether it can travel in a header as it is: printable ASCII, without spaces, and not empty.
    pub fn is_header_safe(&self) -> bool {
        !self.expose().is_empty() && self.expose().bytes().all(|byte| byte.is_ascii_graphic())
    }

    /// For `#[serde(serialize_with)]` on the few fields that are meant to carry a secret.
    pub fn serialize_exposed<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.expose().serialize(serializer)
    }

    pub fn serialize_exposed_option<S: Serializer>(secret: &Option<Self>, serializer: S) -> Result<S::Ok, S::Error> {
        secret.as_ref().map(Self::expose).serialize(serializer)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose().as_bytes().ct_eq(other.expose().as_bytes()).into()
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::new)
    }
}

/// A SHA-256 that stands in for a secret in the database and in caches. It compares in constant time.
#[derive(Clone, Copy, Eq)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// Parts are joined by a zero byte, so the digest of a single part is its plain SHA-256.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut context = digest::Context::new(&digest::SHA256);
        for (index, part) in parts.into_iter().enumerate() {
            if index > 0 {
                context.update(&[0]);
            }
            context.update(part.as_bytes());
        }
        let mut bytes = [0; 32];
        bytes.copy_from_slice(context.finish().as_ref());
        Self(bytes)
    }
}

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl std::hash::Hash for Digest {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<digest>")
    }
}

/// Bytes from the system's secure generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // Without entropy nothing that this program makes is safe, so there is no way to carry on.
    getrandom::fill(&mut bytes).expect("the system's random generator failed");
    bytes
}

/// `N` secure random bytes, as `2 * N` hex digits.
pub fn random_hex<const N: usize>() -> String {
    hex::encode(random_bytes::<N>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_secret_nor_its_digest_prints() {
        let secret = Secret::new("abc");
        assert_eq!(format!("{secret:?} {:?}", secret.digest()), "<secret> <digest>");
    }

    #[test]
    fn a_stored_digest_is_the_plain_sha256() {
        let expected = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(hex::encode(Secret::new("abc").digest().0), expected);
    }
}
