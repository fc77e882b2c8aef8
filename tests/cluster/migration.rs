//! `duemq migrate`.

use std::time::Duration;

use crate::database::{Database, url_of};
use crate::node::{LONG, Node, SERVE, duemq, refused};
use crate::proxy::Proxy;
use crate::support::load::{Load, Plan};
use crate::support::process::wait_for;

struct File {
    path: String,
    _folder: tempfile::TempDir,
}

impl File {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            path: folder.path().join("journal.db").display().to_string(),
            _folder: folder,
        }
    }

    fn migrate(&self, url: &str) -> crate::support::process::Exit {
        duemq(&format!("migrate --journal {} --to {url}", self.path))
    }
}

const TABLES: &str = "SELECT count(*) FROM pg_tables WHERE schemaname = 'duemq'";

#[test]
fn a_load_carries_on_from_a_killed_broker_whose_journal_is_moved() {
    let (database, file) = (Database::start(&[]), File::new());
    let node = Node::start(&file.path, LONG);
    let load = Load::start(&Plan::new(1));
    load.point(0, &[node.amqp]);
    // Enough that some are merged, which files their ids.
    load.set_scheduled_backlog(1400);
    wait_for(|| (load.has_scheduled_backlog() && load.totals().accepted > 2500).then_some(()));
    load.point(0, &[]);
    drop(node);

    assert!(file.migrate(&database.url()).output().starts_with("Moved"));
    let ids = "SELECT count(*) + (SELECT count(*) FROM duemq.id_changes) FROM duemq.schedule_ids";
    assert_ne!(database.sql(ids), "0");
    refused(&file.path).fails_with("has been moved to PostgreSQL");
    let node = Node::start(&database.url(), LONG);
    load.point(0, &[node.amqp]);
    let before = load.totals().accepted;
    wait_for(|| (load.totals().accepted > before + 500).then_some(()));
    load.drain(Duration::from_secs(30));
    assert!(load.has_scheduled_backlog());
    load.stop().verify("seed 1");
}

#[test]
fn a_move_that_is_refused_or_fails_changes_nothing() {
    let (database, file) = (Database::start(&[]), File::new());
    file.migrate(&database.url())
        .fails_with("cannot open the journal");
    let node = Node::start(&file.path, LONG);
    node.client("send jobs kept");
    file.migrate(&database.url())
        .fails_with("in use by another broker");
    node.stop();

    let used = format!("{}?schema=used", database.url());
    Node::start(&used, LONG).stop();
    file.migrate(&used).fails_with("holds a journal already");

    let link = Proxy::to(database.port());
    link.silence();
    file.migrate(&url_of(&[link.port]))
        .fails_with("out of reach");

    // The copy is spoilt as it is made.
    database.sql(
        "CREATE FUNCTION public.spoil() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO duemq.orphans VALUES (1) ON CONFLICT DO NOTHING;
         END $$;
         CREATE EVENT TRIGGER spoil ON ddl_command_end WHEN TAG IN ('CREATE VIEW')
             EXECUTE FUNCTION public.spoil()",
    );
    file.migrate(&database.url()).fails_with("orphans differs");
    assert_eq!(database.sql(TABLES), "0");
    assert_eq!(
        Node::start(&file.path, LONG).client("receive jobs --count 1"),
        "kept\n"
    );
}

#[test]
fn a_node_that_starts_before_the_move_leaves_no_empty_journal() {
    let (database, file) = (Database::start(&[]), File::new());
    let node = Node::start(&file.path, LONG);
    node.client("send jobs kept");
    node.stop();
    let config = format!("{}.toml", file.path);
    let (path, url) = (&file.path, database.url());
    std::fs::write(
        &config,
        format!("[journal]\npath = '{path}'\nurl = '{url}'"),
    )
    .unwrap();

    duemq(&format!("{SERVE} --config {config}")).fails_with("duemq migrate");
    assert_eq!(database.sql(TABLES), "0");
    duemq(&format!("migrate --config {config}")).output();
    let node = Node::start(&url, LONG);
    assert_eq!(node.client("receive jobs --count 1"), "kept\n");
}
