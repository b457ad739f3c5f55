//! The routes of each listener, with the layers around them.

use axum::{Router, error_handling::HandleErrorLayer, routing::get};
use tower::{ServiceBuilder, limit::GlobalConcurrencyLimitLayer};

use super::{
    App, middleware, openapi,
    problem::Refusal,
    routes::{health_routes, lease_routes, metrics_route, v1_routes},
};
use crate::server::error::Error;

/// Past `max_in_flight`, requests are refused at once. Renewals, releases and probes are not counted.
pub fn router(app: &App, max_in_flight: usize) -> Router {
    let overloaded =
        async |_| Refusal::from(Error::Unavailable("this replica has too many requests in flight; try again".into()));
    let shed_load = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(overloaded))
        .load_shed()
        .layer(GlobalConcurrencyLimitLayer::new(max_in_flight));
    let mut routes = Router::from(v1_routes()).route_layer(shed_load).merge(lease_routes()).merge(health_routes());
    if app.broker.settings.metrics_listen.is_none() {
        routes = routes.merge(metrics_route());
    }
    finish(routes.route("/openapi.yaml", get(openapi::serve)), app)
}

/// For `metrics_listen`.
pub fn metrics_router(app: &App) -> Router {
    finish(health_routes().merge(metrics_route()).into(), app)
}

fn finish(routes: Router<App>, app: &App) -> Router {
    routes
        .fallback(async || Refusal::UnknownRoute)
        .method_not_allowed_fallback(async || Refusal::WrongMethod)
        .layer(axum::middleware::from_fn_with_state(app.broker.clone(), middleware::around))
        .with_state(app.clone())
}
