//! `sibroker healthcheck`: probes the server on this machine, for container images that have no `curl`.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::{server::settings::Sources, tls::ClientTls};

/// Exit 0 if the server with these settings answers on this machine; for a container's health check
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sibroker healthcheck --ready")]
pub struct Args {
    /// Ask /readyz, and not /healthz
    #[arg(long)]
    ready: bool,
    #[command(flatten)]
    sources: Sources,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let settings = self.sources.load()?;
        let uses_tls = settings.metrics_listen.is_none() && settings.tls_cert.is_some();
        ensure!(
            !uses_tls || settings.tls_client_ca.is_none(),
            "with tls_client_ca, the health check needs metrics_listen"
        );

        let mut address = settings.metrics_listen.unwrap_or(settings.listen);
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        let url = format!(
            "{}://{address}/{}",
            if uses_tls { "https" } else { "http" },
            if self.ready { "readyz" } else { "healthz" }
        );
        // The certificate is for the public name, and this request carries nothing worth stealing.
        let client = ClientTls { skip_verify: true, ..ClientTls::default() }.http_client(uses_tls)?.build()?;
        let status = client
            .get(&url)
            .timeout(Duration::from_secs(4))
            .send()
            .await
            .with_context(|| format!("no answer from {url}"))?
            .status();
        ensure!(status.is_success(), "{url} answered {status}");
        Ok(ExitCode::SUCCESS)
    }
}
