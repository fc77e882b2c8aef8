//! Whom a caller trusts, and who it says it is.

use std::fmt;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

#[derive(Debug, thiserror::Error)]
pub enum OptionsError {
    #[error("{0} is not a certificate in PEM")]
    NotACertificate(String),
    #[error("the client's key is not a private key in PEM")]
    NotAKey,
    #[error("cannot use the client's key: {0}")]
    UnusableKey(rustls::Error),
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
}

type Result<T, E = OptionsError> = std::result::Result<T, E>;

/// TLS options for an `amqps://` URL. By default the system's roots are trusted.
#[derive(Clone, Default)]
pub struct Tls {
    pub(crate) ca: Option<Vec<u8>>,
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Tls {
    /// Trusts only these certificates, in PEM.
    pub fn ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.ca = Some(pem.into());
        self
    }

    /// Presents this certificate chain and key, in PEM. It is the login, unless the URL has one.
    pub fn identity(mut self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.identity = Some((chain.into(), key.into()));
        self
    }

    /// Unless it `is_used`, it trusts no one, and so needs no roots on the system.
    pub(crate) fn config(&self, is_used: bool) -> Result<ClientConfig> {
        #[expect(deprecated, reason = "the other provider needs more than a C compiler")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut roots = RootCertStore::empty();
        let builder = match (is_used, &self.ca) {
            (false, _) => builder.with_root_certificates(roots),
            (true, None) => builder.with_platform_verifier()?,
            (true, Some(pem)) => {
                for certificate in certificates(pem, "the CA")? {
                    roots.add(certificate)?;
                }
                builder.with_root_certificates(roots)
            }
        };
        let Some((chain, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = private_key(key).ok_or(OptionsError::NotAKey)?;
        builder
            .with_client_auth_cert(certificates(chain, "the client's certificate")?, key)
            .map_err(OptionsError::UnusableKey)
    }
}

/// The parser would pass over a section that follows a byte order mark, and `cat` leaves one where
/// each file began.
fn unmarked(pem: &[u8]) -> String {
    String::from_utf8_lossy(pem).replace('\u{feff}', "")
}

/// It gives no error, since the parser's can quote a line of the key.
pub(crate) fn private_key(pem: &[u8]) -> Option<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(unmarked(pem).as_bytes()).ok()
}

pub(crate) fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(unmarked(pem).as_bytes()).collect();
    (parsed.ok().filter(|found| !found.is_empty()))
        .ok_or_else(|| OptionsError::NotACertificate(what.into()))
}

impl fmt::Debug for Tls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tls").finish_non_exhaustive()
    }
}
