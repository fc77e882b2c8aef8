//! Keeps a node that has lost its lease from writing to its clients and peers.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::journal::postgres::Tenure;

fn check(tenure: Option<&Tenure>) -> io::Result<()> {
    match tenure.is_none_or(Tenure::holds) {
        true => Ok(()),
        false => Err(io::Error::other("this node has lost the lease")),
    }
}

/// Ends `work` rather than wake it after the tenure.
pub async fn fenced<T, E: From<io::Error>>(
    tenure: Option<Tenure>,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        check(tenure.as_ref())?;
        work.as_mut().poll(cx)
    })
    .await
}

/// The check is made at each write, because a pause can come while outputs wait for a socket.
pub struct Fenced<S> {
    pub stream: S,
    pub tenure: Option<Tenure>,
}

impl<S: Unpin> Fenced<S> {
    fn open(&mut self) -> io::Result<Pin<&mut S>> {
        check(self.tenure.as_ref()).map(|()| Pin::new(&mut self.stream))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Fenced<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().open()?.poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Fenced<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().open()?.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().open()?.poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().open()?.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().open()?.poll_shutdown(cx)
    }
}
