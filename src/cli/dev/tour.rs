//! One token's life, told as it happens. Each line is printed only after the real answer has been checked.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::demo::{Demo, NODE, NODE_PREFIX, SERVICE};

const ALLOCATION: &str = "/v1/allocations/tour";
const OTHER_SERVICE: &str = "billing";

impl Demo {
    /// It leaves the sample grant in place.
    pub async fn tour(&mut self, out: &mut dyn Write) -> Result<()> {
        let (broker, consul) = (self.url(), self.consul.url());
        writeln!(
            out,
            "Running: the broker at {broker}, Consul at {consul}, Postgres at {}\n",
            self.postgres.address()
        )?;

        let grant = json!({"service": SERVICE, "node_prefix": NODE_PREFIX});
        let url = format!("{broker}/v1/grants/{SERVICE}");
        self.call(Method::PUT, &url, &self.operator_token, grant, StatusCode::CREATED).await?;
        writeln!(out, "  granted   an operator lets nodes named {NODE_PREFIX}* have tokens for the service {SERVICE}")?;

        let request = json!({"node": NODE, "tasks": [{"name": "app", "kind": format!("connect-native:{SERVICE}")}]});
        let url = format!("{broker}{ALLOCATION}");
        let issued = self.call(Method::PUT, &url, &self.node_token, request, StatusCode::CREATED).await?;
        let field = |name: &str| issued["tokens"][0][name].as_str().context("the broker's reply has no token");
        let (accessor, secret) = (field("accessor_id")?, field("secret_id")?);
        writeln!(out, "  issued    the node {NODE} asks, and gets the Consul token with accessor {accessor}")?;

        let register = format!("{consul}/v1/agent/service/register");
        self.call(Method::PUT, &register, secret, json!({"Name": SERVICE}), StatusCode::OK).await?;
        writeln!(out, "  accepted  Consul lets that token register {SERVICE}")?;
        self.call(Method::PUT, &register, secret, json!({"Name": OTHER_SERVICE}), StatusCode::FORBIDDEN).await?;
        writeln!(out, "  refused   Consul does not let it register {OTHER_SERVICE}")?;
        self.consul.manage(Method::PUT, &format!("/v1/agent/service/deregister/{SERVICE}"), None).await?;

        self.call(Method::DELETE, &url, &self.node_token, Value::Null, StatusCode::ACCEPTED).await?;
        writeln!(out, "  released  the node says that its copy of {SERVICE} has ended")?;

        self.wait_until_gone(secret).await?;
        Ok(writeln!(out, "  gone      the broker has revoked the token, and Consul no longer knows it")?)
    }

    pub async fn wait_until_gone(&mut self, secret: &str) -> Result<()> {
        let (client, read_self) = (self.consul.client(), self.consul.url() + "/v1/acl/token/self?consistent");
        let is_gone = || async {
            let answer = client.get(&read_self).bearer_auth(secret).send().await?;
            let is_unknown = matches!(answer.status(), StatusCode::FORBIDDEN | StatusCode::NOT_FOUND);
            ensure!(is_unknown, "the released token is still in Consul");
            Ok(())
        };
        self.broker.wait_until(is_gone).await
    }

    pub async fn call(
        &self,
        method: Method,
        url: &str,
        token: &str,
        body: Value,
        expected: StatusCode,
    ) -> Result<Value> {
        let request = self.consul.client().request(method, url).bearer_auth(token);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await?;
        let (status, text) = (response.status(), response.text().await?);
        ensure!(status == expected, "{url} answered {status}, not {expected}: {text}");
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }
}
