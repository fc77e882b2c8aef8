//! All that is served over HTTP.

use axum::Router;

use super::Server;

impl Server {
    /// The listener puts these behind its login.
    pub(super) fn routes(&self) -> Router {
        crate::admin::router(
            self.engine.handle(),
            &self.reloader.settings.borrow().config,
        )
        .merge(crate::console::routes())
    }
}
