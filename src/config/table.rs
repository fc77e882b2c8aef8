//! Takes keys out of a table, so that whatever is left over is unknown.

use std::rc::Rc;

use config::{Map, Value, ValueKind};

use super::error::ConfigError;
use super::value::{Parsed, must_be};
use super::variables::Variables;

pub(super) enum Place {
    Top,
    Section(&'static str),
    /// One of a list of tables, such as `[[queue]] "orders"`.
    Entry(String),
}

impl Place {
    pub fn named_entry(kind: &str, name: &str) -> Self {
        Self::Entry(format!("[[{kind}]] {name:?}"))
    }

    /// The key as the user wrote it, and where.
    pub fn describe(&self, key: &str, is_variable: bool) -> String {
        let key = key.escape_debug();
        match self {
            Self::Top if is_variable => format!("DUEMQ_{key}").to_uppercase(),
            Self::Section(name) if is_variable => format!("DUEMQ_{name}__{key}").to_uppercase(),
            Self::Top => format!("`{key}`"),
            Self::Section(name) => format!("`{key}` in [{name}]"),
            Self::Entry(entry) => format!("`{key}` in {entry}"),
        }
    }

    pub fn bad_value(&self, key: &str, problem: impl Into<String>) -> ConfigError {
        ConfigError::BadValue {
            key: self.describe(key, false),
            problem: problem.into(),
        }
    }
}

pub(super) struct Table {
    pub place: Place,
    values: Map<String, Value>,
    known: Vec<&'static str>,
    /// Only the file may refer to variables. The admin API must not reveal them.
    variables: Option<Rc<Variables>>,
}

impl Table {
    pub fn new(place: Place, values: Map<String, Value>) -> Self {
        Self {
            place,
            values,
            known: Vec::new(),
            variables: None,
        }
    }

    /// The top of the file, in whose values `${NAME}` stands for a variable.
    pub fn of_file(values: Map<String, Value>, variables: Variables) -> Self {
        Self {
            variables: Some(variables.into()),
            ..Self::new(Place::Top, values)
        }
    }

    fn part(&self, place: Place, values: Map<String, Value>) -> Self {
        Self {
            variables: self.variables.clone(),
            ..Self::new(place, values)
        }
    }

    pub fn take<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&Value) -> Parsed<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.known.push(key);
        let Some(mut value) = self.values.remove(key) else {
            return Ok(None);
        };
        (self.variables.as_ref())
            .map_or(Ok(()), |variables| variables.expand(&mut value))
            .and_then(|()| parse(&value))
            .map(Some)
            .map_err(|problem| ConfigError::BadValue {
                key: self.describe(key, &value),
                problem,
            })
    }

    /// Replaces `setting` if the key is there.
    pub fn set<T>(
        &mut self,
        key: &'static str,
        setting: &mut T,
        parse: impl FnOnce(&Value) -> Parsed<T>,
    ) -> Result<(), ConfigError> {
        if let Some(value) = self.take(key, parse)? {
            *setting = value;
        }
        Ok(())
    }

    /// Takes `[name]`, which is empty if it is not there.
    pub fn section(&mut self, name: &'static str) -> Result<Self, ConfigError> {
        let values = self.take(name, |value| {
            let table = value.clone().into_table();
            table.map_err(|_| must_be(format_args!("one [{name}] section"), value))
        })?;
        Ok(self.part(Place::Section(name), values.unwrap_or_default()))
    }

    /// Takes every `[[kind]]`.
    pub fn entries(&mut self, kind: &'static str) -> Result<Vec<Self>, ConfigError> {
        let tables = self.take(kind, |value| {
            let tables = value.clone().into_array().and_then(|items| {
                let tables = items.into_iter().map(Value::into_table);
                tables.collect::<Result<Vec<_>, _>>()
            });
            tables.map_err(|_| format!("must be written in the file as [[{kind}]] entries"))
        })?;
        let numbered = |(values, number)| {
            self.part(Place::Entry(format!("[[{kind}]] number {number}")), values)
        };
        let tables = tables.into_iter().flatten();
        Ok(tables.zip(1_usize..).map(numbered).collect())
    }

    /// Refuses any key that was not taken.
    pub fn finish(&self) -> Result<(), ConfigError> {
        match self.values.iter().min_by_key(|(key, _)| *key) {
            None => Ok(()),
            Some((key, value)) => Err(ConfigError::UnknownKey {
                key: self.describe(key, value),
                known: self.known.clone(),
            }),
        }
    }

    fn describe(&self, key: &str, value: &Value) -> String {
        if let ValueKind::Table(inner) = &value.kind
            && let Some((inner_key, inner)) = inner.iter().find(|(_, value)| is_variable(value))
        {
            return self.describe(&format!("{key}__{inner_key}"), inner);
        }
        self.place.describe(key, is_variable(value))
    }
}

/// Whether a variable set this value, or part of it.
pub(super) fn is_variable(value: &Value) -> bool {
    match &value.kind {
        ValueKind::Table(inner) => inner.values().any(is_variable),
        // The file is parsed from a string, so only a variable's value has an origin.
        _ => value.origin().is_some(),
    }
}
