//! `[[user]]`: who may log in, and what each may do.

use std::collections::BTreeMap;
use std::fmt;

use argon2::password_hash::phc::PasswordHash;
use argon2::{Algorithm, Params, Version};
use config::Value;

use super::error::ConfigError;
use super::name::check_name;
use super::pattern::Pattern;
use super::table::{Place, Table};
use super::value::{self, Parsed};

/// The user whose rights a client has that gives no credentials.
pub const ANONYMOUS: &str = "anonymous";

/// The user that `[admin]` stands for.
const ADMIN: &str = "admin";

/// Bounds on what one check of a password costs.
const MAX_HASH_KIB: u32 = 256 * 1024;
const MAX_HASH_PASSES: u32 = 16;

#[derive(Debug, Clone, PartialEq, Eq)]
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
#[derive(Debug, Clone, PartialEq, Eq)]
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

fn split_subscription(name: &str) -> (&str, Option<&str>) {
    match name.split_once("::") {
        Some((address, subscription)) => (address, Some(subscription)),
        None => (name, None),
    }
}

pub(super) fn read_all(top: &mut Table) -> Result<BTreeMap<String, UserSettings>, ConfigError> {
    let mut users = BTreeMap::new();
    let admin = read_admin(top.section(ADMIN)?)?;
    users.extend(admin.map(|user| (ADMIN.into(), user)));
    for mut table in top.entries("user")? {
        let Some(name) = table.take("name", name)? else {
            return Err(table.place.bad_value("name", "is missing"));
        };
        table.place = Place::named_entry("user", &name);
        if users.insert(name.clone(), read(table)?).is_some() {
            return Err(ConfigError::Duplicate { kind: "user", name });
        }
    }
    Ok(users)
}

/// Unlike a `[[user]]`, this section can come from a variable, so a container needs no file.
fn read_admin(mut table: Table) -> Result<Option<UserSettings>, ConfigError> {
    let password = take_password(&mut table)?;
    table.finish()?;
    Ok(password.is_some().then(|| UserSettings {
        password,
        send: Vec::new(),
        receive: Vec::new(),
        admin: true,
        peer: false,
    }))
}

fn take_password(table: &mut Table) -> Result<Option<Password>, ConfigError> {
    let plain = table.take("password", secret)?;
    let hashed = table.take("password_hash", hash)?;
    if plain.is_some() && hashed.is_some() {
        let problem = "cannot be given together with `password_hash`";
        return Err(table.place.bad_value("password", problem));
    }
    Ok(plain.map(Password::Plain).or(hashed.map(Password::Hashed)))
}

fn read(mut table: Table) -> Result<UserSettings, ConfigError> {
    let rights = |list: &Value| value::list(list, |item| Ok(Right::new(&value::name(item)?)));
    let user = UserSettings {
        password: take_password(&mut table)?,
        send: table.take("send", rights)?.unwrap_or_default(),
        receive: table.take("receive", rights)?.unwrap_or_default(),
        admin: table.take("admin", value::boolean)?.unwrap_or(false),
        peer: table.take("peer", value::boolean)?.unwrap_or(false),
    };
    table.finish()?;
    Ok(user)
}

fn name(value: &Value) -> Parsed<String> {
    let name = value::text(value)?;
    check_name(name).map_err(|error| format!("is not valid: {error}"))?;
    Ok(name.into())
}

/// Unlike other errors, these do not quote the value.
fn secret(value: &Value) -> Parsed<String> {
    match value::text(value) {
        Ok("") => Err("cannot be empty".into()),
        Ok(text) if text.contains('\0') => Err("cannot contain a zero byte".into()),
        Ok(text) => Ok(text.into()),
        Err(_) => Err("must be text in quotes".into()),
    }
}

fn hash(value: &Value) -> Parsed<String> {
    let text = secret(value)?;
    let params = argon2_params(&text).ok_or("must be an Argon2 hash, from `duemq user hash`")?;
    if params.m_cost() > MAX_HASH_KIB || params.t_cost() > MAX_HASH_PASSES {
        return Err(format!(
            "can cost at most m={MAX_HASH_KIB} and t={MAX_HASH_PASSES}"
        ));
    }
    Ok(text)
}

fn argon2_params(text: &str) -> Option<Params> {
    let hash = PasswordHash::new(text).ok()?;
    hash.algorithm.as_str().parse::<Algorithm>().ok()?;
    hash.version.map(Version::try_from).transpose().ok()?;
    hash.hash.as_ref()?;
    Params::try_from(&hash).ok()
}
