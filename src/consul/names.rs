//! Asking whether Consul has a role or a policy of some name.

use reqwest::Method;
use serde::Deserialize;

use super::{Calls, Error};
use crate::model::{PolicyName, RoleName};

#[derive(Deserialize)]
struct Named {
    #[serde(rename = "Name")]
    name: String,
}

impl Calls<'_> {
    pub async fn unknown_roles(&self, names: &[RoleName]) -> Result<Vec<RoleName>, Error> {
        self.unknown_names(("role", "roles"), names).await
    }

    pub async fn unknown_policies(&self, names: &[PolicyName]) -> Result<Vec<PolicyName>, Error> {
        self.unknown_names(("policy", "policies"), names).await
    }

    /// Those of `names` that Consul does not have. The names need no escaping in a path.
    async fn unknown_names<N: AsRef<str> + Clone>(
        &self,
        (one, all): (&str, &str),
        names: &[N],
    ) -> Result<Vec<N>, Error> {
        let mut unknown = Vec::new();
        for name in names {
            let read = self.request(Method::GET, &format!("/v1/acl/{one}/name/{}?consistent", name.as_ref()));
            match self.json::<Named>("link_read", read).await {
                Ok(_) => {}
                Err(error @ (Error::Unreachable(_) | Error::NotReady(_))) => return Err(error),
                Err(_) => unknown.push(name.clone()),
            }
        }
        // Each version refuses such a read in its own way, and 1.7 has none for policies. Only the list is proof.
        if !unknown.is_empty() {
            let list = self.request(Method::GET, &format!("/v1/acl/{all}?consistent"));
            let listed: Vec<Named> = self.large_json("link_list", list).await?;
            unknown.retain(|name| !listed.iter().any(|known| known.name.eq_ignore_ascii_case(name.as_ref())));
        }
        Ok(unknown)
    }
}
