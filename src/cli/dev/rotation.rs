//! A rotation under a running program, told as it happens. Each line is printed only after the real answer has been
//! checked.

use std::{fs, io::Write, process::Command};

use anyhow::{Context, Result, ensure};
use reqwest::{Method, StatusCode};
use rustix::process::Signal;
use serde_json::json;

use super::demo::{Demo, NODE, SERVICE};
use crate::sandbox::{ConsulToken, Process};

/// The program adds a line to a file at each start, with its way to Consul, and then idles.
const PROGRAM: &str = r#"echo "$CONSUL_HTTP_ADDR $CONSUL_HTTP_TOKEN" >> starts; exec sleep 600"#;
/// A node hears of a rotation when it renews. The shortest lease and no lingering make the wait about a second.
const HASTE: [&str; 4] = ["--lease", "5s", "--linger", "0s"];

impl Demo {
    /// It needs the sample grant.
    pub async fn show_rotation(&mut self, out: &mut dyn Write) -> Result<()> {
        let mut run = self.start_program()?;
        run.wait_until(|| async { self.token_of_program().await.map(drop) }).await?;
        let old = self.token_of_program().await?;
        writeln!(out, "\n  running   `sibroker run --relay` starts a program, whose token is {}", old.accessor)?;

        let rotations = format!("{}/v1/rotations", self.url());
        self.call(Method::POST, &rotations, &self.operator_token, json!({"service": SERVICE}), StatusCode::OK).await?;
        writeln!(out, "  asked     the operator asks for a rotation of {SERVICE}, as `sibroker rotate` does")?;

        let has_changed = || async {
            ensure!(self.token_of_program().await?.accessor != old.accessor, "the program still has its first token");
            Ok(())
        };
        run.wait_until(has_changed).await?;
        let new = self.token_of_program().await?;
        writeln!(out, "  rotated   with no restart, the program's token is now {}", new.accessor)?;

        self.wait_until_gone(&old.secret).await?;
        self.token_of_program().await?;
        writeln!(out, "  gone      Consul no longer knows the old token, and still answers the program")?;

        run.signal(Signal::TERM);
        run.wait().await?;
        self.wait_until_gone(&new.secret).await?;
        Ok(writeln!(out, "  stopped   the program ends, and the new token goes too")?)
    }

    fn start_program(&self) -> Result<Process> {
        let mut run = Command::new(&self.program);
        self.prepare(&mut run)?;
        run.current_dir(self.scratch.path()).env("PATH", "/usr/bin:/bin");
        run.args(["run", "--relay", "--service", SERVICE, "--node", NODE]).args(HASTE);
        run.arg("--secrets-dir").arg(self.scratch.join("rotation")).args(["--", "/bin/sh", "-c", PROGRAM]);
        Process::spawn(&mut run, &self.scratch.join("rotation.log"), Signal::KILL)
    }

    /// The token that Consul sees on a request that is made with the program's own variables.
    async fn token_of_program(&self) -> Result<ConsulToken> {
        let starts = fs::read_to_string(self.scratch.join("starts")).context("the program has not started")?;
        ensure!(starts.lines().count() == 1, "the program has not started exactly once");
        let (relay, stand_in) = starts.trim().split_once(' ').context("the program was given no token")?;
        let url = format!("http://{}/v1/acl/token/self", relay.trim_start_matches("http://"));
        Ok(self.consul.client().get(url).bearer_auth(stand_in).send().await?.error_for_status()?.json().await?)
    }
}
