//! Keeps an AMQP connection's login, from its check through changes of the settings.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::lobby::Ticket;
use super::settings::{Current, Settings};
use crate::access::{Caller, Login};
use crate::amqp::{Connection, Fault, Mechanisms};
use crate::config::Config;
use crate::message::{Condition, Refusal};

/// What the connection has to be told.
pub enum News {
    Checked(Option<Login>),
    Settings(Current),
}

pub struct Admittance {
    caller: Caller,
    settings: Current,
    ticket: Ticket,
    /// Why the peer is turned away, if that is known before it logs in.
    refusal: Option<Fault>,
    login: Option<Login>,
    checking: Option<BoxFuture<'static, Option<Login>>>,
    /// Kept between turns of the connection's loop, which would else join a waiting list each time.
    changing: BoxFuture<'static, Current>,
}

impl Admittance {
    pub fn new(caller: Caller, ticket: Ticket, settings: Current) -> Self {
        Self {
            caller,
            ticket,
            refusal: None,
            changing: next_change(settings.clone()),
            settings,
            login: None,
            checking: None,
        }
    }

    /// The peer will be told of `fault`, if there is one, and not be served.
    pub fn refuse(&mut self, fault: Option<Fault>) {
        self.refusal = self.refusal.take().or(fault);
    }

    pub fn address(&self) -> SocketAddr {
        self.caller.address
    }

    pub fn config(&self) -> Arc<Config> {
        self.settings.borrow().config.clone()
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
        let objection = accounts.objection(&self.caller);
        let objection =
            objection.map(|cause| Fault::from(Refusal::new(Condition::UnauthorizedAccess, cause)));
        match news {
            News::Checked(login) => {
                self.checking = None;
                // The settings may have changed during the check.
                let user = renew(login, &mut self.login);
                if user.is_some()
                    && let Some(fault) = objection.or_else(|| self.admit().err())
                {
                    connection.refuse(fault);
                }
                connection.on_login(user);
            }
            News::Settings(settings) => {
                self.changing = next_change(settings);
                if is_stopping {
                    connection.shut_down(Fault::forced("the broker is stopping"));
                } else if let Some(login) = self.login.take() {
                    match objection {
                        Some(fault) => connection.shut_down(fault),
                        None => connection.change_user(renew(Some(login), &mut self.login)),
                    }
                }
            }
        }
    }

    fn admit(&mut self) -> Result<(), Fault> {
        if let Some(fault) = self.refusal.take() {
            return Err(fault);
        }
        let admitted = self.ticket.admit();
        admitted.map_err(|limit| Fault::over_limit(limit.to_string()))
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
