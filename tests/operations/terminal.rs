//! Runs a command on a pseudo-terminal, as a person would.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::support::process::wait_for;

pub struct Terminal {
    pub child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Terminal {
    pub fn run(mut command: Command) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap();
        let mut options = File::options();
        let no_control = OpenptFlags::NOCTTY.bits().cast_signed();
        options.read(true).write(true).custom_flags(no_control);
        let end = || options.open(name.to_str().unwrap()).unwrap();
        command.stdin(end()).stdout(end()).stderr(end());
        let child = command.env("TERM", "xterm").spawn().unwrap();

        let keyboard = File::from(master);
        let screen = Arc::new(Mutex::new(Vec::new()));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self {
            child,
            keyboard,
            screen,
            reader,
        }
    }

    pub fn wait_to_see(&self, words: &str) {
        let shows = |screen: &[u8]| String::from_utf8_lossy(screen).contains(words);
        wait_for(|| shows(&self.screen.lock().unwrap()).then_some(()));
    }

    /// Waits for the question, types `answer`, and lets the command end.
    pub fn answer(mut self, answer: &str) -> (i32, String) {
        self.wait_to_see("[y/N] ");
        self.keyboard.write_all(answer.as_bytes()).unwrap();
        self.finish()
    }

    /// The exit status, and all that was shown.
    pub fn finish(mut self) -> (i32, String) {
        let status = wait_for(|| self.child.try_wait().unwrap());
        self.reader.join().unwrap();
        let screen = String::from_utf8_lossy(&self.screen.lock().unwrap()).into();
        (status.code().unwrap(), screen)
    }
}
