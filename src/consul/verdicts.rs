//! Consul's verdicts on a token's rights, from an agent that can be believed.
//!
//! `authorize` is answered by the agent itself, which at times gives a wrong verdict with no sign of trouble:
//!
//! - Before 1.11, an agent starts in *legacy mode*. It takes every rule for a prefix rule, so `service "web"` allows
//!   `web-admin`, and it drops the `acl` rule.
//! - An agent that cannot reach a server applies its *down policy*: it allows all but `acl`, or it denies all.
//!
//! So each call also asks about `acl`, and about each name with a character added. An agent in either state cannot
//! allow a name and deny the longer one, or allow `acl` to a token that may not do everything. If it does one of those,
//! the answer *proves itself*. That is so for node tokens, operators of one service and administrators.
//!
//! No question can tell a true prefix rule, or a true denial, from those states. Such an answer is believed only if the
//! same agent then reaches a server, judges the broker's own token rightly, and gives the same answer again. An agent
//! leaves legacy mode for good, so the second answer could be wrong only after another restart between two calls.
//!
//! An agent also remembers for 30 s that a server did not know a token, and a follower learns of a new token late. So
//! the agent is not asked to judge a new token before its server knows it.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::{Calls, Client, Error, Right, Token, acl::MAX_QUESTIONS};
use crate::model::{Scope, Secret};

type Result<T> = std::result::Result<T, Error>;

/// Each right takes two questions, and `acl` takes one.
const RIGHTS_IN_A_CALL: usize = (MAX_QUESTIONS - 1) / 2;
/// Followers are behind by a tenth of a second. The rest allows for clocks that differ.
const NEW_FOR: Duration = Duration::from_secs(30);
const FOLLOWER_POLL_INTERVAL: Duration = Duration::from_millis(50);
const FOLLOWER_POLLS: u32 = 40;
const LEGACY_MODE_TAG: &str = "2";
/// An agent changes that tag first, and its mode only when it has gossiped the change. That takes 0.4 s in a small
/// cluster, and a few rounds of gossip more in a large one.
const MODE_FOLLOWS_TAG_WITHIN: Duration = Duration::from_secs(2);

/// A token with `acl:write`, by whose verdicts an agent is tested.
pub struct Reference<'a> {
    pub token: &'a Secret,
    pub home: &'a Scope,
}

#[derive(PartialEq)]
struct Verdicts {
    allowed: Vec<bool>,
    proves_itself: bool,
}

impl Client {
    /// The verdict on each of `rights`, in order, for the token `found` whose secret is `secret`. No error says
    /// anything about that token's rights. [`Error::NotFound`] and [`Error::Denied`] are about the reference.
    pub async fn verdicts(
        &self,
        secret: &Secret,
        found: &Token,
        rights: &[Right],
        reference: &Reference<'_>,
    ) -> Result<Vec<bool>> {
        // All calls go to one address, as what one agent proves says nothing of another.
        let ask = |position| async move {
            let (caller, broker) =
                (self.with_token(secret).at(position), self.with_token(reference.token).at(position));
            caller.believed_verdicts(found, rights, &broker, reference.home).await
        };
        self.at_one_address(ask).await
    }
}

impl Calls<'_> {
    /// Returns once `authorize` can be called for this token without leaving a miss in the agent's cache.
    pub async fn wait_for_follower(&self, found: &Token) -> Result<()> {
        if found.create_time.is_none_or(|created| OffsetDateTime::now_utc() - created > NEW_FOR) {
            return Ok(());
        }
        for _ in 0..FOLLOWER_POLLS {
            match self.token_self_stale().await {
                Err(Error::NotFound) => tokio::time::sleep(FOLLOWER_POLL_INTERVAL).await,
                outcome => return outcome.map(drop),
            }
        }
        Err(Error::NotFound)
    }

    async fn believed_verdicts(
        &self,
        found: &Token,
        rights: &[Right],
        broker: &Calls<'_>,
        broker_home: &Scope,
    ) -> Result<Vec<bool>> {
        let home = found.home();
        self.wait_for_follower(found).await.map_err(unknown_to_agent)?;
        let mut allowed = Vec::with_capacity(rights.len());
        for rights in rights.chunks(RIGHTS_IN_A_CALL) {
            let first = self.ask_with_proof(rights, &home).await?;
            if !first.proves_itself {
                let (reaches_a_server, judges_rightly) =
                    tokio::join!(self.token_self_stale(), broker.test_agent(broker_home));
                reaches_a_server.map_err(unknown_to_agent)?;
                judges_rightly?;
                if self.ask_with_proof(rights, &home).await? != first {
                    return Err(Error::NotReady("its agent has just changed its verdict; try again".into()));
                }
            }
            allowed.extend(first.allowed);
        }
        Ok(allowed)
    }

    async fn ask_with_proof(&self, rights: &[Right], home: &Scope) -> Result<Verdicts> {
        let mut questions: Vec<_> = rights.iter().map(|right| json!(right.question(home))).collect();
        let longer: Vec<_> = questions.iter().cloned().map(with_longer_name).collect();
        questions.extend(longer);
        questions.push(json!(Right::AclRead.question(home)));

        let mut allowed = self.ask_agent(&questions).await.map_err(unknown_to_agent)?;
        let acl = allowed.pop() == Some(true);
        let longer = allowed.split_off(rights.len());
        let has_exact_rule = allowed.iter().zip(longer).any(|(&name, longer)| name && !longer);
        Ok(Verdicts { allowed, proves_itself: acl || has_exact_rule })
    }

    /// Fails unless the agent judges rightly. The calling token must have `acl:write`.
    async fn test_agent(&self, home: &Scope) -> Result<()> {
        let keyring = json!({"Resource": "keyring", "Segment": "", "Access": "write"});
        let questions = [json!(Right::AclWrite(home.clone()).question(home)), keyring];
        let judges_rightly = match self.ask_agent(&questions).await?[..] {
            // This may be the cluster's first token, which keeps `acl` in legacy mode. But it can ask for the mode.
            [true, true] => self.has_left_legacy_mode().await?,
            [acl_write, _] => acl_write,
            _ => false,
        };
        if judges_rightly {
            return Ok(());
        }
        Err(Error::NotReady(
            "its agent denies the broker acl:write, so its verdicts are not believed; that passes within seconds \
             after the agent's start, unless the broker's token lacks that right"
                .into(),
        ))
    }

    async fn has_left_legacy_mode(&self) -> Result<bool> {
        let agent: Value = match self.json("agent_self", self.request(Method::GET, "/v1/agent/self")).await {
            // Then it is not the first token, and its `acl:write` was proof enough.
            Err(Error::Denied(_)) => return Ok(true),
            agent => agent?,
        };
        let version = agent["Config"]["Version"].as_str().unwrap_or_default();
        let has_legacy_mode = ["1.7.", "1.8.", "1.9.", "1.10."].iter().any(|old| version.starts_with(old));
        // A server in legacy mode reads no token, and this one has just read the caller's.
        if !has_legacy_mode || agent["Config"]["Server"] == true {
            return Ok(true);
        }
        if agent["Member"]["Tags"]["acls"] == LEGACY_MODE_TAG {
            return Ok(false);
        }
        tokio::time::sleep(MODE_FOLLOWS_TAG_WITHIN).await;
        Ok(true)
    }
}

/// No name of ours has a `~`, so no rule is written for the longer name. An `acl` question has no name.
fn with_longer_name(mut question: Value) -> Value {
    if let Some(Value::String(name)) = question.get_mut("Segment")
        && !name.is_empty()
    {
        name.push('~');
    }
    question
}

/// The leader has just shown this token, so a refusal comes from a follower or a cache that is behind.
fn unknown_to_agent(error: Error) -> Error {
    match error {
        Error::NotFound | Error::Denied(_) => {
            Error::NotReady("its agent does not know this token yet; try again".into())
        }
        error => error,
    }
}
