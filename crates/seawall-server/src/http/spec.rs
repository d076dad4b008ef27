//! The OpenAPI spec, which is put together with the router from the same handlers.

use std::sync::Arc;

use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Header, Info, OpenApi, Ref, Response};
use utoipa::{PartialSchema, ToSchema};
use utoipa_axum::router::UtoipaMethodRouter;

use super::App;
use super::problem::Problem;

type Routes = UtoipaMethodRouter<Arc<App>>;

/// Each status that a problem can have, with its codes.
const PROBLEMS: [(u16, &str); 14] = [
    (
        400,
        "`bad_key`, `bad_value`, `bad_token`, `bad_request`, `unknown_cache`, `unknown_list` or `bad_group`",
    ),
    (401, "`unauthorized`: send a valid token"),
    (403, "`forbidden`: the token lacks this right or this cache; or `cross_site`"),
    (404, "`absent`: the origin has no such key"),
    (405, "`read_only`: the cache is not writable"),
    (408, "`slow_client`: the body came too slowly"),
    (409, "`conflict`: a constraint would break; or `no_filter`"),
    (413, "`too_large`: past a size limit, or more than any budget could admit"),
    (415, "`bad_encoding`: the body is compressed"),
    (422, "`bad_config`: the config has a fault, and nothing has changed"),
    (429, "`throttled`: past one of this client's own limits"),
    (502, "`origin_error`"),
    (503, "`overloaded`, `store_unavailable`, `too_many_connections` or `shutting_down`"),
    (504, "`origin_timeout`"),
];

/// A route that needs a token, where any is set, and can also fail with these statuses.
pub(super) fn guarded(routes: Routes, statuses: &[u16]) -> Routes {
    open(routes, &[statuses, &[401, 403]].concat())
}

/// A route that needs no token. Any can be refused for `max_connections`.
pub(super) fn open(mut routes: Routes, statuses: &[u16]) -> Routes {
    let items = routes.1.paths.values_mut();
    let operations = items.flat_map(|it| [&mut it.get, &mut it.put, &mut it.post, &mut it.delete]);
    for operation in operations.flatten() {
        let possible = PROBLEMS.iter().filter(|(it, _)| *it == 503 || statuses.contains(it));
        let problems = possible.map(|&(it, codes)| (it.to_string(), problem(it, codes).into()));
        operation.responses.responses.extend(problems);
        operation.tags = None;
        if !statuses.contains(&401) {
            operation.security = Some(Vec::new());
        }
    }
    routes
}

fn problem(status: u16, codes: &str) -> Response {
    let mut response = Response::new(codes);
    let content = Content::new(Some(Ref::from_schema_name(Problem::name())));
    response.content.insert("application/problem+json".into(), content.into());
    if matches!(status, 429 | 503) {
        let mut header = Header::new(u64::schema());
        header.description = Some("The seconds to wait".into());
        response.headers.insert("Retry-After".into(), header.into());
    }
    response
}

/// `locked` says that this node has tokens.
pub(super) fn finish(mut spec: OpenApi, locked: bool) -> OpenApi {
    spec.info = Info::new("Seawall", env!("CARGO_PKG_VERSION"));
    spec.info.description = Some(env!("CARGO_PKG_DESCRIPTION").into());
    // OpenAPI has no wildcards.
    let paths = std::mem::take(&mut spec.paths.paths).into_iter();
    spec.paths.paths = paths.map(|(path, item)| (path.replace("{*", "{"), item)).collect();
    let components = spec.components.get_or_insert_default();
    components.schemas.insert(Problem::name().into(), Problem::schema());
    components
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let token = SecurityRequirement::new("token", [""; 0]);
    spec.security =
        Some(if locked { vec![token] } else { vec![SecurityRequirement::default(), token] });
    spec
}
