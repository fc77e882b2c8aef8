//! The file, variables and flags.

use std::fs;
use std::path::Path;

use tempfile::{TempDir, tempdir};

use crate::config::{Config, Overrides};

pub(super) struct Folder(TempDir);

impl Folder {
    pub fn with_file(content: impl AsRef<[u8]>) -> Self {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("my.conf"), content).unwrap();
        Self(folder)
    }

    fn load(&self, variables: &[(&str, &str)], flags: Overrides) -> Result<Config, String> {
        let variables = variables.iter().map(|&(k, v)| (k.into(), v.into()));
        let file = self.0.path().join("my.conf");
        Config::from_sources(Some(&file), variables, flags).map_err(|error| error.to_string())
    }

    pub fn with_variables(&self, variables: &[(&str, &str)]) -> Result<Config, String> {
        self.load(variables, Overrides::default())
    }
}

fn listen_flag(address: &str) -> Overrides {
    Overrides {
        listen: Some(address.into()),
        ..Overrides::default()
    }
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let folder = Folder::with_file("amqp.listen = '127.0.0.1:1'\njournal.path = 'file.db'");
    let port_and_path = |config: Config| (config.amqp.listen.port(), config.journal.path);
    let variables = [
        ("DUEMQ_AMQP__LISTEN", "127.0.0.1:2"),
        ("DUEMQ_JOURNAL__PATH", "Variable.db"),
    ];
    let flags = Overrides {
        journal: Some("flag.db".into()),
        ..listen_flag("127.0.0.1:3")
    };
    assert_eq!(
        folder.with_variables(&[]).map(port_and_path),
        Ok((1, folder.0.path().join("file.db")))
    );
    assert_eq!(
        folder.with_variables(&variables).map(port_and_path),
        Ok((2, "Variable.db".into()))
    );
    assert_eq!(
        folder.load(&variables, flags).map(port_and_path),
        Ok((3, "flag.db".into()))
    );
}

#[test]
fn the_default_journal_is_beside_the_file_and_an_absolute_one_stays() {
    let folder = Folder::with_file("");
    let path = folder.with_variables(&[]).unwrap().journal.path;
    assert_eq!(path, folder.0.path().join("data/journal.db"));
    let absolute = Folder::with_file("journal.path = '/srv/j.db'").with_variables(&[]);
    assert_eq!(absolute.unwrap().journal.path, Path::new("/srv/j.db"));
}

#[test]
fn tls_files_are_beside_the_file_unless_a_variable_names_them() {
    let folder = Folder::with_file("http.tls = true\n[tls]\ncertificate = 'a'\nclient_ca = 'c'");
    let config = folder.with_variables(&[("DUEMQ_TLS__KEY", "b")]).unwrap();
    let (tls, beside) = (config.tls.unwrap(), |name| folder.0.path().join(name));
    assert_eq!(
        (tls.certificate, tls.key, tls.client_ca),
        (beside("a"), "b".into(), Some(beside("c")))
    );
    let unset = [
        ("DUEMQ_TLS__KEY", ""),
        ("DUEMQ_TLS__REQUIRE_CLIENT_CERTIFICATE", "false"),
    ];
    assert_eq!(
        Folder::with_file("").with_variables(&unset).unwrap().tls,
        None
    );
}

#[test]
fn variables_set_every_kind_of_value_and_keep_the_rest_of_a_section() {
    let config = Folder::with_file("[limits]\nmax_links = 7\nmax_channels = 8")
        .with_variables(&[
            ("DUEMQ_AUTO_CREATE", "false"),
            ("DUEMQ_ALLOW_ANONYMOUS", "true"),
            ("DUEMQ_LIMITS__MAX_CHANNELS", "9"),
            ("DUEMQ_LIMITS__MAX_FRAME_SIZE", "64KiB"),
            ("DUEMQ_LIMITS__IDLE_TIMEOUT", "5s"),
        ])
        .unwrap();
    assert!(!config.auto_create && config.allow_anonymous);
    let limits = config.limits;
    assert_eq!((limits.max_links, limits.max_channels), (7, 9));
    assert_eq!((limits.max_frame_size, limits.idle_timeout), (65_536, 5000));
}

#[test]
fn unrelated_and_empty_variables_are_ignored() {
    let variables = [
        ("DUEMQ_URL", "amqp://localhost"),
        ("DUEMQ_PORT_5672_TCP", "tcp://127.0.0.1:5672"),
        ("DUEMQ_AMQP__LISTEN", ""),
        ("OTHER__KEY", "1"),
    ];
    let variables = variables.into_iter().map(|(k, v)| (k.into(), v.into()));
    let config = Config::from_sources(None, variables, Overrides::default());
    assert_eq!(config.unwrap(), Config::default());
}

#[test]
fn a_bad_variable_or_flag_is_named() {
    let folder = Folder::with_file("[[queue]]\nname = 'a'");
    for name in [
        "DUEMQ_AMQP__LISTN",
        "DUEMQ_AMPQ__LISTEN",
        "DUEMQ_LIMITS__MAX_LINKS",
        "DUEMQ_AUTO_CREATE",
        "DUEMQ_QUEUE__0__NAME",
    ] {
        let error = folder.with_variables(&[(name, "x")]).unwrap_err();
        assert!(error.contains(name), "{error}");
    }
    let error = folder.load(&[], listen_flag("5672")).unwrap_err();
    assert!(
        error.starts_with("--listen must be a host and port"),
        "{error}"
    );
}

#[test]
fn only_loopback_is_open_without_allow_anonymous() {
    let (closed, open) = (
        Folder::with_file(""),
        Folder::with_file("allow_anonymous = true"),
    );
    for address in [
        "localhost:1",
        "127.0.0.2:1",
        "[::1]:1",
        "[::ffff:127.0.0.1]:1",
    ] {
        let listen = closed.load(&[], listen_flag(address)).unwrap().amqp.listen;
        assert_eq!(listen.port(), 1);
    }
    for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
        for refused in [
            closed.load(&[], listen_flag(address)),
            closed.with_variables(&[("DUEMQ_AMQP__LISTEN", address)]),
            Folder::with_file(format!("amqp.listen = '{address}'")).with_variables(&[]),
        ] {
            assert!(refused.unwrap_err().contains("allow_anonymous = true"));
        }
        let listen = open.load(&[], listen_flag(address)).unwrap().amqp.listen;
        assert_eq!(listen.to_string(), address);
    }
}

#[test]
fn a_file_saved_on_windows_works() {
    let folder = Folder::with_file("\u{feff}[[queue]]\r\nname = \"Café\"\r\ndelay = \"1s\"\r\n");
    let config = folder.with_variables(&[]).unwrap();
    assert_eq!(config.queue("Café", false).delay, Some(1000));
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let missing = Folder(tempdir().unwrap());
    for (folder, cause) in [
        (missing, "cannot read"),
        (Folder::with_file(b"[[queue]]\nname = 'Caf\xe9'"), "UTF-8"),
        (Folder::with_file("\n[amqp\n"), "line 2"),
    ] {
        let error = folder.with_variables(&[]).unwrap_err();
        assert!(
            error.contains("my.conf") && error.contains(cause),
            "{error}"
        );
    }
}
