//! The API, from the OpenAPI document that a server serves. Fields are named by their place in a request or a reply,
//! so a schema's own name is free to change.

use super::facts::Facts;
use crate::support::{Broker, Value};

pub async fn api(broker: &Broker) -> Facts {
    let document: Value = yaml_serde::from_str(&broker.get("/openapi.yaml").await.expect(200).text).unwrap();
    let mut reader = Reader { document: &document, facts: Facts::new() };
    for (path, methods) in entries(&document["paths"]) {
        for (method, operation) in entries(methods) {
            reader.operation(&format!("{} {path}", method.to_uppercase()), operation);
        }
    }
    for (_, scheme) in entries(&document["components"]["securitySchemes"]) {
        reader.facts.insert(format!("credential {}", scheme["name"].as_str().or(scheme["scheme"].as_str()).unwrap()));
    }
    reader.facts
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Request,
    Reply,
}

struct Reader<'a> {
    document: &'a Value,
    facts: Facts,
}

impl<'a> Reader<'a> {
    fn operation(&mut self, route: &str, operation: &'a Value) {
        self.facts.insert(format!("{route} exists"));
        for parameter in items(&operation["parameters"]) {
            let place = format!("{route} {} {}", text(&parameter["in"]), text(&parameter["name"]));
            self.schema(&place, &parameter["schema"], Side::Request);
            if parameter["required"] == true {
                self.facts.insert(format!("{place} is required"));
            }
        }
        for (_, content) in entries(&operation["requestBody"]["content"]) {
            self.schema(&format!("{route} body "), &content["schema"], Side::Request);
        }
        for (status, response) in entries(&operation["responses"]) {
            for (media_type, content) in entries(&self.resolve(response)["content"]) {
                if status.starts_with('2') {
                    self.facts.insert(format!("{route} answers {status} in {media_type}"));
                    self.schema(&format!("{route} reply "), &content["schema"], Side::Reply);
                } else {
                    self.schema("problem reply ", &content["schema"], Side::Reply);
                    let codes = entries(&content["examples"]).map(|(_, example)| text(&example["value"]["code"]));
                    self.facts.extend(codes.map(|code| format!("error {status} {code}")));
                }
            }
        }
    }

    fn schema(&mut self, place: &str, schema: &'a Value, side: Side) {
        let (schema, name) = (self.resolve(schema), place.trim_end());
        for part in ["oneOf", "anyOf", "allOf"].iter().flat_map(|keyword| items(&schema[keyword])) {
            self.schema(place, part, side);
        }
        let types = schema["type"].as_str().into_iter().chain(items(&schema["type"]).map(text));
        // A reply that is never `null` any more breaks nobody, and every optional field of a request takes `null`.
        self.facts.extend(types.filter(|kind| *kind != "null").map(|kind| format!("{name}: {kind}")));
        self.facts.extend(items(&schema["enum"]).map(|value| format!("{name} may be {value}")));
        let promise = if side == Side::Request { "is required" } else { "is always there" };
        self.facts.extend(items(&schema["required"]).map(|field| format!("{place}.{} {promise}", text(field))));
        for (field, schema) in entries(&schema["properties"]) {
            self.schema(&format!("{place}.{field}"), schema, side);
        }
        for (keyword, suffix) in [("items", "[]"), ("additionalProperties", ".*")] {
            if schema[keyword].is_object() {
                self.schema(&format!("{place}{suffix}"), &schema[keyword], side);
            }
        }
    }

    fn resolve(&self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().map_or(value, |link| self.document.pointer(link.trim_start_matches('#')).expect(link))
    }
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(string: &Value) -> &str {
    string.as_str().unwrap()
}
