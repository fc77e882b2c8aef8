//! Events over several brokers.

use std::sync::Arc;

use super::{Event, Events, HandlerError, Payload};
use crate::client::{Error, ListenerId, Receipt, Result};

/// Routes topics to the [`Events`] of several brokers, for emitting and for handling.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Composite {
    routes: Vec<(Vec<String>, Events)>,
}

impl Composite {
    /// With no routes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Routes the topics that match any of `patterns` to `events`. In a pattern, `**` is any
    /// text, `*` any text without `/`, and `?` one character.
    pub fn route(
        mut self,
        patterns: impl IntoIterator<Item = impl Into<String>>,
        events: Events,
    ) -> Self {
        self.routes
            .push((patterns.into_iter().map(Into::into).collect(), events));
        self
    }

    /// Emits on every route that matches, and fails if there is none. Brokers do not commit
    /// together: after an error, those of earlier routes have the event.
    pub async fn emit(&self, topic: &str, payload: impl Into<Payload>) -> Result<Vec<Receipt>> {
        let (payload, mut receipts) = (payload.into(), Vec::new());
        for events in self.matching(topic)? {
            receipts.push(events.emit(topic, payload.clone()).await?);
        }
        Ok(receipts)
    }

    /// Adds a handler on every route that matches, or on none.
    pub async fn on<F: Future<Output = Result<(), HandlerError>> + Send>(
        &self,
        topic: &str,
        handler: impl Fn(Event) -> F + Send + Sync + 'static,
    ) -> Result<Vec<ListenerId>> {
        let (handler, mut ids) = (Arc::new(handler), Vec::new());
        for events in self.matching(topic)? {
            let handler = handler.clone();
            match events.on(topic, move |event| handler(event)).await {
                Ok(id) => ids.push(id),
                Err(error) => {
                    for id in ids {
                        self.off(id);
                    }
                    return Err(error);
                }
            }
        }
        Ok(ids)
    }

    /// Stops a handler on one route, and tells whether it was there.
    pub fn off(&self, id: ListenerId) -> bool {
        self.routes.iter().any(|(_, events)| events.off(id))
    }

    fn matching(&self, topic: &str) -> Result<Vec<&Events>> {
        let found: Vec<_> = (self.routes.iter())
            .filter(|(patterns, _)| patterns.iter().any(|pattern| matches(pattern, topic)))
            .map(|(_, events)| events)
            .collect();
        if found.is_empty() {
            return Err(Error::Invalid(format!(
                "no route matches the topic {topic:?}"
            )));
        }
        Ok(found)
    }
}

fn matches(pattern: &str, topic: &str) -> bool {
    let topic: Vec<char> = topic.chars().collect();
    // Whether the pattern so far can end after each number of the topic's characters.
    let mut ends = vec![false; topic.len() + 1];
    ends[0] = true;
    let mut pattern = pattern.chars().peekable();
    while let Some(wanted) = pattern.next() {
        if wanted == '*' {
            let crosses_levels = pattern.next_if_eq(&'*').is_some();
            for (at, &character) in topic.iter().enumerate() {
                ends[at + 1] |= ends[at] && (crosses_levels || character != '/');
            }
        } else {
            for (at, &character) in topic.iter().enumerate().rev() {
                ends[at + 1] = ends[at] && (wanted == '?' || wanted == character);
            }
            ends[0] = false;
        }
    }
    ends[topic.len()]
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_match_whole_topics() {
        for (pattern, topic, expected) in [
            ("shop/**", "shop/orders/created", true),
            ("shop/*", "shop/orders/created", false),
            ("shop/*", "shop/orders.created", true),
            ("*/created", "orders/created", true),
            ("**/v?", "a/b/vé", true),
            ("**/v?", "a/b/v12", false),
            ("shop", "shops", false),
            ("hop", "shop", false),
            ("a*", "a", true),
        ] {
            assert_eq!(
                super::matches(pattern, topic),
                expected,
                "{pattern} {topic}"
            );
        }
    }
}
