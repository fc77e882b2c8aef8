//! The users of one version of the settings, and how a client proves to be one of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::caller::Caller;
use super::password::{Attempt, Checker, Secret};
use super::user::User;
use crate::config::{ANONYMOUS, Config};

/// What a client offers. It has no `Debug`, which keeps passwords out of logs.
pub enum Credentials {
    Anonymous,
    Password {
        name: Vec<u8>,
        password: Vec<u8>,
    },
    /// Its TLS certificate, as the user with this name if that is not empty.
    Certificate {
        name: Vec<u8>,
    },
}

/// A user, and what it was let in by.
pub struct Login {
    pub user: User,
    proof: Proof,
}

enum Proof {
    Nothing,
    Password(Arc<Secret>),
    Certificate,
}

struct Account {
    user: User,
    secret: Option<Arc<Secret>>,
}

pub struct Accounts {
    by_name: BTreeMap<String, Account>,
    /// Who a client without credentials is, if it is let in.
    anonymous: Option<User>,
    /// With no users, the broker is as private as its journal's files, unless it is told otherwise.
    is_private: bool,
    decoy: Option<String>,
    checker: Arc<Checker>,
}

impl Accounts {
    /// Unchanged passwords, and the slowing of guesses, carry over from `previous`.
    pub fn new(config: &Config, previous: Option<&Self>) -> Self {
        let mut by_name = BTreeMap::new();
        for (name, settings) in &config.users {
            let old = previous.and_then(|previous| previous.by_name.get(name)?.secret.clone());
            let secret = settings.password.as_ref().map(|password| {
                old.filter(|old| old.password == *password)
                    .unwrap_or_else(|| Arc::new(Secret::new(password.clone())))
            });
            let user = User::new(name, settings);
            by_name.insert(name.clone(), Account { user, secret });
        }
        let anonymous = match by_name.get(ANONYMOUS) {
            Some(account) if config.allow_anonymous => Some(account.user.clone()),
            _ => by_name.is_empty().then(User::unrestricted),
        };
        let mut secrets = by_name.values().filter_map(|it| it.secret.as_deref());
        Self {
            decoy: secrets.find_map(Secret::hash).map(String::from),
            checker: previous.map_or_else(Arc::default, |previous| previous.checker.clone()),
            is_private: by_name.is_empty() && !config.allow_anonymous,
            anonymous,
            by_name,
        }
    }

    pub fn admits_anonymous(&self) -> bool {
        self.anonymous.is_some()
    }

    /// Why the caller is kept out, whatever its credentials.
    pub fn objection(&self, caller: &Caller) -> Option<String> {
        Some(caller.stranger.filter(|_| self.is_private)?.refusal())
    }

    /// Whether the caller's certificate names a user.
    pub fn knows(&self, caller: &Caller) -> bool {
        self.by_certificate(caller, b"").is_some()
    }

    /// A wrong password takes a while. With no users, any name and password will do.
    pub async fn log_in(&self, caller: &Caller, credentials: Credentials) -> Option<Login> {
        match credentials {
            Credentials::Password { name, password } if !self.by_name.is_empty() => {
                self.by_password(caller, &name, &password).await
            }
            Credentials::Certificate { name } => self.by_certificate(caller, &name),
            _ => Some(Login {
                user: self.anonymous.clone()?,
                proof: Proof::Nothing,
            }),
        }
    }

    /// The same login under these settings, if it still holds.
    pub fn renew(&self, Login { user, proof }: Login) -> Option<Login> {
        let account = self.by_name.get(user.name());
        let user = match &proof {
            Proof::Nothing => self.anonymous.as_ref()?,
            Proof::Password(secret) if !Arc::ptr_eq(secret, account?.secret.as_ref()?) => {
                return None;
            }
            Proof::Password(_) | Proof::Certificate => &account?.user,
        };
        let user = user.clone();
        Some(Login { user, proof })
    }

    fn by_certificate(&self, caller: &Caller, wanted: &[u8]) -> Option<Login> {
        let account = (caller.certified.iter())
            .filter(|name| wanted.is_empty() || name.as_bytes() == wanted)
            .find_map(|name| self.by_name.get(name))?;
        Some(Login {
            user: account.user.clone(),
            proof: Proof::Certificate,
        })
    }

    async fn by_password(&self, caller: &Caller, name: &[u8], password: &[u8]) -> Option<Login> {
        let account = str::from_utf8(name)
            .ok()
            .and_then(|it| self.by_name.get(it));
        let attempt = Attempt {
            from: caller.address.ip(),
            name,
            password,
            secret: account.and_then(|account| account.secret.as_deref()),
            decoy: self.decoy.as_deref(),
        };
        if self.checker.is_right(attempt).await {
            return Some(Login {
                user: account?.user.clone(),
                proof: Proof::Password(account?.secret.clone()?),
            });
        }
        match account {
            Some(account) => tracing::warn!("wrong password for {:?}", account.user.name()),
            // What was typed for a name may well be a password.
            None => tracing::warn!("wrong password for an unknown user"),
        }
        None
    }
}
