//! The real clocks, and how long to sleep by them.

use std::io;
use std::time::{Duration, Instant, SystemTime};

use crate::broker::{Deadline, Now};
use crate::message::Millis;

/// A shorter sleep ends soon enough, whatever the wall clock does meanwhile.
const SHORT_SLEEP: Duration = Duration::from_secs(1);

pub struct Clock {
    start: Instant,
    alarm: alarm::Alarm,
}

pub fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

pub fn wall_time() -> Millis {
    millis(since_epoch())
}

fn duration(millis: Millis) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

impl Clock {
    /// `wake` is called when the wall clock reaches a deadline, even by a step or across a suspend.
    pub fn start(wake: impl Fn() + Send + 'static) -> io::Result<Self> {
        Ok(Self {
            start: Instant::now(),
            alarm: alarm::Alarm::start(wake)?,
        })
    }

    pub fn now(&self) -> Now {
        Now {
            wall: wall_time(),
            steady: millis(self.start.elapsed()),
        }
    }

    /// How long to sleep, unless woken.
    pub fn time_until(&mut self, deadline: Deadline) -> Option<Duration> {
        let steady = deadline
            .steady
            .map(|at| duration(at).saturating_sub(self.start.elapsed()));
        let Some(wall) = deadline.wall.map(duration) else {
            return steady;
        };
        let sleep = wall
            .saturating_sub(since_epoch())
            .min(steady.unwrap_or(Duration::MAX));
        Some(if sleep <= SHORT_SLEEP || self.alarm.set(wall) {
            sleep
        } else {
            SHORT_SLEEP
        })
    }
}

#[cfg(target_os = "linux")]
mod alarm {
    use std::os::fd::OwnedFd;
    use std::sync::Arc;
    use std::time::Duration;
    use std::{io, thread};

    use rustix::time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    };

    /// An absolute timer on the wall clock, which the kernel keeps right when that is set.
    pub struct Alarm(Arc<(OwnedFd, std::sync::OnceLock<()>)>);

    impl Alarm {
        pub fn start(wake: impl Fn() + Send + 'static) -> io::Result<Self> {
            let timer = timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::CLOEXEC)?;
            let shared = Arc::new((timer, std::sync::OnceLock::new()));
            let own = shared.clone();
            thread::Builder::new().name("alarm".into()).spawn(move || {
                let (timer, stopped) = &*own;
                while rustix::io::retry_on_intr(|| rustix::io::read(timer, &mut [0; 8])).is_ok()
                    && stopped.get().is_none()
                {
                    wake();
                }
            })?;
            Ok(Self(shared))
        }

        /// Says whether the alarm will ring at that time since the epoch.
        pub fn set(&self, at: Duration) -> bool {
            Timespec::try_from(at).is_ok_and(|it_value| {
                let once = Itimerspec {
                    it_interval: Timespec::default(),
                    it_value,
                };
                timerfd_settime(&self.0.0, TimerfdTimerFlags::ABSTIME, &once).is_ok()
            })
        }
    }

    impl Drop for Alarm {
        fn drop(&mut self) {
            self.0.1.get_or_init(|| ());
            self.set(Duration::from_secs(1));
        }
    }

    #[test]
    fn rings_at_a_time_on_the_wall_clock() {
        let (ring, rung) = std::sync::mpsc::channel();
        let alarm = Alarm::start(move || ring.send(super::since_epoch()).unwrap()).unwrap();
        let at = super::since_epoch() + Duration::from_millis(30);
        assert!(alarm.set(at));
        assert!(rung.recv().unwrap() >= at);
    }
}

#[cfg(not(target_os = "linux"))]
mod alarm {
    /// Without a timer on the wall clock, every sleep that waits for it is short.
    pub struct Alarm;

    impl Alarm {
        pub fn start(_wake: impl Fn()) -> std::io::Result<Self> {
            Ok(Self)
        }

        pub fn set(&self, _at: std::time::Duration) -> bool {
            false
        }
    }
}
