//! Waiting lines, one for each key, that exist only while someone is in them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Mutex as Line, OwnedMutexGuard};

/// The next in line goes ahead when this is dropped.
pub type Turn = OwnedMutexGuard<()>;

pub struct Lines<K>(Mutex<HashMap<K, Weak<Line<()>>>>);

impl<K> Default for Lines<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash> Lines<K> {
    pub async fn wait(&self, key: K) -> Turn {
        self.line(key).lock_owned().await
    }

    fn line(&self, key: K) -> Arc<Line<()>> {
        let mut lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if lines.len() == lines.capacity() {
            lines.retain(|_, line| line.strong_count() > 0);
            // Room for as many again, so that sweeps stay rare.
            let in_use = lines.len();
            lines.reserve(in_use);
        }
        let known = lines.entry(key).or_default();
        known.upgrade().unwrap_or_else(|| {
            let line = Arc::default();
            *known = Arc::downgrade(&line);
            line
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Lines;

    #[tokio::test]
    async fn only_lines_in_use_are_kept() {
        let lines = Lines::default();
        let _turn = lines.wait(0).await;
        for key in 1..10_000 {
            drop(lines.wait(key).await);
        }
        assert!(lines.0.lock().unwrap().len() < 16);
        assert!(lines.line(0).try_lock().is_err());
    }
}
