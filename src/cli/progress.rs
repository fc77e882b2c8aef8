//! Progress bars, which are drawn on standard error and only if that is a terminal.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use super::failure::Failure;
use crate::journal::sqlite::backup::Watcher;

const REDRAW: Duration = Duration::from_millis(100);

/// The bar is wiped when it is dropped.
pub fn bar(label: &'static str) -> ProgressBar {
    start(label, "{prefix} {wide_bar} {percent}% {elapsed} {msg}")
}

/// For work whose length is not known.
pub fn spinner(label: &'static str) -> ProgressBar {
    start(label, "{prefix} {spinner} {elapsed}")
}

fn start(label: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template);
    let bar = ProgressBar::no_length()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(REDRAW);
    bar
}

/// Ends on Ctrl-C or SIGTERM, neither of which ends the process from this call on.
pub fn interruption() -> std::io::Result<impl Future<Output = ()> + use<>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

pub fn advance(bar: &ProgressBar, done: u64, all: u64) {
    bar.set_length(all);
    bar.set_position(done);
}

/// Runs blocking work under a bar, and tells it of an interruption so that it can clear up.
pub fn show<T>(label: &'static str, work: impl FnOnce(Watcher<'_>) -> T) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_io()
        .build()?;
    let interrupted = runtime.block_on(async { interruption() })?;
    let stop = Arc::new(AtomicBool::new(false));
    let flag = stop.clone();
    runtime.spawn(async move {
        interrupted.await;
        flag.store(true, Relaxed);
    });
    let bar = bar(label);
    Ok(work(&mut |done, all| {
        advance(&bar, done, all);
        if stop.load(Relaxed) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }))
}
