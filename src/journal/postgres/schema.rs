//! Recognises a journal's schema, or creates it.

use std::path::Path;

use super::session::{Driver, Session};
use super::{PostgresError, Result, Url};

const SCHEMA: &str = include_str!("../../../migrations/postgres/0001_journal.sql");
const VERSION: u32 = 1;
/// "DuMQ", the first half of the advisory lock under which a schema is created.
const LOCK_SPACE: i32 = 0x4475_4d51;

/// Logs in and looks, and changes nothing.
pub fn holds_journal(url: &Url) -> Result<bool> {
    Driver::new()?.block_on(async {
        let session = Session::open(url, "duemq check").await?;
        Ok(!is_blank(&session, url).await?)
    })
}

/// Fails unless the schema is absent or empty, or a journal that this version can read.
pub(super) async fn is_blank(session: &Session, url: &Url) -> Result<bool> {
    let name = &url.schema;
    let relations = session
        .script(&format!(
            "SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
             WHERE nspname = '{name}' ORDER BY relname <> 'duemq_format' LIMIT 1"
        ))
        .await?;
    match relations.first().and_then(|row| row.get(0)) {
        None => return Ok(true),
        Some("duemq_format") => {}
        Some(_) => return Err(PostgresError::Foreign(name.clone())),
    }
    let versions = session.script("SELECT version FROM duemq_format").await?;
    match versions.first().and_then(|row| row.get(0)?.parse().ok()) {
        Some(VERSION) => Ok(false),
        Some(version) if version > VERSION => Err(PostgresError::Newer(name.clone())),
        _ => Err(PostgresError::Foreign(name.clone())),
    }
}

/// Opens a transaction that keeps other creators waiting, and says whether the schema is blank.
pub(super) async fn begin_creating(session: &Session, url: &Url) -> Result<bool> {
    let name = &url.schema;
    let lock = format!("BEGIN; SELECT pg_advisory_xact_lock({LOCK_SPACE}, hashtext('{name}'))");
    session.script(&lock).await?;
    is_blank(session, url).await
}

pub(super) async fn create(session: &Session, url: &Url) -> Result<()> {
    let name = &url.schema;
    // IF NOT EXISTS would need the right to create schemas even if this one is there.
    let find = format!("SELECT 1 FROM pg_namespace WHERE nspname = '{name}'");
    if session.script(&find).await?.is_empty() {
        session.script(&format!("CREATE SCHEMA \"{name}\"")).await?;
    }
    session.script(SCHEMA).await.map(drop)
}

/// An empty journal would hide what is in `file`, and `duemq migrate` could not move it any more.
pub(super) async fn ensure(session: &Session, url: &Url, file: &Path) -> Result<()> {
    if is_blank(session, url).await? {
        if file.is_file() {
            return Err(PostgresError::NotMoved(file.into()));
        }
        if begin_creating(session, url).await? {
            create(session, url).await?;
        }
        session.script("COMMIT").await?;
    }
    Ok(())
}
