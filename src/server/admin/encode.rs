//! Turns a message in JSON into the AMQP message that a client would have sent.

use bytes::Bytes;
use data_encoding::BASE64;
use fe2o3_amqp_types::messaging::annotations::OwnedKey;
use fe2o3_amqp_types::messaging::message::__private::Serializable;
use fe2o3_amqp_types::messaging::{
    AmqpValue, ApplicationProperties, Body, Data, Header, Message, MessageAnnotations, Priority,
    Properties,
};
use fe2o3_amqp_types::primitives::{SimpleValue, Timestamp, Value};
use serde_json::Value as Json;

use crate::api::{NewMessage, Object};
use crate::message::Refusal;

pub fn encode(message: &NewMessage) -> Result<Bytes, Refusal> {
    let message = Message {
        header: Some(header(message)?),
        delivery_annotations: None,
        message_annotations: Some(annotations(message)).filter(|all| !all.is_empty()),
        properties: Some(properties(message)),
        application_properties: Some(application_properties(&message.properties))
            .filter(|all| !all.is_empty()),
        body: body(message)?,
        footer: None,
    };
    let encoded = serde_amqp::to_vec(&Serializable(message));
    encoded
        .map(Bytes::from)
        .map_err(|error| Refusal::invalid_field(error.to_string()))
}

fn header(message: &NewMessage) -> Result<Header, Refusal> {
    if message.priority > Some(9) {
        return Err(Refusal::invalid_field("priority must be from 0 to 9"));
    }
    let ttl = message
        .time_to_live
        .map(|ttl| u32::try_from(ttl.0))
        .transpose();
    Ok(Header {
        durable: true,
        priority: message.priority.map(Priority).unwrap_or_default(),
        ttl: ttl.map_err(|_| {
            Refusal::invalid_field("time_to_live can be 49 days at most; give expires_at instead")
        })?,
        ..Header::default()
    })
}

fn annotations(message: &NewMessage) -> MessageAnnotations {
    let text = |text: &Option<String>| text.clone().map(Value::String);
    let number = |number: Option<i64>| number.map(Value::Long);
    let all = [
        ("x-opt-key", text(&message.key)),
        ("x-opt-ordering-key", text(&message.ordering_key)),
        (
            "x-opt-event-time",
            number(message.event_time.map(|time| time.0)),
        ),
        ("x-opt-delivery-time", number(message.at.map(|time| time.0))),
        (
            "x-opt-delivery-delay",
            number(message.after.map(|span| span.0)),
        ),
        ("x-opt-schedule-id", text(&message.schedule_id)),
        (
            "x-opt-delivery-period",
            number(message.period.map(|span| span.0)),
        ),
        ("x-opt-delivery-repeat", number(message.repeat)),
        ("x-opt-delivery-cron", text(&message.cron)),
        ("x-opt-delivery-timezone", text(&message.timezone)),
        (
            "x-opt-delivery-limit",
            number(message.delivery_limit.map(i64::from)),
        ),
        ("x-opt-deduplication-id", text(&message.deduplication_id)),
    ];
    let given = all
        .into_iter()
        .filter_map(|(name, value)| Some((OwnedKey::from(name), value?)));
    MessageAnnotations(given.collect())
}

fn properties(message: &NewMessage) -> Properties {
    let implied = message.json.as_ref().map(|_| "application/json");
    Properties {
        message_id: message.message_id.clone().map(Into::into),
        correlation_id: message.correlation_id.clone().map(Into::into),
        subject: message.subject.clone(),
        reply_to: message.reply_to.clone(),
        content_type: message.content_type.as_deref().or(implied).map(Into::into),
        absolute_expiry_time: message
            .expires_at
            .map(|time| Timestamp::from_milliseconds(time.0)),
        ..Properties::default()
    }
}

/// Lists and objects were refused when the request was read.
fn application_properties(properties: &Object) -> ApplicationProperties {
    let simple = |value: &Json| match value {
        Json::Bool(flag) => Some(SimpleValue::Bool(*flag)),
        Json::String(text) => Some(SimpleValue::String(text.clone())),
        Json::Number(number) => (number.as_i64().map(SimpleValue::Long))
            .or(number.as_u64().map(SimpleValue::Ulong))
            .or(number.as_f64().map(SimpleValue::from)),
        Json::Null | Json::Array(_) | Json::Object(_) => None,
    };
    let entries = properties
        .iter()
        .map(|(name, value)| (name.clone(), simple(value).unwrap_or(SimpleValue::Null)));
    ApplicationProperties(entries.collect())
}

fn body(message: &NewMessage) -> Result<Body<Value>, Refusal> {
    let value = |value| Ok(Body::Value(AmqpValue(value)));
    match (&message.text, &message.json, &message.base64) {
        (None, None, None) => value(Value::Null),
        (Some(text), None, None) => value(Value::String(text.clone())),
        (None, Some(json), None) => value(Value::String(json.0.get().into())),
        (None, None, Some(encoded)) => match BASE64.decode(encoded.as_bytes()) {
            Ok(bytes) => Ok(Body::Data(vec![Data(bytes.into())].into())),
            Err(error) => Err(Refusal::invalid_field(format!(
                "base64 cannot be read: {error}"
            ))),
        },
        _ => Err(Refusal::invalid_field(
            "a message has only one of text, json and base64",
        )),
    }
}
