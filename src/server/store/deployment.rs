//! The table `deployment`. A *deployment* is one database and all the replicas that use it, so it has one row.

use std::time::Duration;

use sqlx::{query_file, query_file_as};
use time::OffsetDateTime;
use uuid::Uuid;

use super::{Database, Result, columns::interval, database::only};

#[derive(Debug)]
pub struct DeploymentState {
    /// It is in the description of every token, to tell ours from another deployment's.
    pub id: Uuid,
    /// The database's time.
    pub now: OffsetDateTime,
    /// Of any replica.
    pub last_heartbeat: OffsetDateTime,
    /// The first heartbeat after the last outage.
    pub up_since: OffsetDateTime,
    /// Of any lease, on any replica.
    pub last_renewal: OffsetDateTime,
    pub expiry_held: bool,
    /// When a hold last began or ended.
    pub hold_changed_at: Option<OffsetDateTime>,
}

pub struct Deployment(pub(super) Database);

impl Deployment {
    pub async fn read(&self) -> Result<DeploymentState> {
        only(self.0.run(query_file_as!(DeploymentState, "src/server/store/sql/deployment_read.sql")).await?)
    }

    /// Returns since when the deployment has had this value.
    pub async fn set_max_token_age(&self, age: Option<Duration>) -> Result<OffsetDateTime> {
        let set = query_file!("src/server/store/sql/deployment_set_max_token_age.sql", age.map(interval));
        Ok(only(self.0.run(set).await?)?.max_token_age_since)
    }

    /// Returns whether that is a change.
    pub async fn set_hold(&self, held: bool) -> Result<bool> {
        Ok(self.0.run(query_file!("src/server/store/sql/deployment_set_hold.sql", held)).await? > 0)
    }
}
