//! Routes that publish messages, and that show and move ready ones.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::encode::encode;
use super::extract::{Body, Query, Sender, Unread};
use super::jobs::{self, Started};
use super::{Admin, ApiError, Reply, Shared};
use crate::access::User;
use crate::api::{
    AddressQuery, Batch, Job, MAX_BATCH, MessageInfo, Move, NewMessage, Page, PeekQuery, Published,
    PublishedBatch, Purge, Redrive,
};
use crate::broker::admin::Order;
use crate::message::{Condition, Intake, Message, Refusal, Request};

pub fn routes() -> OpenApiRouter<Arc<Admin>> {
    OpenApiRouter::new()
        .routes(routes!(peek))
        .routes(routes!(purge))
        .routes(routes!(move_messages))
        .routes(routes!(redrive))
}

impl Admin {
    /// Takes a message in as if it had come over AMQP.
    fn take_in(&self, message: &NewMessage) -> Result<(Message, Request), Refusal> {
        let (payload, limit) = (encode(message)?, self.limits.max_message_size);
        if payload.len() > limit {
            let cause = format!(
                "the message has {} bytes, and the broker takes {limit}",
                payload.len()
            );
            return Err(Refusal::new(Condition::MessageSizeExceeded, cause));
        }
        // Rounded up, so that no delay is cut short.
        let now = Timestamp::now().as_millisecond() + 1;
        Intake::new(self.limits.max_delay).read(&payload, now, false)
    }

    async fn store(
        &self,
        user: User,
        address: String,
        messages: Vec<(Message, Request)>,
    ) -> Result<Vec<Published>, ApiError> {
        let (published, outcome) = self
            .engine
            .call(move |broker| broker.publish_all(user, &address, messages))
            .await?;
        match outcome {
            Ok(()) => Ok(published),
            Err(refusal) => Err(ApiError::from(refusal).after(published)),
        }
    }
}

/// Publishes a message, and answers once it is synced.
#[utoipa::path(post, path = "/api/messages", params(AddressQuery), request_body = NewMessage, responses((status = OK, body = Published)))]
pub async fn publish(
    State(admin): Shared,
    Sender { user, address }: Sender,
    Body(message): Body<NewMessage>,
) -> Reply<Published> {
    let mut published = admin
        .store(user, address, vec![admin.take_in(&message)?])
        .await?;
    Ok(Json(published.pop().unwrap_or_default()))
}

/// Counts a batch in no memory. Once read, the three bytes of `{},` take six hundred.
#[derive(Deserialize)]
struct BatchOutline {
    #[serde(default)]
    messages: Vec<IgnoredAny>,
}

/// Publishes messages in order, up to the first that is refused. If one is malformed, none is stored.
#[utoipa::path(
    post, path = "/api/messages/batch", params(AddressQuery), request_body = Batch,
    responses((status = OK, body = PublishedBatch))
)]
pub async fn publish_batch(
    State(admin): Shared,
    Sender { user, address }: Sender,
    body: Unread,
) -> Reply<PublishedBatch> {
    if body.read::<BatchOutline>()?.messages.len() > MAX_BATCH {
        return Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a batch takes {MAX_BATCH} messages"),
        ));
    }
    let batch: Batch = body.read()?;
    let taken = batch.messages.iter().enumerate().map(|(index, message)| {
        admin.take_in(message).map_err(|refusal| {
            Refusal::new(refusal.condition, format!("messages[{index}]: {refusal}"))
        })
    });
    let published = admin
        .store(user, address, taken.collect::<Result<_, _>>()?)
        .await?;
    Ok(Json(PublishedBatch { published }))
}

/// Shows ready messages in the order of delivery, and leaves them where they are.
#[utoipa::path(get, path = "/api/messages", params(PeekQuery), responses((status = OK, body = Page<MessageInfo>)))]
async fn peek(State(admin): Shared, Query(query): Query<PeekQuery>) -> Reply<Page<MessageInfo>> {
    let mut page = admin.ask(|broker| broker.start_peek(query)).await?;
    while !page.is_complete() {
        page = admin
            .ask(|broker| broker.advance_peek(&mut page).map(|()| page))
            .await?;
    }
    Ok(Json(page.into_page()))
}

/// Removes ready messages.
#[utoipa::path(
    post, path = "/api/messages/purge", params(AddressQuery), request_body = Purge,
    responses((status = OK, body = Job), (status = ACCEPTED, body = Job))
)]
async fn purge(
    State(admin): Shared,
    Query(query): Query<AddressQuery>,
    Body(request): Body<Purge>,
) -> Started {
    jobs::start(admin, Order::Purge(query.address, request)).await
}

/// Moves ready messages to another address.
#[utoipa::path(
    post, path = "/api/messages/move", params(AddressQuery), request_body = Move,
    responses((status = OK, body = Job), (status = ACCEPTED, body = Job))
)]
async fn move_messages(
    State(admin): Shared,
    Query(query): Query<AddressQuery>,
    Body(request): Body<Move>,
) -> Started {
    jobs::start(admin, Order::Move(query.address, request)).await
}

/// Sends dead letters back to the queue or subscription that gave them up.
#[utoipa::path(
    post, path = "/api/messages/redrive", params(AddressQuery), request_body = Redrive,
    responses((status = OK, body = Job), (status = ACCEPTED, body = Job))
)]
async fn redrive(
    State(admin): Shared,
    Query(query): Query<AddressQuery>,
    Body(request): Body<Redrive>,
) -> Started {
    jobs::start(admin, Order::Redrive(query.address, request)).await
}
