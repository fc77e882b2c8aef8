//! Checks passwords: at once if they are right and known, and slowly if they are guesses.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use argon2::Argon2;
use argon2::password_hash::{Error, PasswordHasher, PasswordVerifier};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::lines::{Lines, Turn};
use crate::config::Password;

/// How long a wrong password takes. It also hides how long the hash took, or that there was none.
const FAILURE_TIME: Duration = Duration::from_millis(250);

/// Each takes a core, and the memory that its hash names.
const HASHES_AT_ONCE: usize = 2;

/// A value for `password_hash`: Argon2id with a random salt.
pub fn hash_password(password: &[u8]) -> Result<String, Error> {
    Ok(Argon2::default().hash_password(password)?.to_string())
}

/// One user's password.
pub struct Secret {
    pub password: Password,
    /// The right password's digest, once it is known.
    known: OnceLock<Digest>,
}

impl Secret {
    pub fn new(password: Password) -> Self {
        let known = match &password {
            Password::Plain(text) => digest(&SHA256, text.as_bytes()).into(),
            Password::Hashed(_) => OnceLock::new(),
        };
        Self { password, known }
    }

    pub fn hash(&self) -> Option<&str> {
        match &self.password {
            Password::Plain(_) => None,
            Password::Hashed(hash) => Some(hash),
        }
    }
}

/// A try at a user's password.
pub struct Attempt<'a> {
    pub from: IpAddr,
    pub name: &'a [u8],
    pub password: &'a [u8],
    /// `None` if there is no such user, or it has no password.
    pub secret: Option<&'a Secret>,
    /// A hash to work on if the user has none, so that all failures cost the same.
    pub decoy: Option<&'a str>,
}

pub struct Checker {
    /// A source tries one password at a time for each name, however many connections it has.
    /// Its failures hold up no other source, and no other name.
    guesses: Lines<(IpAddr, u64)>,
    names: RandomState,
    /// A source has one place in the line for `hashing`, however many names it tries.
    sources: Lines<IpAddr>,
    hashing: Arc<Semaphore>,
}

impl Default for Checker {
    fn default() -> Self {
        Self {
            guesses: Lines::default(),
            names: RandomState::new(),
            sources: Lines::default(),
            hashing: Arc::new(Semaphore::new(HASHES_AT_ONCE)),
        }
    }
}

impl Checker {
    pub async fn is_right(&self, attempt: Attempt<'_>) -> bool {
        let line = (source(attempt.from), self.names.hash_one(attempt.name));
        let mut penalty = Penalty {
            turn: Some(self.guesses.wait(line).await),
            until: Instant::now() + FAILURE_TIME,
        };
        let is_right = self.compare(attempt).await;
        if !is_right {
            sleep_until(penalty.until).await;
        }
        penalty.turn = None;
        is_right
    }

    async fn compare(&self, attempt: Attempt<'_>) -> bool {
        let given = digest(&SHA256, attempt.password);
        let known = attempt.secret.and_then(|secret| secret.known.get());
        if known.is_some_and(|known| known.as_ref().ct_eq(given.as_ref()).into()) {
            return true;
        }
        let own = attempt.secret.and_then(Secret::hash);
        let Some(hash) = own.or(attempt.decoy) else {
            return false;
        };
        let is_right = self.verify(&attempt, hash).await && own.is_some();
        if let Some(secret) = attempt.secret.filter(|_| is_right) {
            secret.known.get_or_init(|| given);
        }
        is_right
    }

    async fn verify(&self, attempt: &Attempt<'_>, hash: &str) -> bool {
        let turn = self.sources.wait(source(attempt.from)).await;
        let permit = self.hashing.clone().acquire_owned().await;
        let (password, hash) = (attempt.password.to_vec(), hash.to_owned());
        let verified = spawn_blocking(move || {
            // The work goes on if its client hangs up, so it holds these itself.
            let _held = (turn, permit);
            Argon2::default().verify_password(&password, hash.as_str())
        });
        matches!(verified.await, Ok(Ok(())))
    }
}

/// Keeps a turn taken when its client hangs up rather than wait for the answer.
struct Penalty {
    turn: Option<Turn>,
    until: Instant,
}

impl Drop for Penalty {
    fn drop(&mut self) {
        if let (Some(turn), Ok(runtime)) = (self.turn.take(), Handle::try_current()) {
            let until = self.until;
            runtime.spawn(async move {
                sleep_until(until).await;
                drop(turn);
            });
        }
    }
}

/// One machine usually has a whole /64 of IPv6 addresses.
fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    fn attempt<'a>(from: &str, password: &'a str, secret: &'a Secret) -> Attempt<'a> {
        Attempt {
            from: from.parse().unwrap(),
            name: b"shop",
            password: password.as_bytes(),
            secret: Some(secret),
            decoy: None,
        }
    }

    #[tokio::test]
    async fn hanging_up_frees_the_line_no_sooner_and_only_that_source_waits() {
        let (checker, secret) = (Checker::default(), Secret::new(Password::Plain("a".into())));
        let at_once = |attempt| timeout(Duration::ZERO, checker.is_right(attempt));
        let started = Instant::now();
        assert!(at_once(attempt("2001:db8::1", "b", &secret)).await.is_err());

        let elsewhere = attempt("2001:db8:1::1", "a", &secret);
        assert_eq!(at_once(elsewhere).await, Ok(true));
        let other_name = Attempt {
            name: b"bank",
            ..attempt("2001:db8::1", "a", &secret)
        };
        assert_eq!(at_once(other_name).await, Ok(true));
        assert!(checker.is_right(attempt("2001:db8::2", "a", &secret)).await);
        assert!(started.elapsed() >= FAILURE_TIME);
    }

    #[tokio::test]
    async fn a_right_password_is_hashed_once() {
        let secret = Secret::new(Password::Hashed(hash_password(b"a").unwrap()));
        let checker = Checker::default();
        assert!(checker.is_right(attempt("::1", "a", &secret)).await);
        let _all = checker.hashing.acquire_many(HASHES_AT_ONCE as u32).await;
        let again = checker.is_right(attempt("::1", "a", &secret));
        assert_eq!(timeout(Duration::ZERO, again).await, Ok(true));
    }
}
