//! What `revoke` says of Consul's catalog.

use super::caller::Row;
use crate::{
    model::printable,
    wire::{CatalogEntry, CatalogPreview, CatalogSite},
};

const MAX_LINE: usize = 1000;

pub fn describe(catalog: &CatalogPreview) -> String {
    let mut text = String::new();
    if !catalog.entries.is_empty() {
        text += "\nThese would then be removed from Consul's catalog, whichever token registered them. ";
        text += "--keep-catalog leaves them.\n";
        text += &Row::table(&catalog.entries);
    }
    if catalog.partial {
        text += "... and more entries may be removed from the catalog\n";
    }
    for (cluster, why) in &catalog.unknown {
        text += &line(format!("Cannot show what would be removed from the catalog of cluster {cluster}: {why}"));
    }
    text + &describe_in_use(catalog) + &describe_skipped(catalog)
}

pub fn describe_in_use(catalog: &CatalogPreview) -> String {
    let describe = |CatalogSite { node, service, .. }: &CatalogSite| {
        line(format!(
            "{service} on {node} has another live token, so its entries stay in the catalog. A revoked instance there \
             stays passing, unless `sibroker run` removes it; `sibroker revoke --node {node} --service {service}` \
             removes them all, and revokes the live ones too."
        ))
    };
    catalog.in_use.iter().map(describe).collect()
}

pub fn describe_skipped(catalog: &CatalogPreview) -> String {
    let describe = |(cluster, why)| {
        line(format!(
            "Clearing the catalog of cluster {cluster} is skipped, so a revoked service may stay passing there: {why}"
        ))
    };
    catalog.skipped.iter().map(describe).collect()
}

fn line(text: String) -> String {
    printable(&text, MAX_LINE) + "\n"
}

impl Row for CatalogEntry {
    const HEADER: &[&str] = &["NODE", "SERVICE", "ID", "CLUSTER"];

    fn cells(&self) -> Vec<String> {
        vec![self.node.to_string(), self.service.to_string(), self.service_id.clone(), self.cluster.to_string()]
    }
}
