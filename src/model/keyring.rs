//! Secrets are derived, never stored. The derivation is part of the stored format (docs/architecture.md): changing a
//! label or the order of the inputs would change the secret of every row that exists.

use std::{fmt, str::FromStr};

use aws_lc_rs::hmac;
use uuid::Uuid;

use super::{Secret, random_bytes, random_hex};

/// Random for each row, so that the key and an accessor, which is no secret, are not enough to derive from.
#[derive(Debug, Clone, Copy)]
pub struct Salt(pub [u8; 16]);

/// A key's fingerprint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyId(pub [u8; 8]);

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// What a secret is derived from: which key, and the row's own salt.
#[derive(Debug, Clone, Copy)]
pub struct Derivation {
    pub key: KeyId,
    pub salt: Salt,
}

pub struct Key {
    id: KeyId,
    hmac: hmac::Key,
}

impl Key {
    /// A new line for the key file.
    pub fn generate() -> Secret {
        Secret::new(random_hex::<32>())
    }

    fn from_hex(line: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(line, &mut bytes).ok()?;
        let hmac = hmac::Key::new(hmac::HMAC_SHA256, &bytes);
        Some(Self { id: KeyId(sign(&hmac, &[b"sibroker key id v1"])), hmac })
    }

    pub fn id(&self) -> KeyId {
        self.id
    }

    /// For a new row.
    pub fn new_derivation(&self) -> Derivation {
        Derivation { key: self.id, salt: Salt(random_bytes()) }
    }

    pub fn token_secret(&self, accessor: Uuid, salt: Salt) -> Secret {
        let bytes = sign(&self.hmac, &[b"sibroker token secret v1", accessor.as_bytes(), &salt.0]);
        Secret::new(Uuid::from_bytes(bytes).to_string())
    }

    pub fn lease_key(&self, salt: Salt) -> Secret {
        Secret::new(hex::encode(sign::<32>(&self.hmac, &[b"sibroker lease key v1", &salt.0])))
    }
}

/// The first `N` bytes, at most 32, of the HMAC of `parts` joined.
fn sign<const N: usize>(key: &hmac::Key, parts: &[&[u8]]) -> [u8; N] {
    let tag = hmac::sign(key, &parts.concat());
    std::array::from_fn(|index| tag.as_ref()[index])
}

/// The key file: one key a line. The first is for new rows, and the rest serve the rows that name them.
pub struct Keyring {
    current: Key,
    others: Vec<Key>,
}

impl Keyring {
    pub fn current(&self) -> &Key {
        &self.current
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.current).chain(&self.others)
    }

    pub fn get(&self, id: KeyId) -> Option<&Key> {
        self.keys().find(|key| key.id == id)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum KeyringError {
    #[error("it holds no key; `sibroker keygen` prints one")]
    Empty,
    #[error("line {0} is not a key of 64 hex digits; `sibroker keygen` prints one")]
    BadLine(usize),
}

impl FromStr for Keyring {
    type Err = KeyringError;

    fn from_str(text: &str) -> Result<Self, KeyringError> {
        let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        let mut keys = lines.map(|(line, number)| Key::from_hex(line).ok_or(KeyringError::BadLine(number)));
        let current = keys.next().ok_or(KeyringError::Empty)??;
        Ok(Self { current, others: keys.collect::<Result<_, _>>()? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

    /// The expected values come from Python's `hmac`, not from this code.
    #[test]
    fn the_derivation_never_changes() {
        let keyring: Keyring = KEY.parse().unwrap();
        let (key, salt) = (keyring.current(), Salt([0xaa; 16]));
        let accessor = "01234567-89ab-7def-8123-456789abcdef".parse().unwrap();
        assert_eq!(key.id().to_string(), "69c6d9ed66521a9a");
        assert_eq!(key.token_secret(accessor, salt).expose(), "7c4cd037-fffc-8b55-420d-57da9dfc5c70");
        assert_eq!(key.lease_key(salt).expose(), "92a935c2cfb6a471040ed9b20450bdcce2e67a09be8cde18da6d37a6cd250ec8");
    }

    #[test]
    fn a_bad_file_is_refused_by_line() {
        assert_eq!(" \n# none\n".parse::<Keyring>().err(), Some(KeyringError::Empty));
        assert_eq!(format!("{KEY}\n\n{}", &KEY[1..]).parse::<Keyring>().err(), Some(KeyringError::BadLine(3)));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn white_space_does_not_change_the_keys(before in "[ \t\r\n]{0,4}", between in "[ \t]{0,2}\r?\n[ \r\n]{0,3}", after in "[ \t\r\n]{0,4}") {
            let keyring: Keyring = format!("{before}{KEY}{between}{}{after}", "F".repeat(64)).parse()?;
            prop_assert_eq!(keyring.current().id(), KEY.parse::<Keyring>()?.current().id());
            prop_assert_eq!(keyring.keys().count(), 2);
        }
    }
}
