//! All that one instance has registered, from files and through the relay.
//!
//! One change happens at a time. So a registration that is on its way with the old token ends before the move to the
//! new token begins, and the move takes it along.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use tokio::sync::{Mutex, MutexGuard};

use super::{
    definitions::Definitions,
    error::Error,
    ids::Ids,
    register::{AtAgent, register},
};
use crate::consul::Calls;

type Record = Box<dyn Fn(Ids) -> BoxFuture<'static, anyhow::Result<()>> + Send>;

#[derive(Clone)]
pub struct Registrations(Arc<Mutex<State>>);

struct State {
    definitions: Definitions,
    record: Record,
    recorded: Ids,
}

impl Registrations {
    /// `record` is given all the instance's IDs whenever they change, and before a new one is registered. It must save
    /// them durably, or fail, which refuses the registration.
    pub fn new<F>(record: impl Fn(Ids) -> F + Send + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let record = Box::new(move |ids| record(ids).boxed());
        let state = State { definitions: Definitions::default(), record, recorded: Ids::default() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Registers these with the token of `calls`. It is safe to repeat. After an error some of them may be registered,
    /// so their IDs stay recorded. `earlier` has what this instance registered before this process began.
    pub async fn register(&self, definitions: &Definitions, earlier: &Ids, calls: &Calls<'_>) -> Result<(), Error> {
        let mut change = self.change().await;
        let (at_agent, mut refused) = (AtAgent::read(definitions, calls).await?, Ids::default());
        change.propose(definitions).await?;
        change.0.definitions = change.0.definitions.clone().with(definitions.clone());
        let outcome = register(definitions, &at_agent, calls, &mut refused).await;
        // What was there before, and was not replaced, is someone else's and may be live. It must not be removed.
        at_agent.drop_present(&refused.without(earlier), &mut change.0.definitions);
        change.record_fewer().await;
        outcome
    }

    /// Registers again, with the token of `calls`, all that the agent still has. It is safe to repeat. The old token
    /// must live until this has succeeded.
    pub async fn move_to(&self, calls: &Calls<'_>) -> Result<(), Error> {
        let mut change = self.change().await;
        let at_agent = AtAgent::read(&change.0.definitions, calls).await?;
        at_agent.keep_only_present(&mut change.0.definitions);
        change.record_fewer().await;
        register(&change.0.definitions, &at_agent, calls, &mut Ids::default()).await
    }

    /// The IDs that were last recorded, once no change is under way.
    pub async fn ids(&self) -> Ids {
        self.0.lock().await.recorded.clone()
    }

    /// For the relay, which makes the call to the agent itself. It must pick the token after this returns.
    pub async fn change(&self) -> Change<'_> {
        Change(self.0.lock().await)
    }
}

/// The right to change the registrations. Other changes wait until it is dropped.
pub struct Change<'a>(MutexGuard<'a, State>);

/// What became of a registration that was sent to the agent.
#[derive(Debug, Clone, Copy)]
pub enum Outcome {
    /// `replaced_checks` if the agent was told to drop the services' other checks.
    Registered {
        replaced_checks: bool,
    },
    Refused,
    /// No answer, or a failure half way.
    Unknown,
}

impl Change<'_> {
    /// Has the IDs recorded. Only then may the registration be sent.
    pub async fn propose(&mut self, new: &Definitions) -> Result<(), Error> {
        if !self.0.definitions.clone().with(new.clone()).is_within_bounds() {
            return Err(Error::TooMany);
        }
        // An ID that we have keeps its recorded name until the agent has accepted the new one.
        self.record(new.ids().with(self.0.definitions.ids())).await.map_err(Error::NotRecorded)
    }

    pub async fn conclude(&mut self, new: Definitions, outcome: Outcome) {
        let mut known = std::mem::take(&mut self.0.definitions);
        self.0.definitions = match outcome {
            Outcome::Registered { replaced_checks } => {
                known.checks.retain(|_, check| !(replaced_checks && new.services.contains_key(&check.service_id)));
                known.with(new)
            }
            Outcome::Refused => known,
            // A definition that is known to work is not given up for one that may not.
            Outcome::Unknown => new.with(known),
        };
        self.record_fewer().await;
    }

    pub async fn service_deregistered(&mut self, id: &str) {
        if !id.is_empty() {
            self.0.definitions.forget_service(id);
            self.record_fewer().await;
        }
    }

    pub async fn check_deregistered(&mut self, id: &str) {
        self.0.definitions.checks.remove(id);
        self.record_fewer().await;
    }

    /// If this fails, the record names entries that are gone, which removal allows for. The next change tries again.
    async fn record_fewer(&mut self) {
        self.record(self.0.definitions.ids()).await.ok();
    }

    async fn record(&mut self, ids: Ids) -> anyhow::Result<()> {
        if ids != self.0.recorded {
            (self.0.record)(ids.clone()).await?;
            self.0.recorded = ids;
        }
        Ok(())
    }
}
