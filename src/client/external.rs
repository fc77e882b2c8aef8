//! SASL EXTERNAL, which the AMQP library offers only on TLS streams that it has made itself.

use fe2o3_amqp::connection::OpenError;
use fe2o3_amqp_types::primitives::Binary;
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslOutcome};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, DuplexStream};

const HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
/// After a frame's size: the body's offset in words, the type for SASL, and no channel.
const FRAME_HEAD: [u8; 4] = [2, 1, 0, 0];
/// The specification's limit on a SASL frame.
const MAX_FRAME_SIZE: u32 = 512;

/// Logs in as the certificate's user, and leaves the stream ready for the AMQP header.
pub async fn log_in(stream: &mut DuplexStream) -> Result<(), OpenError> {
    let init = SaslInit {
        mechanism: "EXTERNAL".into(),
        initial_response: Some(Binary::new()),
        hostname: None,
    };
    let body = serde_amqp::to_vec(&init).map_err(io::Error::other)?;
    let size = (body.len() as u32 + 8).to_be_bytes();
    stream
        .write_all(&[&HEADER[..], &size, &FRAME_HEAD, &body].concat())
        .await?;

    if stream.read_u64().await?.to_be_bytes() != HEADER {
        return Err(io::Error::other("it does not speak SASL").into());
    }
    let _mechanisms = read_frame(stream).await?;
    let outcome = read_frame(stream).await?;
    match serde_amqp::from_slice::<SaslOutcome>(&outcome)
        .map_err(io::Error::other)?
        .code
    {
        SaslCode::Ok => Ok(()),
        code => Err(OpenError::SaslError {
            code,
            additional_data: None,
        }),
    }
}

async fn read_frame(stream: &mut DuplexStream) -> io::Result<Vec<u8>> {
    let malformed = || io::Error::other("it sent a malformed SASL frame");
    let size @ 8..=MAX_FRAME_SIZE = stream.read_u32().await? else {
        return Err(malformed());
    };
    let mut frame = vec![0; size as usize];
    stream.read_exact(&mut frame[4..]).await?;
    let body = frame.get(usize::from(frame[4]) * 4..);
    body.map(Vec::from).ok_or_else(malformed)
}
