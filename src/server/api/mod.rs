//! The HTTP API. Handlers only translate: input is checked by [`extract`], and every decision is the broker's.

mod admin;
mod allocations;
mod consul_login;
mod extract;
mod grants;
mod middleware;
mod openapi;
mod probes;
mod problem;
mod view;

use std::sync::Arc;

use axum::{Router, error_handling::HandleErrorLayer, routing::get};
use tower::{ServiceBuilder, limit::GlobalConcurrencyLimitLayer};
use utoipa_axum::{router::OpenApiRouter, routes};

use self::problem::Refusal;
use crate::server::broker::{Broker, Error};

type Shared = Arc<Broker>;

/// Each route is registered together with its OpenAPI entry.
fn v1_routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(allocations::put, allocations::get))
        .routes(routes!(admin::list_allocations))
        .routes(routes!(admin::list_tokens))
        .routes(routes!(grants::check_policy))
        .routes(routes!(grants::put, grants::get, grants::delete))
        .routes(routes!(admin::list_grants))
        .routes(routes!(admin::revoke))
        .routes(routes!(admin::reconcile))
        .routes(routes!(admin::list_audit))
        .routes(routes!(admin::status))
        .routes(routes!(consul_login::login))
        .routes(routes!(consul_login::logout))
}

/// Never shed: PUTs that wait for a hanging Consul must not keep leases from being renewed.
fn lease_routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(allocations::renew)).routes(routes!(allocations::release))
}

fn health_routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(probes::healthz)).routes(routes!(probes::readyz))
}

fn metrics_route() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(probes::metrics))
}

/// Past `max_in_flight`, requests are refused at once. Renewals, releases and probes are not counted.
pub fn router(broker: &Shared, max_in_flight: usize) -> Router {
    let overloaded =
        async |_| Refusal::from(Error::Unavailable("this replica has too many requests in flight; try again".into()));
    let shed_load = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(overloaded))
        .load_shed()
        .layer(GlobalConcurrencyLimitLayer::new(max_in_flight));
    let mut routes = Router::from(v1_routes()).route_layer(shed_load).merge(lease_routes()).merge(health_routes());
    if broker.settings.metrics_listen.is_none() {
        routes = routes.merge(metrics_route());
    }
    finish(routes.route("/openapi.yaml", get(openapi::serve)), broker)
}

/// For `metrics_listen`.
pub fn metrics_router(broker: &Shared) -> Router {
    finish(health_routes().merge(metrics_route()).into(), broker)
}

fn finish(routes: Router<Shared>, broker: &Shared) -> Router {
    routes
        .fallback(async || Refusal::UnknownRoute)
        .method_not_allowed_fallback(async || Refusal::WrongMethod)
        .layer(axum::middleware::from_fn_with_state(broker.clone(), middleware::around))
        .with_state(broker.clone())
}
