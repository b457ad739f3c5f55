//! What every handler is given.

use std::sync::Arc;

use axum::extract::FromRef;

use crate::server::{broker::Broker, jobs::JobReports};

#[derive(Clone)]
pub struct App {
    pub broker: Arc<Broker>,
    pub jobs: Arc<JobReports>,
}

impl FromRef<App> for Arc<Broker> {
    fn from_ref(app: &App) -> Self {
        app.broker.clone()
    }
}
