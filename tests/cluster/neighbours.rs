//! Other programs that use the same database: a pooler's clients, and `pg_dump`.

use std::process::{Command, Stdio};

use crate::database::Database;
use crate::node::{LONG, Node, SHORT, active};
use crate::support::process::wait_for;
use crate::support::raw::data;

/// What a client of the pooler finds in the session that it is lent.
fn session_state(pool: &str) -> String {
    let sql = "SELECT name, setting FROM pg_settings WHERE source = 'session'
                   AND name <> 'application_name' AND setting <> reset_val
               UNION ALL SELECT name, statement FROM pg_prepared_statements";
    let write = "CREATE TABLE IF NOT EXISTS public.theirs (n int); INSERT INTO theirs VALUES (1)";
    let mut psql = Command::new("psql");
    let output = psql.args(["-XAtq", "-vON_ERROR_STOP=1", "-c", sql, "-c", write, pool]);
    let output = output.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn behind_pgbouncer_a_cluster_works_and_leaves_nothing_in_the_session() {
    let database = Database::start(&[]);
    // With one session, every client gets the one that the brokers have used.
    let pool = database.run("pool", &["1"]);
    let untouched = session_state(&pool);
    let [first, second] = [(); 2].map(|()| Node::start(&pool, LONG));
    first.client("send jobs now");
    first.client("send jobs later --after 1h --schedule-id a");
    assert!(first.get("/api/scheduled").contains("later"));
    first.client("bench --count 500 once --dedup id --size 2000");
    assert_eq!(session_state(&pool), untouched);

    first.stop();
    active([&second]);
    assert_eq!(second.client("receive jobs --count 1"), "now\n");
    assert!(second.get("/api/scheduled").contains("later"));
    assert_eq!(session_state(&pool), untouched);
    assert!(!second.log().contains("WARN"), "{}", second.log());
}

#[test]
fn behind_pgbouncer_a_successor_ends_a_transaction_that_was_left_open() {
    let database = Database::start(&[]);
    let pool = database.run("pool", &["4"]);
    let first = Node::start(&pool, SHORT);
    let mut client = first.connect();
    let second = Node::start(&pool, SHORT);
    client.producer(0, "jobs");
    client.publish(0, &data("kept"));
    database.sql(
        "CREATE FUNCTION public.hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF position('stuck' IN NEW.edits) > 0 THEN PERFORM pg_sleep(600); END IF;
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER hang AFTER INSERT ON duemq.log INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION public.hang()",
    );
    client.send_message(0, &data("stuck"));
    database.wait_for_session("wait_event = 'PgSleep'");
    first.signal(rustix::process::Signal::STOP);

    active([&second]);
    second.client("send jobs later");
    assert_eq!(second.client("receive jobs --count 2"), "kept\nlater\n");
}

#[test]
fn commits_do_not_read_more_and_more_during_a_dump() {
    const COMMITS: u64 = 2000;
    let database = Database::start(&[]);
    let node = Node::start(&database.url(), LONG);
    let mut client = node.connect();
    client.producer(0, "jobs");
    // More than a pipe holds, so the dump lasts for as long as nothing reads it.
    database.sql("SET ROLE duemq; CREATE TABLE public.large AS SELECT generate_series(1, 500000)");
    let mut dump = Command::new("pg_dump");
    let dump = dump.arg(database.url()).stdout(Stdio::piped());
    let mut dump = dump.spawn().unwrap();
    database.wait_for_session("query LIKE 'COPY public.large%'");
    for _ in 0..COMMITS {
        client.publish(0, &data("x"));
    }
    assert_eq!(dump.try_wait().unwrap(), None);
    node.stop();
    dump.kill().unwrap();
    dump.wait().unwrap();

    // A session reports its counts as it ends.
    let number = |sql: &str| database.sql(sql).parse::<u64>().unwrap();
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'duemq'";
    wait_for(|| (number(sessions) == 0).then_some(()));
    let pages = number(
        "SELECT sum(heap_blks_hit + heap_blks_read) FROM pg_statio_user_tables
         WHERE relname IN ('leases', 'last_commits')",
    );
    assert!((COMMITS..8 * COMMITS).contains(&pages), "{pages} pages");
}
