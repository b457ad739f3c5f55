//! The keys of a service definition, and how a file's spelling of them becomes the agent API's.
//!
//! A key matches whatever its case and underscores, so `local_bind_port` is `LocalBindPort`. The keys of newer Consul
//! releases are here too: an agent that does not know one refuses the registration.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value};

use super::document::Node;
use crate::model::printable;
use Shape::*;

#[derive(Clone, Copy)]
enum Shape {
    Text,
    Integer,
    Boolean,
    /// Passed on as it is, keys included.
    Opaque,
    /// An object whose keys are the user's own.
    MapOf(&'static Shape),
    /// A list, repeated blocks, or a single item.
    ListOf(&'static Shape),
    /// An object with these keys. After the API's name, `|` adds other spellings.
    Fields(&'static [(&'static str, Shape)]),
    /// A service, by name because a sidecar is one too.
    Service,
    Token,
}

const TEXTS: Shape = ListOf(&Text);
const MESH_GATEWAY: Shape = Fields(&[("Mode", Text)]);

const FILE: Shape = Fields(&[
    ("Service", ListOf(&Service)),
    ("Services", ListOf(&Service)),
    ("Check", ListOf(&CHECK)),
    ("Checks", ListOf(&CHECK)),
]);

const SERVICE: Shape = Fields(&[
    ("ID", Text),
    ("Name", Text),
    ("Kind", Text),
    ("Address", Text),
    ("Port", Integer),
    ("Ports", ListOf(&Fields(&[("Name", Text), ("Port", Integer), ("Default", Boolean)]))),
    ("SocketPath", Text),
    ("Tags", TEXTS),
    ("EnableTagOverride", Boolean),
    ("Meta", MapOf(&Text)),
    ("TaggedAddresses", MapOf(&Fields(&[("Address", Text), ("Port", Integer)]))),
    ("Weights", Fields(&[("Passing", Integer), ("Warning", Integer)])),
    ("Locality", Fields(&[("Region", Text), ("Zone", Text)])),
    ("Check", ListOf(&CHECK)),
    ("Checks", ListOf(&CHECK)),
    ("Proxy", PROXY),
    ("Connect", Fields(&[("Native", Boolean), ("SidecarService", Service)])),
    ("Namespace", Text),
    ("Partition", Text),
    ("Token", Token),
]);

const CHECK: Shape = Fields(&[
    ("ID|CheckID", Text),
    ("Name", Text),
    ("Notes", Text),
    ("ServiceID", Text),
    ("Status", Text),
    ("Args|ScriptArgs", TEXTS),
    ("DockerContainerID", Text),
    ("Shell", Text),
    ("HTTP", Text),
    ("Header", MapOf(&TEXTS)),
    ("Method", Text),
    ("Body", Text),
    ("DisableRedirects", Boolean),
    ("TCP", Text),
    ("TCPUseTLS", Boolean),
    ("UDP", Text),
    ("GRPC", Text),
    ("GRPCUseTLS", Boolean),
    ("H2PING", Text),
    ("H2PingUseTLS", Boolean),
    ("OSService", Text),
    ("TLSServerName", Text),
    ("TLSSkipVerify", Boolean),
    ("AliasNode", Text),
    ("AliasService", Text),
    ("TTL", Text),
    ("Interval", Text),
    ("Timeout", Text),
    ("OutputMaxSize", Integer),
    ("SuccessBeforePassing", Integer),
    ("FailuresBeforeWarning", Integer),
    ("FailuresBeforeCritical", Integer),
    ("DeregisterCriticalServiceAfter", Text),
    ("Namespace", Text),
    ("Partition", Text),
    ("Token", Token),
]);

const PROXY: Shape = Fields(&[
    ("DestinationServiceName", Text),
    ("DestinationServiceID", Text),
    ("LocalServiceAddress", Text),
    ("LocalServicePort", Integer),
    ("LocalServiceSocketPath", Text),
    ("Mode", Text),
    ("TransparentProxy", Fields(&[("OutboundListenerPort", Integer), ("DialedDirectly", Boolean)])),
    ("Config", MapOf(&Opaque)),
    ("Upstreams", ListOf(&UPSTREAM)),
    ("MeshGateway", MESH_GATEWAY),
    ("Expose", Fields(&[("Checks", Boolean), ("Paths", ListOf(&EXPOSED_PATH))])),
    ("EnvoyExtensions", ListOf(&ENVOY_EXTENSION)),
    ("AccessLogs", ACCESS_LOGS),
]);

const ENVOY_EXTENSION: Shape = Fields(&[
    ("Name", Text),
    ("Required", Boolean),
    ("Arguments", MapOf(&Opaque)),
    ("ConsulVersion", Text),
    ("EnvoyVersion", Text),
]);

const ACCESS_LOGS: Shape = Fields(&[
    ("Enabled", Boolean),
    ("DisableListenerLogs", Boolean),
    ("Type", Text),
    ("Path", Text),
    ("JSONFormat", Text),
    ("TextFormat", Text),
]);

const UPSTREAM: Shape = Fields(&[
    ("DestinationType", Text),
    ("DestinationName", Text),
    ("DestinationNamespace", Text),
    ("DestinationPartition", Text),
    ("DestinationPeer", Text),
    ("Datacenter", Text),
    ("LocalBindAddress", Text),
    ("LocalBindPort", Integer),
    ("LocalBindSocketPath", Text),
    ("LocalBindSocketMode", Text),
    ("Config", MapOf(&Opaque)),
    ("MeshGateway", MESH_GATEWAY),
]);

const EXPOSED_PATH: Shape =
    Fields(&[("Path", Text), ("Protocol", Text), ("ListenerPort", Integer), ("LocalPathPort", Integer)]);

/// A whole file, in the API's spelling. An error names a key, and never shows a value.
pub fn translate(file: Node) -> Result<Value> {
    convert(vec![file], FILE, "")
}

/// `nodes` has one node for each time that the key at `path` is given.
fn convert(nodes: Vec<Node>, shape: Shape, path: &str) -> Result<Value> {
    match shape {
        Service => convert(nodes, SERVICE, path),
        Opaque => opaque(nodes, path),
        ListOf(item) => flatten(nodes).into_iter().map(|node| convert(vec![node], *item, path)).collect(),
        MapOf(value) => {
            let entries = group(object(flatten(nodes), path)?, str::to_owned).into_iter();
            entries.map(|(key, nodes)| Ok((key.clone(), convert(nodes, *value, &join(path, &key))?))).collect()
        }
        Fields(known) => fields(object(vec![single(nodes, path)?], path)?, known, path),
        Text | Integer | Boolean | Token => match (shape, single(nodes, path)?) {
            (Text, Node::Scalar(value)) if value.is_string() => Ok(value),
            (Integer, Node::Scalar(value)) if value.is_i64() => Ok(value),
            (Integer, Node::Scalar(value)) if value.as_f64().is_some_and(|number| number.fract() == 0.0) => {
                Ok(value.as_f64().map(|number| number as i64).into())
            }
            (Boolean, Node::Scalar(value)) if value.is_boolean() => Ok(value),
            (Token, Node::Scalar(value)) if value == "" => Ok(Value::Null),
            (Token, _) => bail!("remove `{path}`: the service is registered with the token that sibroker gets for it"),
            (Integer, _) => bail!("`{path}` must be a whole number, without quotes"),
            (Boolean, _) => bail!("`{path}` must be true or false, without quotes"),
            _ => bail!("`{path}` must be text in double quotes"),
        },
    }
}

fn fields(mut given: Vec<(String, Node)>, known: &[(&str, Shape)], path: &str) -> Result<Value> {
    let plain = |key: &str| key.replace('_', "").to_lowercase();
    given.retain(|(_, node)| !matches!(node, Node::Scalar(Value::Null)));
    let mut converted = Map::new();
    for (key, nodes) in group(given, plain) {
        let inner = join(path, &key);
        let Some((names, shape)) =
            known.iter().find(|(names, _)| names.split('|').any(|name| plain(name) == plain(&key)))
        else {
            ensure!(
                !path.is_empty(),
                "`{inner}` is not a service or a check; keep the agent's settings in its own files"
            );
            ensure!(plain(&key) != "script", "Consul no longer has `{inner}`; give the command as a list in `args`");
            bail!("`{inner}` is not a key of a service definition; correct or remove it");
        };
        let name = names.split('|').next().unwrap_or(names);
        let earlier = converted.insert(name.into(), convert(nodes, *shape, &inner)?);
        ensure!(earlier.is_none(), "`{inner}` is given twice, under two names; keep one");
    }
    converted.retain(|_, value| !value.is_null());
    Ok(converted.into())
}

/// A repeated block becomes a list, as it does in the agent.
fn opaque(mut nodes: Vec<Node>, path: &str) -> Result<Value> {
    let node = if nodes.len() == 1 { nodes.remove(0) } else { Node::List(flatten(nodes)) };
    match node {
        Node::Scalar(value) => Ok(value),
        Node::List(items) => items.into_iter().map(|item| opaque(vec![item], path)).collect(),
        object => convert(vec![object], MapOf(&Opaque), path),
    }
}

/// The items of the lists among `nodes`, and the other nodes themselves.
fn flatten(nodes: Vec<Node>) -> Vec<Node> {
    nodes.into_iter().flat_map(|node| if let Node::List(items) = node { items } else { vec![node] }).collect()
}

/// The agent takes a list of one for its item, which is how a block looks when HCL is converted to JSON.
fn single(nodes: Vec<Node>, path: &str) -> Result<Node> {
    let Ok([node]) = <[Node; 1]>::try_from(flatten(nodes)) else { bail!("`{path}` takes one value; give it once") };
    Ok(node)
}

/// The fields of all `nodes`, which must be objects.
fn object(nodes: Vec<Node>, path: &str) -> Result<Vec<(String, Node)>> {
    let mut all = Vec::new();
    for node in nodes {
        let Node::Object(fields) = node else { bail!("`{path}` must be a block or an object, in braces") };
        all.extend(fields);
    }
    Ok(all)
}

/// Gathers the nodes of the keys that have the same `identity`, under the first spelling.
fn group(fields: Vec<(String, Node)>, identity: impl Fn(&str) -> String) -> Vec<(String, Vec<Node>)> {
    let mut groups = std::collections::BTreeMap::new();
    for (key, node) in fields {
        groups.entry(identity(&key)).or_insert_with(|| (key, Vec::new())).1.push(node);
    }
    groups.into_values().collect()
}

fn join(path: &str, key: &str) -> String {
    let separator = if path.is_empty() { "" } else { "." };
    format!("{path}{separator}{}", printable(key, 60))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::node::registration::hcl;

    /// No agent that the tests can run knows these keys.
    #[test]
    fn envoys_settings_get_the_apis_names_and_an_extensions_arguments_keep_their_own() {
        let text = r#"service { proxy {
            access_logs { enabled = true, json_format = "{}" }
            envoy_extensions = [{ name = "builtin/lua", arguments = { ProxyType = "connect-proxy", my_key = 1 } }]
        } }"#;
        let expected = json!({
            "AccessLogs": {"Enabled": true, "JSONFormat": "{}"},
            "EnvoyExtensions": [{"Name": "builtin/lua", "Arguments": {"ProxyType": "connect-proxy", "my_key": 1}}],
        });
        assert_eq!(super::translate(hcl::parse(text).unwrap()).unwrap()["Service"][0]["Proxy"], expected);
    }
}
