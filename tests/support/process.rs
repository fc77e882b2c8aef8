//! The `duemq` binary, run as a user runs it.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fs};

use tempfile::NamedTempFile;

const PATIENCE: Duration = Duration::from_secs(60);

/// A running `duemq`, which is killed when this is dropped.
pub struct Process {
    pub child: Child,
    pub stdout: NamedTempFile,
    pub stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Exit {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A number that the environment gives the test.
pub fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok()?;
    Some(
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} is no number")),
    )
}

pub fn wait_for<T>(mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "timed out");
        sleep(Duration::from_millis(5));
    }
}

/// This build's `duemq`, unless `DUEMQ_BINARY` names another.
pub fn binary() -> PathBuf {
    let path = env::var_os("DUEMQ_BINARY").unwrap_or(env!("CARGO_BIN_EXE_duemq").into());
    fs::canonicalize(path).unwrap()
}

/// `arguments` is split at spaces, except between backticks.
pub fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(binary());
    for (index, part) in arguments.split('`').enumerate() {
        if index % 2 == 1 {
            command.arg(part);
        } else {
            command.args(part.split_whitespace());
        }
    }
    command.current_dir(folder).env_clear().stdin(Stdio::null());
    command
}

impl Process {
    pub fn start(folder: &Path, arguments: &str) -> Self {
        Self::spawn(&mut command(folder, arguments))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn wait(mut self) -> Exit {
        Exit {
            code: wait_for(|| self.child.try_wait().unwrap()).code(),
            stdout: fs::read_to_string(&self.stdout).unwrap(),
            stderr: fs::read_to_string(&self.stderr).unwrap(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Exit {
    #[track_caller]
    pub fn output(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Expects status 1, and to be told why in one last line.
    #[track_caller]
    pub fn fails_with(&self, words: &str) {
        self.ends_with(1, words);
    }

    #[track_caller]
    pub fn ends_with(&self, status: i32, words: &str) {
        assert_eq!(self.code, Some(status), "{self:?}");
        let sentence = self.stderr.lines().last().unwrap_or_default();
        assert!(sentence.starts_with("error: "), "{self:?}");
        assert!(sentence.contains(words), "{self:?}");
    }
}
