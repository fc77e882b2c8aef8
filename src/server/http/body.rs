//! The bounds on a request's body: its size, its time, and its share of the memory for input.

use std::sync::Arc;

use axum::BoxError;
use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::refusal;
use crate::config::Limits;
use crate::server::input_memory::{InputMemory, Share};

/// What a request's body may have beside the largest message.
const MARGIN: usize = 64 * 1024;

/// Twice the largest message, since JSON or base64 makes it larger.
pub fn largest(limits: &Limits) -> usize {
    2 * limits.max_message_size + MARGIN
}

pub async fn bound(
    State((limits, input_memory)): State<(Limits, Arc<InputMemory>)>,
    request: Request,
    next: Next,
) -> Response {
    let (declared, limit) = (request.body().size_hint().lower(), largest(&limits));
    if declared > limit as u64 {
        let cause =
            format!("the body has {declared} bytes, and limits.max_message_size allows {limit}");
        return refusal(StatusCode::PAYLOAD_TOO_LARGE, cause);
    }
    // It outlives the body, since what the route makes of that is kept until it has answered.
    let share = Arc::new(Mutex::new(input_memory.share()));
    let request = request.map(|body| {
        let reader = BodyReader {
            chunks: body.into_data_stream(),
            share: share.clone(),
            size: 0,
        };
        let deadline = Instant::now() + limits.idle_time();
        Body::from_stream(stream::try_unfold(reader, move |mut reader| async move {
            let chunk = timeout_at(deadline, reader.next_chunk()).await;
            let chunk = chunk.or(Err("it did not come within limits.idle_timeout"))??;
            Ok::<_, BoxError>(chunk.map(|chunk| (chunk, reader)))
        }))
    });
    next.run(request).await
}

struct BodyReader {
    chunks: BodyDataStream,
    share: Arc<Mutex<Share>>,
    size: usize,
}

impl BodyReader {
    async fn next_chunk(&mut self) -> Result<Option<Bytes>, BoxError> {
        let mut share = self.share.lock().await;
        share.hold(self.size);
        loop {
            let may_read = share.readable() > 0;
            tokio::select! {
                attended = share.attend(false) => attended?,
                chunk = self.chunks.next(), if may_read => {
                    let chunk = chunk.transpose()?;
                    let len = chunk.as_ref().map_or(0, Bytes::len);
                    self.size += len;
                    share.note_read(len);
                    return Ok(chunk);
                }
            }
        }
    }
}
