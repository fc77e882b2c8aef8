//! `duemq job`, and following a job to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use axum::http::Method;
use axum::{Json, Router};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::operations::operator::{Operator, squeezed};
use crate::operations::terminal::Terminal;
use crate::support::process::command;

#[test]
fn a_job_is_listed_and_its_end_can_be_asked_for_again() {
    let operator = Operator::start("");
    assert_eq!(operator.run("job list").output(), "No jobs.\n");
    operator.publish("jobs", json!({"text": "a"}));
    let exit = operator.run("queue redrive jobs --yes");
    exit.fails_with("1 message could not be redriven: ");
    let job = operator.json("queue purge jobs --yes");
    let row = &squeezed(&operator.run("job list").output())[1];
    assert!(row.contains(" purge queue://jobs done "), "{row}");
    for verb in ["wait", "stop"] {
        assert_eq!(operator.json(&format!("job {verb} {}", job["id"])), job);
        operator.run(&format!("job {verb} 999")).ends_with(4, "job");
    }
}

/// An API whose one job runs until it is stopped, which no real one does on every machine.
fn endless_job(runtime: &Runtime, stopped: Arc<AtomicBool>) -> String {
    let answer = move |method: Method| async move {
        tokio::time::sleep(Duration::from_millis(20)).await;
        stopped.fetch_or(method == Method::DELETE, SeqCst);
        Json(json!({
            "id": 1, "kind": "cancel", "started_at": 0,
            "state": if stopped.load(SeqCst) { "stopped" } else { "running" },
            "total": 100, "examined": 40, "affected": 7, "refused": 0,
        }))
    };
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    url
}

#[test]
fn a_terminal_shows_progress_and_ctrl_c_stops_the_job() {
    let (runtime, stopped) = (Runtime::new().unwrap(), Arc::new(AtomicBool::new(false)));
    let url = endless_job(&runtime, stopped.clone());
    let cancel = format!("scheduled cancel --all --yes --url {url}");
    let folder = tempfile::tempdir().unwrap();
    let terminal = Terminal::run(command(folder.path(), &cancel));
    terminal.wait_to_see("40%");
    assert!(!stopped.load(SeqCst));
    kill_process(Pid::from_child(&terminal.child), Signal::INT).unwrap();
    let (status, screen) = terminal.finish();
    assert!(
        status == 130 && screen.contains("7 messages cancelled."),
        "{screen}"
    );
    assert!(stopped.load(SeqCst));
}
