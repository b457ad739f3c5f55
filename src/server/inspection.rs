//! What `doctor` may ask of the database. It can only read.

use std::sync::Arc;

use anyhow::Result;

use super::{
    settings::Settings,
    store::{Database, ServerFacts, Store, Summary},
};

pub struct Inspection(Database);

impl Inspection {
    /// Connects on first use.
    pub fn new(settings: &Settings) -> Result<Self> {
        Database::new(&settings.read_database_url()?, 2, settings.database_pooler).map(Self)
    }

    pub async fn server_facts(&self) -> Result<ServerFacts> {
        Ok(self.0.server_facts().await?)
    }

    pub async fn migrations_pending(&self) -> Result<usize> {
        Ok(self.0.migrations_pending().await?)
    }

    pub async fn summary(&self) -> Result<Arc<Summary>> {
        Ok(Store::new(&self.0).summaries.read(None).await?)
    }
}
