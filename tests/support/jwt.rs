//! Workload identities, shaped as Nomad's are.

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::Consul;

pub const AUTH_METHOD: &str = "nomad-workloads";

/// Signs JWTs. Consul accepts them only from one made by `trusted_by`.
pub struct Issuer(rcgen::KeyPair);

impl Issuer {
    pub fn untrusted() -> Self {
        Self(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap())
    }

    /// Sets up [`AUTH_METHOD`]. A service's JWT is bound to its identity, and a task's to the role
    /// `nomad-<namespace>-tasks`, which exists for the namespace `default` alone.
    pub async fn trusted_by(consul: &Consul) -> Self {
        let issuer = Self::untrusted();
        consul.create_role("nomad-default-tasks", r#"key_prefix "" { policy = "read" }"#).await;
        issuer.add_method(consul, AUTH_METHOD, json!({})).await;
        issuer
    }

    /// Another such auth method, with more of Consul's fields: `json!({"MaxTokenTTL": "1m"})`.
    pub async fn add_method(&self, consul: &Consul, name: &str, mut method: Value) {
        method["Name"] = name.into();
        method["Type"] = "jwt".into();
        method["Config"] = json!({
            "JWTValidationPubKeys": [self.0.public_key_pem()],
            "JWTSupportedAlgs": ["ES256"],
            "BoundAudiences": ["consul.io"],
            "ClaimMappings": {
                "nomad_namespace": "nomad_namespace",
                "nomad_job_id": "nomad_job_id",
                "nomad_service": "nomad_service",
                "nomad_task": "nomad_task",
            },
        });
        consul.put("/v1/acl/auth-method", method).await;
        for (kind, bind_name, selector) in [
            ("service", "${value.nomad_service}", r#""nomad_service" in value"#),
            ("role", "nomad-${value.nomad_namespace}-tasks", r#""nomad_service" not in value"#),
        ] {
            let rule = json!({"AuthMethod": name, "BindType": kind, "BindName": bind_name, "Selector": selector});
            consul.put("/v1/acl/binding-rule", rule).await;
        }
    }

    pub fn service_jwt(&self, service: &str) -> String {
        self.sign(&service_claims(service))
    }

    pub fn task_jwt(&self, task: &str) -> String {
        self.sign(&task_claims(task))
    }

    pub fn expired_jwt(&self, service: &str) -> String {
        self.sign(&claims("nomad_service", service, -7200))
    }

    pub fn sign(&self, claims: &Value) -> String {
        let encode = |part: &Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
        let message = format!("{}.{}", encode(&json!({"alg": "ES256", "typ": "JWT"})), encode(claims));
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, self.0.serialized_der()).unwrap();
        let signature = key.sign(&SystemRandom::new(), message.as_bytes()).unwrap();
        format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }
}

pub fn service_claims(service: &str) -> Value {
    claims("nomad_service", service, 0)
}

pub fn task_claims(task: &str) -> Value {
    claims("nomad_task", task, 0)
}

/// Good for an hour, from this many seconds ahead.
fn claims(kind: &str, name: &str, seconds_ahead: i64) -> Value {
    let issued = time::OffsetDateTime::now_utc().unix_timestamp() + seconds_ahead;
    json!({
        "aud": "consul.io",
        "sub": format!("global:default:shop:front:{name}:consul"),
        "iat": issued,
        "nbf": issued,
        "exp": issued + 3600,
        "nomad_namespace": "default",
        "nomad_job_id": "shop",
        "nomad_allocation_id": uuid::Uuid::new_v4(),
        kind: name,
    })
}
