//! The task that moves bytes, commands and outputs for one connection.

use std::future::{pending, poll_fn};
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{AcquireError, OwnedSemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout};

use super::admittance::Admittance;
use super::engine::Handle;
use super::input_memory::Share;
use super::stall_watch::StallWatch;
use crate::amqp::{Connection, Fault, Now, Outgoing};
use crate::broker::api::{ConnectionId, Output};
use crate::message::Millis;

/// How long a peer has to take our last frames and hang up.
pub const FAREWELL: Duration = Duration::from_secs(2);

const SLICES_IN_A_WRITE: usize = 64;

/// A place in a line to submit commands.
type Admission = Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>> + Send>>;

pub struct ConnectionTask {
    connection: Connection,
    admittance: Admittance,
    stall_watch: StallWatch,
    id: ConnectionId,
    broker: Handle,
    outputs: UnboundedReceiver<Vec<Output>>,
    admission: Option<Admission>,
    permit: Option<OwnedSemaphorePermit>,
    share: Share,
    /// The zero of this connection's steady clock.
    started: Instant,
}

impl ConnectionTask {
    pub fn new(mut admittance: Admittance, broker: Handle, share: Share) -> Self {
        let (id, outputs) = broker.connect(admittance.address());
        let started = Instant::now();
        let config = admittance.config();
        let connection = Connection::new(config.limits, admittance.mechanisms(), now(started))
            .with_container_id(config.name.clone());
        let stall_watch = StallWatch::new(broker.stalls.clone());
        admittance.refuse(stall_watch.refusal());
        Self {
            connection,
            admittance,
            stall_watch,
            id,
            broker,
            outputs,
            admission: None,
            permit: None,
            share,
            started,
        }
    }

    /// Runs until the connection is over, which it soon is once the server is stopping.
    pub async fn serve(mut self, mut stream: impl AsyncRead + AsyncWrite + Unpin) {
        let exchanged = self.exchange(&mut stream).await;
        match (self.connection.fault(), &exchanged) {
            // The text can quote the peer, so it is escaped.
            (Some(fault), _) if !fault.is_forced() => {
                tracing::info!("closed: {}", fault.to_string().escape_debug())
            }
            (_, Err(error)) => tracing::debug!("lost: {error}"),
            _ => tracing::debug!("closed"),
        }
        let last_words = self.connection.buffers().1.split();
        drop(self);
        if exchanged.is_ok() {
            // Whether the peer hears them is up to the peer.
            let _ = timeout(FAREWELL, say_farewell(stream, &last_words)).await;
        }
    }

    async fn exchange(&mut self, stream: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut is_flushed = true;
        let mut timer = pin!(sleep_until(self.started));
        let mut armed = None;
        let mut readable = self.share.readable();
        loop {
            let at = now(self.started);
            if readable == 0 {
                self.connection.excuse_silence(at);
            }
            self.connection.advance(at);
            if self.connection.is_finished() {
                return Ok(());
            }
            self.admittance.check(&mut self.connection);
            self.submit();
            self.share.hold(self.connection.input_held());
            let is_crowded = self.share.count_endpoints(self.connection.endpoints());
            self.connection.set_crowded(is_crowded);
            readable = self.share.readable();
            // Most deadlines only move later, and then it is cheaper to wake once for nothing.
            if let Some(at) = self.connection.deadline()
                && armed.is_none_or(|armed| at < armed)
                && let Some(instant) = self
                    .started
                    .checked_add(Duration::from_millis(at.unsigned_abs()))
            {
                timer.as_mut().reset(instant);
                armed = Some(at);
            }
            let wants_input = self.connection.wants_input() && readable > 0;
            let is_held_up = self.admission.is_some();
            let (input, output) = self.connection.buffers();
            let has_output = !output.is_empty() || !is_flushed;
            let mut input = input.limit(readable);
            tokio::select! {
                written = write(&mut writer, output, &mut is_flushed), if has_output => written?,
                read = reader.read_buf(&mut input), if wants_input => {
                    match read? {
                        0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                        bytes => self.share.note_read(bytes),
                    }
                    self.connection.on_input(now(self.started));
                }
                batch = self.outputs.recv() => self.on_outputs(batch),
                permit = admitted(&mut self.admission) => self.permit = permit,
                attended = self.share.attend(is_held_up) => {
                    if let Err(slow) = attended {
                        self.connection.shut_down(Fault::over_limit(slow.to_string()));
                    }
                }
                () = &mut timer, if armed.is_some() => armed = None,
                fault = self.stall_watch.expired() => self.connection.abort(fault),
                news = self.admittance.news() => self.admittance.apply(news, &mut self.connection),
            }
        }
    }

    /// Takes all that the broker has sent, so that one write answers it.
    fn on_outputs(&mut self, first: Option<Vec<Output>>) {
        let Some(first) = first else {
            return self
                .connection
                .abort(Fault::forced("the broker has stopped"));
        };
        let waiting = self.outputs.len();
        let more = std::iter::from_fn(|| self.outputs.try_recv().ok()).take(waiting);
        for output in std::iter::once(first).chain(more).flatten() {
            self.connection.on_output(output);
        }
    }

    /// Passes the commands on, or gets in line to.
    fn submit(&mut self) {
        let (Some(weight), None) = (self.connection.commands_weight(), &self.admission) else {
            return;
        };
        if weight > 0 && self.permit.is_none() {
            self.stall_watch.note_request();
            let (line, permits) = (self.broker.lines).for_batch(self.connection.commands(), weight);
            self.permit = line.clone().try_acquire_many_owned(permits).ok();
            if self.permit.is_none() {
                self.admission = Some(Box::pin(line.clone().acquire_many_owned(permits)));
                return;
            }
        }
        let commands = self.connection.take_commands();
        self.broker.submit(self.id, commands, self.permit.take());
    }
}

/// However the task ends, the broker hears of it.
impl Drop for ConnectionTask {
    fn drop(&mut self) {
        self.connection.on_lost();
        let commands = self.connection.take_commands();
        self.broker.submit(self.id, commands, self.permit.take());
    }
}

async fn admitted(admission: &mut Option<Admission>) -> Option<OwnedSemaphorePermit> {
    let Some(waiting) = admission else {
        return pending().await;
    };
    let permit = waiting.await.ok();
    *admission = None;
    permit
}

/// Safe to cancel. TLS and WebSocket can hold back the end of what they were given.
async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    output: &mut Outgoing,
    is_flushed: &mut bool,
) -> io::Result<()> {
    *is_flushed = false;
    if !output.is_empty() {
        match poll_fn(|cx| poll_write(Pin::new(writer), cx, output)).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => output.advance(written),
        }
    }
    if output.is_empty() {
        writer.flush().await?;
        *is_flushed = true;
    }
    Ok(())
}

fn poll_write(
    writer: Pin<&mut impl AsyncWrite>,
    cx: &mut Context<'_>,
    output: &mut Outgoing,
) -> Poll<io::Result<usize>> {
    // A plain write is the cheaper system call.
    let poll = if output.chunk().len() == output.len() {
        writer.poll_write(cx, output.chunk())
    } else {
        let mut slices = [IoSlice::new(&[]); SLICES_IN_A_WRITE];
        let filled = output.chunks_vectored(&mut slices);
        writer.poll_write_vectored(cx, &slices[..filled])
    };
    if poll.is_pending() {
        output.unshare();
    }
    poll
}

async fn say_farewell(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    last_words: &[u8],
) -> io::Result<()> {
    stream.write_all(last_words).await?;
    stream.shutdown().await?;
    // Closing a socket with unread input resets it, and that can destroy what the peer has yet to read.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(())
}

fn now(started: Instant) -> Now {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now {
        wall: since_epoch.as_nanos().div_ceil(1_000_000) as Millis,
        steady: started.elapsed().as_millis() as Millis,
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_socket_keeps_no_stored_message_in_memory() {
        let stored = Bytes::from(vec![7; 1 << 20]);
        let mut output = Outgoing::default();
        output.put_part(&stored[..20_000], &stored);
        let (mut socket, _unread) = tokio::io::duplex(1000);
        let mut write_now = || write(&mut socket, &mut output, &mut false).now_or_never();
        assert!(write_now().is_some());
        assert!(!stored.is_unique());
        assert!(write_now().is_none());
        assert!(stored.is_unique());
        assert_eq!(output.len(), 19_000);
    }
}
