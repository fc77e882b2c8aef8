//! Keeps an AMQP connection's login, from its check through changes of the settings.

use std::future::pending;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::settings::{Current, Settings};
use crate::access::{Caller, Login};
use crate::amqp::{Connection, Fault, Mechanisms};

/// What the connection has to be told.
pub enum News {
    Checked(Option<Login>),
    Settings(Current),
}

pub struct Admittance {
    caller: Caller,
    settings: Current,
    login: Option<Login>,
    checking: Option<BoxFuture<'static, Option<Login>>>,
    /// Kept between turns of the connection's loop, which would else join a waiting list each time.
    changing: BoxFuture<'static, Current>,
}

impl Admittance {
    pub fn new(caller: Caller, settings: Current) -> Self {
        Self {
            caller,
            changing: next_change(settings.clone()),
            settings,
            login: None,
            checking: None,
        }
    }

    pub fn mechanisms(&self) -> Mechanisms {
        let accounts = &self.settings.borrow().accounts;
        Mechanisms {
            anonymous: accounts.admits_anonymous(),
            external: accounts.knows(&self.caller),
        }
    }

    /// Starts to check the peer's credentials, if it has just given them.
    pub fn check(&mut self, connection: &mut Connection) {
        if let Some(credentials) = connection.take_credentials() {
            let (accounts, caller) = (self.settings.borrow().accounts.clone(), self.caller.clone());
            self.checking =
                Some(async move { accounts.log_in(&caller, credentials).await }.boxed());
        }
    }

    /// Safe to cancel. Its result must go to [`Self::apply`].
    pub async fn news(&mut self) -> News {
        match &mut self.checking {
            Some(checking) => tokio::select! {
                login = checking => News::Checked(login),
                settings = &mut self.changing => News::Settings(settings),
            },
            None => News::Settings((&mut self.changing).await),
        }
    }

    pub fn apply(&mut self, news: News, connection: &mut Connection) {
        let Settings {
            accounts,
            is_stopping,
            ..
        } = self.settings.borrow().clone();
        let renew = |login: Option<Login>, kept: &mut Option<Login>| {
            *kept = login.and_then(|login| accounts.renew(login));
            kept.as_ref().map(|login| login.user.clone())
        };
        match news {
            News::Checked(login) => {
                self.checking = None;
                // The settings may have changed during the check.
                connection.on_login(renew(login, &mut self.login));
            }
            News::Settings(settings) => {
                self.changing = next_change(settings);
                if is_stopping {
                    connection.shut_down(Fault::forced("the broker is stopping"));
                } else if let Some(login) = self.login.take() {
                    connection.change_user(renew(Some(login), &mut self.login));
                }
            }
        }
    }
}

fn next_change(mut settings: Current) -> BoxFuture<'static, Current> {
    Box::pin(async move {
        match settings.changed().await {
            Ok(()) => settings,
            // The server is gone, and takes this task with it.
            Err(_) => pending().await,
        }
    })
}
