//! The environment: the variables that are settings, and those that the file refers to.

use std::collections::BTreeMap;

use config::{Value, ValueKind};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Config, ConfigError};

const PREFIX: &str = "DUEMQ_";
const JOURNAL_URL: &str = "DUEMQ_JOURNAL__URL";
const TOP_KEYS: [&str; 3] = ["NAME", "AUTO_CREATE", "ALLOW_ANONYMOUS"];
const SECTIONS: [&str; 6] = ["ADMIN", "AMQP", "HTTP", "TLS", "JOURNAL", "LIMITS"];
/// If one of these counted as unset when it is empty, the broker would start on a new journal,
/// or without its user.
const NEVER_EMPTY: [&str; 4] = [
    JOURNAL_URL,
    "DUEMQ_JOURNAL__PATH",
    "DUEMQ_ADMIN__PASSWORD",
    "DUEMQ_ADMIN__PASSWORD_HASH",
];

#[derive(Default)]
pub(super) struct Variables(pub BTreeMap<String, String>);

impl Variables {
    /// Refuses those that were meant as settings and would have no effect.
    /// One that `file` refers to has its effect there.
    pub fn check(&self, file: &str) -> Result<(), ConfigError> {
        for (name, value) in &self.0 {
            let problem =
                if value.is_empty() && NEVER_EMPTY.contains(&name.to_ascii_uppercase().as_str()) {
                    "is empty; give it a value, or unset it".into()
                } else if let Some(meant) =
                    misspelt_setting(name).or_else(|| misplaced_url(name, value))
                    && !file.contains(&format!("${{{name}}}"))
                {
                    format!("would be ignored; the setting's variable is {meant}")
                } else {
                    continue;
                };
            let key = name.clone();
            return Err(ConfigError::BadValue { key, problem });
        }
        Ok(())
    }

    /// Each setting's key, such as `amqp.listen`, and its value, whose origin is the variable.
    pub fn settings(&self) -> BTreeMap<String, Value> {
        let given = self
            .0
            .iter()
            .filter(|(name, value)| is_setting(name) && !value.is_empty());
        let key = |name: &str| name[PREFIX.len()..].replace("__", ".").to_lowercase();
        given
            .map(|(name, value)| (key(name), Value::new(Some(name), &**value)))
            .collect()
    }

    /// Replaces each `${NAME}` in text from the file. A table's turn comes with each of its keys.
    pub fn expand(&self, value: &mut Value) -> Result<(), String> {
        let is_from_file = value.origin().is_none();
        match &mut value.kind {
            ValueKind::String(text) if is_from_file => *text = self.expand_text(text)?,
            ValueKind::Array(items) => items.iter_mut().try_for_each(|item| self.expand(item))?,
            _ => {}
        }
        Ok(())
    }

    /// The text can be a password, so errors quote only what is a variable's name.
    fn expand_text(&self, text: &str) -> Result<String, String> {
        if let Some(name) = text.strip_prefix('$')
            && self.0.contains_key(name)
        {
            return Err(format!(
                "must be ${{{name}}}, with braces, to use that variable"
            ));
        }
        let (mut expanded, mut rest) = (String::new(), text);
        let mut is_in_url = false;
        while let Some((before, after)) = rest.split_once("${")
            && let Some((name, after)) = after.split_once('}')
        {
            is_in_url |= before.contains("://");
            expanded += before;
            rest = after;
            if before.ends_with('$') {
                expanded.extend(["{", name, "}"]);
            } else if is_in_url && after.contains('@') {
                // It is part of the login, where a `/` or a `#` would end the password.
                expanded.extend(utf8_percent_encode(self.value_of(name)?, NON_ALPHANUMERIC));
            } else {
                expanded += self.value_of(name)?;
            }
        }
        Ok(expanded + rest)
    }

    fn value_of(&self, name: &str) -> Result<&str, String> {
        const ESCAPE: &str = "for these characters themselves, write $${ in place of ${";
        let is_name =
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match self.0.get(name).filter(|value| !value.is_empty()) {
            Some(value) => Ok(value),
            None if is_name => Err(format!(
                "refers to the variable {name}, which is empty or not set ({ESCAPE})"
            )),
            None => Err(format!(
                "can have only a variable's name between ${{ and }} ({ESCAPE})"
            )),
        }
    }
}

/// Other `DUEMQ_` variables belong to the other commands, or to a container platform.
fn is_setting(name: &str) -> bool {
    let key = name.strip_prefix(PREFIX);
    key.is_some_and(|key| key.contains("__") || TOP_KEYS.contains(&key))
}

/// The journal's variable, for a database's URL under a name such as `DUEMQ_JOURNAL_URI`.
fn misplaced_url(name: &str, value: &str) -> Option<String> {
    let is_near = name.to_ascii_uppercase().starts_with("DUEMQ_JOURNAL") && !is_setting(name);
    let is_url = matches!(
        value.split_once("://"),
        Some(("postgres" | "postgresql", _))
    );
    (is_near && is_url).then(|| JOURNAL_URL.into())
}

/// The setting's variable that `name` differs from only in case, or by a missing underscore.
fn misspelt_setting(name: &str) -> Option<String> {
    let upper = name.to_ascii_uppercase();
    let key = upper.strip_prefix(PREFIX).filter(|_| !is_setting(name))?;
    if is_setting(&upper) {
        return Some(upper);
    }
    let (section, key) = key.split_once('_')?;
    // The keys are listed nowhere but in the types that are read.
    let has_key = || {
        let read = Config::from_toml(&format!("{section}.{key} = []").to_lowercase());
        matches!(read, Err(ConfigError::BadValue { .. }) | Ok(_))
    };
    (SECTIONS.contains(&section) && has_key()).then(|| format!("{PREFIX}{section}__{key}"))
}
