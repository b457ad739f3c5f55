//! What the deleter and the settler of one cluster tell each other.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use uuid::Uuid;

use crate::{
    consul,
    model::Token,
    server::{
        clusters::{ManagementClient, Miss},
        store::LoginResult,
    },
};

/// After this many failures that were the cluster's, with no success between them, the cluster is taken to be failing.
const LONG_STREAK: u32 = 8;

/// The tokens that one pass took from the queue share its ID, and the client with which they are deleted.
pub struct Claim {
    pub id: Uuid,
    pub consul: ManagementClient,
}

pub struct Report {
    pub claim: Arc<Claim>,
    pub token: Token,
    pub sighting: Sighting,
}

/// What was seen of a queued token in Consul.
pub enum Sighting {
    Missed(Miss),
    /// The row is a login whose reply was lost, and this is its token. It has yet to be deleted.
    LoginFound(LoginResult),
    Failed(consul::Error),
}

/// Counts the failures in a row that were the whole cluster's, and not one token's.
#[derive(Default)]
pub struct FailureStreak(AtomicU32);

impl FailureStreak {
    pub fn is_failing(&self) -> bool {
        self.0.load(Ordering::Relaxed) >= LONG_STREAK
    }

    pub fn note_failures(&self, count: usize) {
        self.0.fetch_add(count as u32, Ordering::Relaxed);
    }

    /// Returns whether that ends a long streak.
    pub fn note_success(&self) -> bool {
        self.0.swap(0, Ordering::Relaxed) >= LONG_STREAK
    }
}
