//! The deserializer from which the settings are derived.
//!
//! Unlike the `config` crate's own, it refuses unknown keys, does not take `0.4` or `false` for 0
//! (which often means "no limit"), and names the key in each error as the user wrote it.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::marker::PhantomData;

use config::{Map, Value, ValueKind};
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::error::{ConfigError, Section};
use super::value::{must_be, scalar, text};
use super::variables::Variables;

/// Reads a table. With `variables`, `${NAME}` in its values stands for one of them.
pub(super) fn read<T: DeserializeOwned>(
    table: Map<String, Value>,
    section: Section,
    variables: Option<&Variables>,
) -> Result<T, ConfigError> {
    let reader = Reader {
        value: Value::new(None, table),
        label: section.to_string(),
        section,
        variables,
    };
    reader.read(PhantomData)
}

#[derive(Debug, thiserror::Error)]
enum Error {
    /// The end of a sentence, whose start is the key that is being read.
    #[error("{0}")]
    Problem(String),
    #[error(transparent)]
    Complete(#[from] ConfigError),
}

impl de::Error for Error {
    fn custom<T: Display>(problem: T) -> Self {
        Self::Problem(problem.to_string())
    }

    fn missing_field(key: &'static str) -> Self {
        Self::Problem(format!("needs a `{key}`"))
    }
}

struct Reader<'a> {
    value: Value,
    /// What an error calls the value.
    label: String,
    /// Where the value's own keys are, if it is a table.
    section: Section,
    variables: Option<&'a Variables>,
}

impl Reader<'_> {
    fn read<'de, S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<S::Value, ConfigError> {
        let key = self.label.clone();
        let expanded = (self.variables).map_or(Ok(()), |all| all.expand(&mut self.value));
        let result = expanded.map_err(Error::Problem);
        (result.and_then(|()| seed.deserialize(self))).map_err(|error| match error {
            Error::Problem(problem) => ConfigError::BadValue { key, problem },
            Error::Complete(error) => error,
        })
    }

    /// A part of this value, which errors call by the same label.
    fn part(&self, value: impl Into<Value>) -> Self {
        Self {
            value: value.into(),
            label: self.label.clone(),
            section: Section::Top,
            variables: None,
        }
    }

    fn field(&self, section: &Section, key: &'static str, value: Value) -> Self {
        Self {
            label: label(section, key, &value),
            section: Section::Named(key),
            variables: self.variables,
            value,
        }
    }

    fn expect<T>(&self, found: Option<T>, expected: impl Display) -> Result<T, Error> {
        found.ok_or_else(|| must_be(expected, &self.value))
    }
}

fn label(section: &Section, key: &str, value: &Value) -> String {
    origin(value).map_or_else(|| section.key(key), String::from)
}

/// The variable or flag that set this value, or a part of it.
fn origin(value: &Value) -> Option<&str> {
    match &value.kind {
        ValueKind::Table(inner) => inner.values().filter_map(origin).min(),
        _ => value.origin(),
    }
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        (self.value.deserialize_any(visitor)).map_err(de::Error::custom)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.expect(scalar(&self.value), "true or false")?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let expected = format_args!("a whole number from 0 to {}", u32::MAX);
        visitor.visit_u32(self.expect(scalar(&self.value), expected)?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u64(self.expect(scalar(&self.value), "a whole number, 0 or more")?)
    }

    /// The error does not quote the value, which can be a password.
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let not_text = || Error::Problem("must be text in quotes".into());
        visitor.visit_str(text(&self.value).ok_or_else(not_text)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        choices: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let choice = text(&self.value).filter(|text| choices.contains(text));
        let choice = self.expect(choice, format_args!("one of {}", choices.join(", ")))?;
        visitor.visit_enum(StrDeserializer::new(choice))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.value.clone().into_array().ok();
        let items = self.expect(items, "a list such as [\"prices.#\"]")?;
        let parts: Vec<_> = items.into_iter().map(|item| self.part(item)).collect();
        visitor.visit_seq(Parts(parts.into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let ValueKind::Table(mut table) = std::mem::take(&mut self.value.kind) else {
            let problem = format!("must be one {} section", self.section);
            return Err(Error::Problem(problem));
        };
        let given = keys
            .iter()
            .filter_map(|&key| Some((key, table.remove(key)?)));
        let pair = |(key, value)| [self.part(key), self.field(&self.section, key, value)];
        let parts: Vec<_> = given.flat_map(pair).collect();
        if let Some((key, value)) = table.iter().min_by_key(|(key, _)| *key) {
            let key = label(&self.section, key, value);
            return Err(ConfigError::UnknownKey { key, known: keys }.into());
        }
        visitor.visit_map(Parts(parts.into_iter()))
    }

    /// A map is written as a list of tables, such as `[[queue]]`, and `name` is the key of each.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let list = format!("[{}]", self.section);
        let misshapen =
            |_| Error::Problem(format!("must be written in the file as {list} entries"));
        let (mut parts, mut names) = (Vec::new(), BTreeSet::new());
        let items = self.value.clone().into_array().map_err(misshapen)?;
        for (item, number) in items.into_iter().zip(1_usize..) {
            let mut table = item.into_table().map_err(misshapen)?;
            let numbered = Section::Entry(format!("{list} number {number}"));
            let missing = || numbered.bad_value("name", "is missing");
            let name = self.field(&numbered, "name", table.remove("name").ok_or_else(missing)?);
            let name: String = name.read(PhantomData)?;
            if !names.insert(name.clone()) {
                return Err(ConfigError::Duplicate { list, name }.into());
            }
            let mut entry = self.part(Value::new(None, table));
            entry.label = format!("{list} {name:?}");
            entry.section = Section::Entry(entry.label.clone());
            entry.variables = self.variables;
            let mut name = self.part(name);
            name.label = numbered.key("name");
            parts.extend([name, entry]);
        }
        visitor.visit_map(Parts(parts.into_iter()))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct identifier ignored_any
    }
}

/// The items of a list, or the keys and values of a table by turns.
struct Parts<'a>(std::vec::IntoIter<Reader<'a>>);

impl<'de> de::SeqAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        Ok(self.0.next().map(|part| part.read(seed)).transpose()?)
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        (self.next_key_seed(seed)?).ok_or_else(|| Error::Problem("has no value".into()))
    }
}
