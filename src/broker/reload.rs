//! Applies new settings to a running broker.

use std::sync::Arc;

use super::Broker;
use crate::config::Config;
use crate::journal::Result;

impl Broker {
    /// Resolves the settings of every address and subscription again, and creates what is
    /// newly declared. Messages keep the due time and expiry that they were given on arrival.
    pub fn reconfigure(&mut self, config: Arc<Config>) -> Result<()> {
        self.config = self.controls.over(config);
        self.directory.reconfigure(&self.config);
        self.declare()
    }
}
