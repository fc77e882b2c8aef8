//! `[[user]]`: who may log in, and what each may do.

use std::fmt;

use argon2::password_hash::phc::PasswordHash;
use argon2::{Algorithm, Params, Version};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::name::Name;
use super::pattern::Pattern;

/// The user whose rights a client has that gives no credentials.
pub const ANONYMOUS: &str = "anonymous";

/// The user that `[admin]` stands for.
pub(super) const ADMIN: &str = "admin";

/// Bounds on what one check of a password costs.
const MAX_HASH_KIB: u32 = 256 * 1024;
const MAX_HASH_PASSES: u32 = 16;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "UserEntry")]
pub struct UserSettings {
    /// Without one, only a client certificate logs the user in.
    pub password: Option<Password>,
    pub send: Vec<Right>,
    pub receive: Vec<Right>,
    pub admin: bool,
    /// Whether it is another broker, which may send replicas.
    pub peer: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Password {
    Plain(String),
    /// An Argon2 hash in the PHC format.
    Hashed(String),
}

impl fmt::Debug for Password {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Password(..)")
    }
}

/// A pattern of addresses, or of some of their subscriptions.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "Name")]
pub struct Right {
    address: Pattern,
    subscription: Option<Pattern>,
}

impl Right {
    pub fn new(text: &str) -> Self {
        let (address, subscription) = split_subscription(text);
        Self {
            address: Pattern::new(address),
            subscription: subscription.map(Pattern::new),
        }
    }

    /// The two sides of `::` are matched apart, or `*.eu` would reach `secrets::mine.eu`.
    pub fn covers(&self, name: &str) -> bool {
        let (address, subscription) = split_subscription(name);
        let covers_subscription = |own: &Pattern| subscription.is_some_and(|it| own.matches(it));
        self.address.covers(address) && self.subscription.as_ref().is_none_or(covers_subscription)
    }
}

impl From<Name> for Right {
    fn from(Name(name): Name) -> Self {
        Self::new(&name)
    }
}

fn split_subscription(name: &str) -> (&str, Option<&str>) {
    match name.split_once("::") {
        Some((address, subscription)) => (address, Some(subscription)),
        None => (name, None),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UserEntry {
    #[serde(deserialize_with = "secret")]
    password: Option<String>,
    #[serde(deserialize_with = "hash")]
    password_hash: Option<String>,
    send: Vec<Right>,
    receive: Vec<Right>,
    admin: bool,
    peer: bool,
}

impl TryFrom<UserEntry> for UserSettings {
    type Error = &'static str;

    fn try_from(entry: UserEntry) -> Result<Self, Self::Error> {
        let password = match (entry.password, entry.password_hash) {
            (Some(_), Some(_)) => return Err("cannot have both `password` and `password_hash`"),
            (plain, hashed) => plain.map(Password::Plain).or(hashed.map(Password::Hashed)),
        };
        Ok(Self {
            password,
            send: entry.send,
            receive: entry.receive,
            admin: entry.admin,
            peer: entry.peer,
        })
    }
}

/// Unlike a `[[user]]`, this section can come from a variable, so a container needs no file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AdminSection {
    #[serde(deserialize_with = "secret")]
    password: Option<String>,
    #[serde(deserialize_with = "hash")]
    password_hash: Option<String>,
}

pub(super) fn admin<'de, D: Deserializer<'de>>(from: D) -> Result<Option<UserSettings>, D::Error> {
    let section = AdminSection::deserialize(from)?;
    let entry = UserEntry {
        password: section.password,
        password_hash: section.password_hash,
        admin: true,
        ..UserEntry::default()
    };
    let user = UserSettings::try_from(entry).map_err(Error::custom)?;
    Ok(user.password.is_some().then_some(user))
}

/// Unlike other errors, these do not quote the value.
fn secret<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match String::deserialize(from)? {
        text if text.is_empty() => Err(Error::custom("cannot be empty")),
        text if text.contains('\0') => Err(Error::custom("cannot contain a zero byte")),
        text => Ok(Some(text)),
    }
}

fn hash<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(from)?;
    match argon2_params(&text) {
        None => Err(Error::custom(
            "must be an Argon2 hash, from `duemq user hash`",
        )),
        Some(params) if params.m_cost() > MAX_HASH_KIB || params.t_cost() > MAX_HASH_PASSES => {
            Err(Error::custom(format_args!(
                "can cost at most m={MAX_HASH_KIB} and t={MAX_HASH_PASSES}"
            )))
        }
        Some(_) => Ok(Some(text)),
    }
}

fn argon2_params(text: &str) -> Option<Params> {
    let hash = PasswordHash::new(text).ok()?;
    hash.algorithm.as_str().parse::<Algorithm>().ok()?;
    hash.version.map(Version::try_from).transpose().ok()?;
    hash.hash.as_ref()?;
    Params::try_from(&hash).ok()
}
