//! The checks of one Consul cluster, and of the broker's token there.

use super::report::Report;
use crate::{
    consul::{Client, Error, Right},
    model::{ClusterName, RoleName, Scope},
    server::settings::ClusterSettings,
};

const TOKEN_FIX: &str =
    "give the broker a token with the rule acl = \"write\", in CONSUL_HTTP_TOKEN_FILE or the cluster's token_file";
const REACH_FIX: &str =
    "check the address and TLS settings (CONSUL_HTTP_ADDR, CONSUL_CACERT), and that Consul has a leader";

/// `None` if the cluster or the broker's token is so far from working that the checks could not go on.
pub async fn check(
    report: &mut Report,
    name: &ClusterName,
    settings: &ClusterSettings,
    operator_role: Option<&RoleName>,
) -> Option<()> {
    let subject = &format!("consul {name}");
    let client = report.require(subject, Client::new(&settings.endpoint, None), "correct its TLS files")?;
    let datacenter = report.require(subject, client.without_token().datacenter().await, REACH_FIX)?;
    report.ok(subject, format_args!("reachable at {}, datacenter {datacenter}", settings.endpoint.address()));
    if let Ok(Some(now)) = client.without_token().clock().await {
        report.clock(subject, now);
    }

    let token = report.require(subject, settings.endpoint.read_token(), TOKEN_FIX)?;
    let calls = client.with_token(&token);
    let own = match calls.token_self().await {
        Err(Error::AclDisabled) => {
            report.require(subject, Err("ACLs are disabled"), "set acl.enabled = true and bootstrap them")?
        }
        Err(Error::NotFound) => report.require(subject, Err("it does not know the broker's token"), TOKEN_FIX)?,
        other => report.require(subject, other, REACH_FIX)?,
    };
    report.ok(subject, "ACLs are on, and it knows the broker's token");
    if let Some(end) = own.expiration_time {
        report.warn(
            subject,
            format_args!("the broker's token expires at {end}"),
            "replace its file before then; it is picked up by itself",
        );
    }

    let rights = calls.authorize(&[Right::AclWrite(own.home())], &own.home()).await;
    let rights = rights.map_err(|cause| format!("the authorize route does not work: {cause}"));
    let rights =
        report.require(subject, rights, "let POST /v1/internal/acl/authorize through any proxy before Consul")?;
    report.ok(subject, "the authorize route works");
    if rights == [true] {
        report.ok(subject, "the broker's token has acl:write");
    } else {
        report.fail(subject, "the broker's token lacks acl:write", TOKEN_FIX);
    }

    // Only Enterprise reports a namespace.
    if own.home().namespace.is_some() {
        let everywhere = calls.authorize(&[Right::AnyNamespaceAclWrite(Scope::default())], &own.home()).await;
        if report.require(subject, everywhere, REACH_FIX)? == [true] {
            report.ok(subject, "the broker's token has acl:write in all namespaces of the default partition");
        } else {
            report.warn(
                subject,
                "the broker's token does not have acl:write in every namespace, so it may be unable to delete a login's token",
                "give it the policy in deploy/consul/broker-enterprise.hcl",
            );
        }
    }

    let catalog_rights = calls.authorize(&[Right::AnyServiceWrite, Right::AnyNodeRead], &own.home()).await;
    if report.require(subject, catalog_rights, REACH_FIX)? == [true, true] {
        report.ok(subject, "the broker's token can clear the catalog after a revocation");
    } else {
        report.warn(
            subject,
            "clearing the catalog after a revocation is skipped, so a revoked service may stay passing",
            "give the broker's token write on services and read on nodes, as in deploy/consul/broker.hcl",
        );
    }

    if report.require(subject, client.allows_by_default().await, REACH_FIX)? {
        report.warn(
            subject,
            "it allows by default, which makes every token an operator",
            "set acl.default_policy = \"deny\"",
        );
    } else {
        report.ok(subject, "it denies by default");
    }
    if report.require(subject, client.without_token().replication().await, REACH_FIX)?.allows_local_tokens() {
        report.ok(subject, "local tokens are allowed");
    } else {
        report.fail(
            subject,
            "local tokens are disabled",
            "set acl.enable_token_replication = true on this datacenter's servers",
        );
    }

    if let Some(role) = operator_role.filter(|_| rights == [true]) {
        match calls.unknown_roles(std::slice::from_ref(role)).await.as_deref() {
            Ok([]) => report.ok(subject, format_args!("the role {role} (operator_role) exists")),
            Ok(_) => report.warn(
                subject,
                format_args!("there is no role {role} (operator_role), so no token is an operator"),
                "create it, with no policy, and give it to your operators' tokens",
            ),
            Err(cause) => report.warn(subject, format_args!("cannot look up the role {role}: {cause}"), REACH_FIX),
        }
    }
    for method in settings.auth_methods.iter().filter(|_| rights == [true]) {
        match calls.auth_method_exists(method).await {
            Ok(true) => report.ok(subject, format_args!("auth method {method} exists")),
            Ok(false) => report.warn(
                subject,
                format_args!("there is no auth method {method}"),
                "create it, or take it out of auth_methods",
            ),
            Err(cause) => report.warn(subject, format_args!("cannot look up auth method {method}: {cause}"), REACH_FIX),
        }
    }
    Some(())
}
