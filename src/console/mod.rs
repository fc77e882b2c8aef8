//! The web console: static files, embedded in the binary, that use the admin API.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::{MethodRouter, get};

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("assets/", $name))),)*]
    };
}

/// The name and text of each file under `/console/`.
const FILES: &[(&str, &str)] = embed![
    "icon.svg",
    "lib/api.js",
    "lib/broker.js",
    "lib/dom.js",
    "lib/format.js",
    "lib/refresh.js",
    "lib/route.js",
    "main.js",
    "pages/address.js",
    "pages/addresses.js",
    "pages/connections.js",
    "pages/dead-letters.js",
    "pages/overview.js",
    "pages/scheduled.js",
    "pages/send.js",
    "parts/address-table.js",
    "parts/connection-table.js",
    "parts/dialog.js",
    "parts/fields.js",
    "parts/message-list.js",
    "parts/message.js",
    "parts/notices.js",
    "parts/peer-table.js",
    "parts/ready-list.js",
    "parts/schedule-actions.js",
    "parts/settings.js",
    "parts/sparkline.js",
    "parts/table.js",
    "parts/timeline.js",
    "parts/when.js",
    "parts/widgets.js",
    "styles/charts.css",
    "styles/controls.css",
    "styles/layout.css",
    "styles/tables.css",
];

/// The page at `/`, and the files that it loads.
pub fn routes() -> Router {
    let page = serve("index.html", include_str!("assets/index.html"));
    let router = Router::new().route("/", page);
    FILES.iter().fold(router, |router, (name, text)| {
        router.route(&format!("/console/{name}"), serve(name, text))
    })
}

fn serve(name: &str, text: &'static str) -> MethodRouter {
    let content_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    // A browser must not mix the files of two versions after an upgrade.
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-cache")];
    get(move || async move { (headers, text) })
}
