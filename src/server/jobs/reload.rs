//! Picking up token, key and TLS files that have changed. A bad file leaves the last good value in use.

use std::sync::Arc;

use super::{Job, Pass};
use crate::{
    files::Watched,
    server::broker::{Broker, Error, Result},
};

pub struct Reload {
    pub broker: Arc<Broker>,
    pub tls: Option<Arc<Watched<rustls::ServerConfig>>>,
}

impl Job for Reload {
    async fn pass(&mut self) -> Result<Pass> {
        let (broker, tls) = (self.broker.clone(), self.tls.clone());
        // A secrets volume can hang, and must not take a serving thread with it.
        let outcomes = tokio::task::spawn_blocking(move || {
            let mut outcomes = vec![("the key file".to_owned(), broker.keys.refresh())];
            outcomes.extend(tls.map(|tls| ("the TLS files".to_owned(), tls.refresh())));
            for (name, cluster) in &broker.clusters {
                outcomes.push((format!("the token of cluster {name}"), cluster.refresh_token()));
                outcomes.push((format!("the TLS files of cluster {name}"), cluster.refresh_tls()));
            }
            outcomes
        });

        let (mut pass, mut failures) = (Pass::default(), Vec::new());
        for (what, outcome) in outcomes.await.map_err(|error| Error::Unavailable(error.to_string()))? {
            match outcome {
                Ok(true) => {
                    tracing::info!("reloaded {what}");
                    pass.done += 1;
                }
                Ok(false) => {}
                Err(error) => failures.push(format!("keeping the last good value of {what}: {error:#}")),
            }
        }
        if failures.is_empty() { Ok(pass) } else { Err(Error::Unavailable(failures.join("; "))) }
    }
}
