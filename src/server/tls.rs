//! TLS: reads the certificates, and learns from a handshake who the client is.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use webpki::EndEntityCert;

use super::settings::{Current, Settings, stopping};
use crate::access::Caller;
use crate::config::Tls;
use crate::net::tls as pem;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {} as `{key}` in [tls]: {cause}", path.display())]
pub struct TlsError {
    key: &'static str,
    path: PathBuf,
    cause: String,
}

fn blame<E: Display>(key: &'static str, path: &Path) -> impl Fn(E) -> TlsError {
    move |cause| TlsError {
        key,
        path: path.into(),
        cause: cause.to_string(),
    }
}

/// Reads the files, and checks that they belong together.
pub fn acceptor(tls: &Tls) -> Result<TlsAcceptor, TlsError> {
    #[expect(deprecated, reason = "the other provider needs more than a C compiler")]
    let provider = Arc::new(ring::default_provider());
    let chain = certificates("certificate", &tls.certificate)?;
    let key = fs::read(&tls.key).map_err(blame("key", &tls.key))?;
    let key = pem::private_key(&key).ok_or("it holds no unencrypted private key in PEM form");
    let key = key.map_err(blame("key", &tls.key))?;
    let clients = match &tls.client_ca {
        Some(path) => client_verifier(path, tls.require_client_certificate, provider.clone())?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            let builder = builder.with_client_cert_verifier(clients);
            builder.with_single_cert(chain, key)
        })
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                blame("key", &tls.key)("it is not the certificate's key")
            }
            rustls::Error::InvalidCertificate(_) => blame("certificate", &tls.certificate)(error),
            _ => blame("key", &tls.key)(error),
        })?;
    Ok(Arc::new(config).into())
}

fn client_verifier(
    path: &Path,
    is_required: bool,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates("client_ca", path)? {
        roots.add(certificate).map_err(blame("client_ca", path))?;
    }
    let mut builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
    if !is_required {
        builder = builder.allow_unauthenticated();
    }
    builder.build().map_err(blame("client_ca", path))
}

fn certificates(key: &'static str, path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let text = fs::read(path).map_err(blame(key, path))?;
    pem::certificates(&text, key)
        .map_err(|_| blame(key, path)("it holds no certificates in PEM form"))
}

/// Shakes hands, and adds the names in the client's certificate to `caller`.
pub(super) async fn accept(
    stream: TcpStream,
    caller: &mut Caller,
    settings: &Current,
) -> Option<TlsStream<TcpStream>> {
    let Settings { tls, config, .. } = settings.borrow().clone();
    let handshake = timeout(config.limits.handshake_time(), tls?.accept(stream));
    let accepted = tokio::select! {
        accepted = handshake => accepted.unwrap_or(Err(io::ErrorKind::TimedOut.into())),
        () = stopping(settings.clone()) => return None,
    };
    let log = |error: &io::Error| match error.kind() {
        // That is how a load balancer checks a port.
        io::ErrorKind::UnexpectedEof => tracing::debug!("lost: {error}"),
        _ => tracing::info!("the TLS handshake failed: {error}"),
    };
    let stream = accepted.inspect_err(log).ok()?;
    if let Some([own, ..]) = stream.get_ref().1.peer_certificates() {
        let own = EndEntityCert::try_from(own).ok()?;
        let names = own.valid_dns_names().chain(own.valid_uri_names());
        caller.certified = names.map(String::from).collect();
    }
    Some(stream)
}
