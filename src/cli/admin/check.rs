//! `sibroker check`: asks whether the caller's Consul token may get and grant tokens for a service.

use std::process::ExitCode;

use anyhow::Result;

use super::{caller::Options, flags::Place};
use crate::{exit::REFUSED, model::ServiceName, wire::PolicyCheckRequest};

/// Ask whether your token is an operator of a service. Exits 0 if so, and 77 if not
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sibroker check web")]
pub struct Args {
    /// The service, by its name in Consul
    service: ServiceName,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { service, place: Place { cluster, namespace, partition }, options } = self;
        let caller = options.caller()?;
        let request = PolicyCheckRequest { service, cluster, namespace, partition };
        let answer = caller.calls().policy_check(&request).await?;
        let (word, may) = if answer.allowed { ("allowed", "may") } else { ("denied", "may not") };
        caller.show(&answer, |_| format!("{word}: this token {may} get and grant tokens for {}\n", request.service))?;
        Ok(if answer.allowed { ExitCode::SUCCESS } else { REFUSED.into() })
    }
}
