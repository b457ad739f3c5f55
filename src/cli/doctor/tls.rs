//! The checks of certificates: that they can be read, and when they expire.

use std::path::Path;

use time::{Duration, OffsetDateTime};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::report::Report;
use crate::{server::settings::Settings, tls};

const RENEW_WITHIN: Duration = Duration::days(14);

pub fn check(report: &mut Report, settings: &Settings) {
    if let Some(Some(_)) =
        report.require("tls", settings.watch_tls(), "give a PEM certificate chain and its unencrypted key")
    {
        settings.tls_cert.iter().for_each(|path| check_expiry(report, path, Kind::Chain));
        settings.tls_client_ca.iter().for_each(|path| check_expiry(report, path, Kind::Authorities));
    }
    for endpoint in settings.clusters.values().map(|cluster| &cluster.endpoint).filter(|endpoint| endpoint.uses_tls()) {
        endpoint.tls.cert_file.iter().for_each(|path| check_expiry(report, path, Kind::Chain));
        endpoint.tls.ca_file.iter().for_each(|path| check_expiry(report, path, Kind::Authorities));
    }
}

enum Kind {
    /// Works while all of its certificates do.
    Chain,
    /// A bundle often keeps an old CA beside the new one.
    Authorities,
}

fn check_expiry(report: &mut Report, path: &Path, kind: Kind) {
    let Some(certificates) = report.require("tls", tls::read_certificates(path), "give a PEM file") else { return };
    let periods = certificates.iter().filter_map(|der| {
        let validity = X509Certificate::from_der(der).ok()?.1.validity().clone();
        Some((validity.not_after.to_datetime(), validity.not_before.to_datetime()))
    });
    let (file, now) = (path.display(), OffsetDateTime::now_utc());
    let renew = "renew it; the server picks up the new file by itself";
    match if matches!(kind, Kind::Chain) { periods.min() } else { periods.max() } {
        None => report.fail("tls", format_args!("{file} holds a broken certificate"), "replace it"),
        Some((end, _)) if end < now => report.fail("tls", format_args!("{file} expired on {}", end.date()), renew),
        Some((_, start)) if start > now => {
            report.fail("tls", format_args!("{file} is not valid before {}", start.date()), "check the clock")
        }
        Some((end, _)) if end < now + RENEW_WITHIN => {
            report.warn("tls", format_args!("{file} expires on {}", end.date()), renew)
        }
        Some((end, _)) => report.ok("tls", format_args!("{file} is valid until {}", end.date())),
    }
}
