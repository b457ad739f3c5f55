//! The basic calls of the ACL API, and the few that say which Consul is answering them.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use time::{OffsetDateTime, format_description::well_known::Rfc2822};
use uuid::Uuid;

use super::{
    Calls, Client, Error, ListOf, NewToken, Right, Token,
    client::{AUTHORIZE_PATH, parse},
    rights::Answer,
    token::LoginBody,
};
use crate::model::{AuthMethodName, Scope, Secret};

pub(super) const MAX_QUESTIONS: usize = 64;

type Result<T> = std::result::Result<T, Error>;

impl Client {
    /// Whether a token with no rules, the anonymous one, can write a service that no rule can have named.
    pub async fn allows_by_default(&self) -> Result<bool> {
        let verdicts =
            self.with_token(&Secret::new("anonymous")).authorize(&[Right::AnyServiceWrite], &Scope::default()).await?;
        Ok(verdicts == [true])
    }
}

impl Calls<'_> {
    /// The calling token, from the leader. Unlike `authorize`, this sees a deletion at once.
    pub async fn token_self(&self) -> Result<Token> {
        self.json("token_self", self.request(Method::GET, "/v1/acl/token/self?consistent")).await
    }

    /// The calling token, as any server knows it. Unlike `authorize`, a miss here is not cached.
    pub async fn token_self_stale(&self) -> Result<Token> {
        self.json("token_self", self.request(Method::GET, "/v1/acl/token/self?stale")).await
    }

    /// The agent's verdict on each right, in order. `token_home` is the calling token's [`Token::home`].
    /// To allow or deny anything, use [`Client::verdicts`], as an agent can be wrong.
    pub async fn authorize(&self, rights: &[Right], token_home: &Scope) -> Result<Vec<bool>> {
        let mut verdicts = Vec::with_capacity(rights.len());
        for chunk in rights.chunks(MAX_QUESTIONS) {
            let questions: Vec<_> = chunk.iter().map(|right| right.question(token_home)).collect();
            verdicts.extend(self.ask_agent(&questions).await?);
        }
        Ok(verdicts)
    }

    /// One call of `authorize`, with one verdict for each question.
    pub(super) async fn ask_agent(&self, questions: &[impl Serialize + Sync]) -> Result<Vec<bool>> {
        let request = self.request(Method::POST, AUTHORIZE_PATH).json(questions);
        let answers: Vec<Answer> = self.json("authorize", request).await?;
        if answers.len() != questions.len() {
            return Err(Error::Unexpected("authorize answered another number of questions".into()));
        }
        Ok(answers.iter().map(|answer| answer.allow).collect())
    }

    /// Repeat it only with the identical accessor and secret: with another secret, Consul can end up with a token that
    /// nothing can delete.
    pub async fn token_create(&self, token: &NewToken<'_>) -> Result<()> {
        let request = self.write(Method::PUT, "/v1/acl/token", token.body());
        let created: Token = parse(&self.send("token_create", request, Some(token.secret)).await?)?;
        if created.accessor != token.accessor {
            return Err(Error::Unexpected("the created token has another accessor".into()));
        }
        Ok(())
    }

    /// A consistent read. [`Error::NotFound`] may be about the calling token.
    pub async fn token_read(&self, accessor: Uuid) -> Result<Token> {
        self.json("token_read", self.request(Method::GET, &format!("/v1/acl/token/{accessor}?consistent"))).await
    }

    /// Success proves nothing: a server that is replaying its log answers 200 and keeps the token.
    pub async fn token_delete(&self, accessor: Uuid) -> Result<()> {
        let request = self.request(Method::DELETE, &format!("/v1/acl/token/{accessor}"));
        self.send("token_delete", request, None).await.map(drop)
    }

    /// A consistent list, of which only what `keep` returns is held in memory.
    pub async fn token_list<I: DeserializeOwned, T: Send + 'static>(
        &self,
        of: ListOf<'_>,
        keep: impl FnMut(I) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        let request = self.request(Method::GET, "/v1/acl/tokens?consistent").query(&of.query());
        self.streamed_list("token_list", request, keep).await
    }

    /// Mints a token each time. Returns it, and Consul's answer as it came.
    pub async fn login(
        &self,
        auth_method: &AuthMethodName,
        jwt: &Secret,
        meta: &BTreeMap<String, String>,
    ) -> Result<(Token, Secret)> {
        Error::check_jwt(jwt.expose())?;
        let request =
            self.write(Method::POST, "/v1/acl/login", LoginBody { auth_method, bearer_token: jwt.expose(), meta });
        let answer = self.send("login", request, Some(jwt)).await?;
        Ok((parse(&answer)?, Secret::new(String::from_utf8_lossy(&answer))))
    }

    /// The agent's datacenter, which comes first. `agent/self` would need more than `acl:write`.
    pub async fn datacenter(&self) -> Result<String> {
        self.datacenters().await?.into_iter().next().ok_or_else(|| Error::NotReady("it knows no datacenter".into()))
    }

    pub async fn datacenters(&self) -> Result<Vec<String>> {
        self.json("datacenters", self.request(Method::GET, "/v1/catalog/datacenters")).await
    }

    pub async fn replication(&self) -> Result<Replication> {
        self.json("replication", self.request(Method::GET, "/v1/acl/replication")).await
    }

    pub async fn auth_method_exists(&self, name: &AuthMethodName) -> Result<bool> {
        #[derive(Deserialize)]
        struct Method {
            #[serde(rename = "Name")]
            name: String,
        }
        let request = self.request(reqwest::Method::GET, "/v1/acl/auth-methods");
        Ok(self.json::<Vec<Method>>("auth_methods", request).await?.iter().any(|method| method.name == name.as_str()))
    }

    /// The agent's time, to the second, from a `Date` header.
    pub async fn clock(&self) -> Result<Option<OffsetDateTime>> {
        let request = self.request(Method::GET, "/v1/status/leader");
        let response = self.observed("leader", self.timeout, self.response(request, None)).await?;
        Ok(response.headers().get("date").and_then(|date| OffsetDateTime::parse(date.to_str().ok()?, &Rfc2822).ok()))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Replication {
    #[serde(default)]
    source_datacenter: String,
    #[serde(default)]
    replication_type: String,
}

impl Replication {
    /// The primary datacenter, if this one is a secondary.
    pub fn primary(&self) -> Option<&str> {
        Some(self.source_datacenter.as_str()).filter(|name| !name.is_empty())
    }

    pub fn allows_local_tokens(&self) -> bool {
        self.primary().is_none() || self.replication_type == "tokens"
    }
}
