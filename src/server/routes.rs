//! All that is served over HTTP.

use axum::Router;

use super::Server;

impl Server {
    /// The listener puts these behind its login.
    pub(super) fn routes(&self) -> Router {
        Router::new().merge(crate::console::routes())
    }
}
