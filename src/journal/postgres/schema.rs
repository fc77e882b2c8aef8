//! Recognises a journal's schema, creates it, or upgrades it.

use std::path::Path;

use super::servers::{GRACE, IS_SYNCHRONOUS};
use super::session::{Driver, Session, WRITING, field};
use super::{PostgresError, Result, Servers, Url};
use crate::journal::tables::{Columns, checksum};

/// A journal's format is how many of these it has had. A released one is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("../../../migrations/postgres/0001_journal.sql"),
    include_str!("../../../migrations/postgres/0002_additions.sql"),
];
/// "DuMQ", the first half of the advisory lock under which a schema is created.
const LOCK_SPACE: i32 = 0x4475_4d51;
/// Says that this server has every id and sequence number that was given out, or is past them.
pub(super) const NOTE_CONTINUITY: &str =
    "INSERT INTO continuity DEFAULT VALUES ON CONFLICT DO NOTHING";

/// Logs in and looks, and changes nothing. Fails if there is no journal and none may be created.
pub fn holds_journal(url: &Url) -> Result<bool> {
    Driver::new()?.block_on(async {
        let mut session = Servers::new(url.clone()).open("duemq check", GRACE).await?;
        let is_blank = is_blank(&mut session, url).await?;
        if is_blank {
            check_standby(&mut session, url).await?;
        }
        Ok(!is_blank)
    })
}

async fn is_blank(session: &mut Session, url: &Url) -> Result<bool> {
    Ok(format(session, url).await? == 0)
}

/// 0 if the schema is absent or empty. Fails unless it is that, or a journal that this version can read.
pub(super) async fn format(session: &mut Session, url: &Url) -> Result<usize> {
    let name = &url.schema;
    // Finding a relation without its name scans those of all schemas, so that comes second.
    let relations = session
        .script(&format!(
            "SELECT coalesce(
                 (SELECT relname FROM pg_class WHERE relnamespace = n.oid AND relname = 'duemq_format'),
                 (SELECT relname FROM pg_class WHERE relnamespace = n.oid LIMIT 1))
             FROM pg_namespace n WHERE nspname = '{name}'"
        ))
        .await?;
    match relations.first().and_then(|row| row.get(0)) {
        None => return Ok(0),
        Some("duemq_format") => {}
        Some(_) => return Err(PostgresError::Foreign(name.clone())),
    }
    let versions = session.script("SELECT version FROM duemq_format").await?;
    match versions.first().and_then(|row| row.get(0)?.parse().ok()) {
        None | Some(0) => Err(PostgresError::Foreign(name.clone())),
        Some(format) if format > MIGRATIONS.len() => Err(PostgresError::Newer(name.clone())),
        Some(format) => Ok(format),
    }
}

/// The statements that bring a journal from `format` to the latest, unless it is there.
pub(super) fn upgrade_from(format: usize) -> Option<String> {
    let (missing, latest) = (MIGRATIONS[format..].concat(), MIGRATIONS.len());
    (format < latest).then(|| format!("{missing} UPDATE duemq_format SET version = {latest};"))
}

/// Skips the ids and sequence numbers that may have been given out in commits which this server
/// lacks: it is a loaded dump, a base backup or an asynchronous standby. A server that has crashed
/// cannot be told from a base backup.
pub(super) async fn renumber_if_restored(session: &mut Session, url: &Url) -> Result<()> {
    let past_all = "SELECT greatest(reserved_below, sequence_base,
                        (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)
                    FROM id_counter, numbering";
    let rows = session.script(past_all).await?;
    let base = rows.first().and_then(|row| field::<u64>(row, 0));
    let base = base.ok_or_else(|| PostgresError::Foreign(url.schema.clone()))?;
    let checksum = checksum(&base.to_row());
    let renumber = format!(
        "UPDATE numbering SET written_as = tableoid || '/' || pg_current_xact_id()::xid,
             sequence_base = {base}, checksum = {checksum}
         WHERE written_as <> tableoid || '/' || xmin OR NOT EXISTS (
             SELECT FROM continuity UNION ALL
             SELECT FROM leases WHERE replicated_at > pg_postmaster_start_time())
         RETURNING 1;
         {NOTE_CONTINUITY}"
    );
    if !session.script(&renumber).await?.is_empty() {
        tracing::info!(
            "the database was restored, promoted or recovered, \
             so ids and sequence numbers jump ahead"
        );
    }
    Ok(())
}

/// Opens a transaction that keeps other creators waiting, and says whether the schema is blank.
pub(super) async fn begin_creating(session: &mut Session, url: &Url) -> Result<bool> {
    let name = &url.schema;
    let lock = format!("SELECT pg_advisory_xact_lock({LOCK_SPACE}, hashtext('{name}'))");
    session.begin(WRITING);
    session.script(&lock).await?;
    is_blank(session, url).await
}

/// A journal that exists is served without one, since a promotion can leave no standby.
async fn check_standby(session: &mut Session, url: &Url) -> Result<()> {
    let sql = format!("SELECT 1 WHERE {IS_SYNCHRONOUS}");
    if url.hosts.len() > 1 && !url.allows_asynchronous && session.script(&sql).await?.is_empty() {
        return Err(PostgresError::Asynchronous);
    }
    Ok(())
}

pub(super) async fn create(session: &mut Session, url: &Url) -> Result<()> {
    check_standby(session, url).await?;
    let name = &url.schema;
    // IF NOT EXISTS would need the right to create schemas even if this one is there.
    let find = format!("SELECT 1 FROM pg_namespace WHERE nspname = '{name}'");
    if session.script(&find).await?.is_empty() {
        session.script(&format!("CREATE SCHEMA \"{name}\"")).await?;
    }
    let everything = upgrade_from(0).unwrap_or_default();
    session.script(&everything).await.map(drop)
}

/// An empty journal would hide what is in `file`, and `duemq migrate` could not move it any more.
pub(super) async fn ensure(session: &mut Session, url: &Url, file: &Path) -> Result<()> {
    if is_blank(session, url).await? {
        if file.is_file() {
            return Err(PostgresError::NotMoved(file.into()));
        }
        let is_first = begin_creating(session, url).await?;
        if is_first {
            create(session, url).await?;
        }
        session.commit(&[]).await?;
        if is_first {
            tracing::info!("created a new, empty journal in {url}");
        }
    }
    Ok(())
}
