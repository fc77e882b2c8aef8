//! Which settings a running broker can change.

use super::{Config, ConfigError};

impl Config {
    /// Puts back what `running` cannot change without a restart, and names those keys.
    pub fn keep_fixed_settings(
        &mut self,
        running: &Self,
    ) -> Result<Vec<&'static str>, ConfigError> {
        let (amqp, http) = (&mut self.amqp, &mut self.http);
        let kept = [
            keep("amqp.listen", &mut amqp.listen, &running.amqp.listen),
            keep(
                "amqp.tls_listen",
                &mut amqp.tls_listen,
                &running.amqp.tls_listen,
            ),
            keep("http.listen", &mut http.listen, &running.http.listen),
            keep("http.tls", &mut http.tls, &running.http.tls),
            keep(
                "journal.path",
                &mut self.journal.path,
                &running.journal.path,
            ),
            keep("[journal]", &mut self.journal, &running.journal),
            keep("[limits]", &mut self.limits, &running.limits),
        ];
        // The file may have no users because it names loopback, while the open port is not that.
        self.check()?;
        Ok(kept.into_iter().flatten().collect())
    }
}

fn keep<T: Clone + PartialEq>(key: &'static str, new: &mut T, old: &T) -> Option<&'static str> {
    (std::mem::replace(new, old.clone()) != *old).then_some(key)
}
