//! TLS to the database, with the certificates that `psql` takes.
//!
//! The recipes in PostgreSQL's manual make certificates that the web's rules refuse: self-signed
//! ones, those of X.509 version 1, and those whose only name is the common name.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::Certificate;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectAltName};

use super::{PostgresError, Result, Url};
use crate::net::Tls;
use crate::net::postgres::SslMode;

type Checked<T = ()> = std::result::Result<T, Error>;

pub(super) fn connector(url: &Url, mode: SslMode) -> Result<MakeRustlsConnect> {
    let trusts_system = mode == SslMode::VerifyFull && url.root_certificate.is_none();
    let config = Tls::default().config(trusts_system);
    let mut config = config.map_err(|cause| PostgresError::Refused(cause.to_string()))?;
    if mode == SslMode::Disable {
        return Ok(MakeRustlsConnect::new(config));
    }
    let provider = config.crypto_provider().clone();
    if !trusts_system {
        let roots = url.root_certificate.as_deref();
        let verifier = Verifier {
            roots: roots.map(certificates).transpose()?,
            checks_name: mode == SslMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        config
            .dangerous()
            .set_certificate_verifier(Arc::new(verifier));
    }
    if let Some((certificate, path)) = &url.identity {
        let key = crate::net::tls::private_key(&read(path)?);
        let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok());
        let key = key.ok_or_else(|| {
            PostgresError::Refused(format!("{path:?} is not an unencrypted private key in PEM"))
        })?;
        let identity = CertifiedKey::new(certificates(certificate)?, key);
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(MakeRustlsConnect::new(config))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|cause| PostgresError::Refused(format!("cannot read {path:?}: {cause}")))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = read(path)?;
    crate::net::tls::certificates(&pem, &format!("{path:?}"))
        .map_err(|cause| PostgresError::Refused(cause.to_string()))
}

#[derive(Debug)]
struct Verifier {
    /// Without any, the connection is encrypted and the server is taken at its word.
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        let Some(roots) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let by_web_rules = ParsedCertificate::try_from(own).and_then(|own| {
            let all = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&own, &store, issuers, now, all)?;
            match self.checks_name {
                true => rustls::client::verify_server_name(&own, name),
                false => Ok(()),
            }
        });
        if by_web_rules.is_err() {
            let own = self.check_plain_chain(own, issuers, roots, now)?;
            if self.checks_name && !is_named(&own, &name.to_str()) {
                return Err(CertificateError::NotValidForName.into());
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        let mut schemes = self.algorithms.mapping.iter();
        let found = schemes.find(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = found.map_or(&[][..], |(_, algorithms)| algorithms);
        match has_signed(certificate, algorithms, message, signed.signature()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        let key = public_key(certificate).ok_or(CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// Follows the certificates in the order sent, until one is a root or is signed by one.
    /// It knows no name constraints or policies, so it trusts no chain that has them.
    fn check_plain_chain(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        roots: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Checked<Certificate> {
        let server = usable(own, now)?;
        if roots.contains(own) {
            return Ok(server);
        }
        let (mut subject, mut issuers) = (server.clone(), issuers.iter());
        for below in 0..=u8::MAX {
            let vouches = |issuer: &CertificateDer<'_>| {
                let parsed = usable(issuer, now).ok()?;
                let signed = subject.tbs_certificate.to_der().ok()?;
                let signature = subject.signature.as_bytes()?;
                let is_issuer = parsed.tbs_certificate.subject == subject.tbs_certificate.issuer
                    && may_issue(&parsed, below, roots.contains(issuer))
                    && has_signed(issuer, self.algorithms.all, &signed, signature);
                is_issuer.then_some(parsed)
            };
            if roots.iter().any(|root| vouches(root).is_some()) {
                return Ok(server);
            }
            match issuers.next().and_then(vouches) {
                Some(issuer) => subject = issuer,
                None => break,
            }
        }
        Err(CertificateError::UnknownIssuer.into())
    }
}

/// Parses a certificate that is valid now, for a server, with no condition that is unknown here.
fn usable(encoded: &CertificateDer<'_>, now: UnixTime) -> Checked<Certificate> {
    let certificate = Certificate::from_der(encoded).or(Err(CertificateError::BadEncoding))?;
    let content = &certificate.tbs_certificate;
    let is_unknown = |extension: &x509_cert::ext::Extension| match extension.extn_id {
        rfc5280::ID_CE_BASIC_CONSTRAINTS
        | rfc5280::ID_CE_KEY_USAGE
        | rfc5280::ID_CE_EXT_KEY_USAGE
        | rfc5280::ID_CE_SUBJECT_ALT_NAME => false,
        rfc5280::ID_CE_NAME_CONSTRAINTS => true,
        _ => extension.critical,
    };
    let is_for_servers = content.get::<ExtendedKeyUsage>().is_ok_and(|purposes| {
        purposes.is_none_or(|(_, purposes)| purposes.0.contains(&rfc5280::ID_KP_SERVER_AUTH))
    });
    let fault = if now.as_secs() < content.validity.not_before.to_unix_duration().as_secs() {
        CertificateError::NotValidYet
    } else if now.as_secs() > content.validity.not_after.to_unix_duration().as_secs() {
        CertificateError::Expired
    } else if content.extensions.iter().flatten().any(is_unknown) {
        CertificateError::UnhandledCriticalExtension
    } else if !is_for_servers {
        CertificateError::InvalidPurpose
    } else {
        return Ok(certificate);
    };
    Err(fault.into())
}

/// Whether it is an authority that may have so many others `below` it.
fn may_issue(certificate: &Certificate, below: u8, is_root: bool) -> bool {
    let content = &certificate.tbs_certificate;
    let is_authority = match content.get::<BasicConstraints>() {
        Ok(Some((_, it))) => it.ca && it.path_len_constraint.is_none_or(|most| below <= most),
        // Version 1 has no way to say so.
        _ => is_root && content.extensions.is_none(),
    };
    let usage = content.get::<KeyUsage>();
    is_authority && usage.is_ok_and(|usage| usage.is_none_or(|(_, it)| it.key_cert_sign()))
}

/// The common name counts unless there is an alternative name of the host's kind.
fn is_named(certificate: &Certificate, host: &str) -> bool {
    let content = &certificate.tbs_certificate;
    let Ok(alternatives) = content.get::<SubjectAltName>() else {
        return false;
    };
    let address = host.parse::<IpAddr>().ok();
    let mut has_own_kind = false;
    for name in alternatives.iter().flat_map(|(_, names)| &names.0) {
        let (is_own_kind, is_match) = match (name, address) {
            (GeneralName::DnsName(name), _) => (address.is_none(), covers(name.as_bytes(), host)),
            (GeneralName::IpAddress(own), Some(IpAddr::V4(ip))) => {
                (true, own.as_bytes() == ip.octets())
            }
            (GeneralName::IpAddress(own), Some(IpAddr::V6(ip))) => {
                (true, own.as_bytes() == ip.octets())
            }
            _ => (false, false),
        };
        if is_match {
            return true;
        }
        has_own_kind |= is_own_kind;
    }
    let mut attributes = content.subject.0.iter().flat_map(|part| part.0.iter());
    let common_name = attributes.find(|attribute| attribute.oid == rfc4519::CN);
    !has_own_kind && common_name.is_some_and(|name| covers(name.value.value(), host))
}

/// A leading `*` stands for one label.
fn covers(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest.as_bytes()),
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}

/// Only as an anchor does webpki read a certificate of version 1. This puts no trust in it.
fn public_key(certificate: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'static>> {
    let anchor = webpki::anchor_from_trusted_cert(certificate).ok()?;
    Some(webpki::spki_for_anchor(&anchor))
}

fn has_signed(
    signer: &CertificateDer<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    public_key(signer).is_some_and(|key| {
        webpki::RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
            let mut algorithms = algorithms.iter();
            algorithms.any(|it| key.verify_signature(*it, message, signature).is_ok())
        })
    })
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose,
        GeneralSubtree, IsCa, KeyPair, NameConstraints, date_time_ymd,
    };

    use super::*;

    type Made = CertifiedIssuer<'static, KeyPair>;

    /// With only a common name, so that the web's rules refuse it as a server's.
    fn make(name: &str, issuer: Option<&Made>, change: fn(&mut CertificateParams)) -> Made {
        let (mut wanted, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        wanted.distinguished_name.push(DnType::CommonName, name);
        change(&mut wanted);
        match issuer {
            Some(issuer) => Made::signed_by(wanted, key, issuer).unwrap(),
            None => Made::self_signed(wanted, key).unwrap(),
        }
    }

    fn authority(wanted: &mut CertificateParams) {
        wanted.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }

    fn is_trusted(host: &str, chain: &[&Made], root: &Made) -> bool {
        let config = Tls::default().config(false).unwrap();
        let verifier = Verifier {
            roots: Some(vec![root.der().clone()]),
            checks_name: true,
            algorithms: config.crypto_provider().signature_verification_algorithms,
        };
        let chain = Vec::from_iter(chain.iter().map(|made| made.der().clone()));
        let (host, now) = (host.try_into().unwrap(), UnixTime::now());
        (verifier.verify_server_cert(&chain[0], &chain[1..], &host, &[], now)).is_ok()
    }

    #[test]
    fn a_pinned_certificate_stands_for_itself_and_its_own_name() {
        let [pinned, twin] = [(); 2].map(|()| make("*.example", None, authority));
        assert!(is_trusted("DB.example", &[&pinned], &pinned));
        assert!(!is_trusted("db.example", &[&twin], &pinned));
        assert!(!is_trusted("db.example", &[&twin, &pinned], &pinned));
        for other in ["example", "a.db.example", "db.other"] {
            assert!(!is_trusted(other, &[&pinned], &pinned), "{other}");
        }
    }

    #[test]
    fn a_server_is_refused_for_its_dates_its_purpose_or_its_other_names() {
        let root = make("root", None, authority);
        let trusts = |change| is_trusted("db", &[&make("db", Some(&root), change)], &root);
        assert!(trusts(|_| ()));
        assert!(!trusts(|it| it.not_after = date_time_ymd(2001, 1, 1)));
        assert!(!trusts(|it| it.not_before = date_time_ymd(3001, 1, 1)));
        assert!(!trusts(|it| {
            it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        }));
        assert!(!trusts(|it| {
            it.subject_alt_names = vec![rcgen::SanType::DnsName("other".try_into().unwrap())];
        }));
    }

    #[test]
    fn only_an_authority_within_its_limits_can_vouch() {
        let trusts = |of_root, of_middle| {
            let root = make("root", None, of_root);
            let middle = make("middle", Some(&root), of_middle);
            let server = make("db", Some(&middle), |_| ());
            is_trusted("db", &[&server, &middle], &root)
        };
        let constrained: fn(&mut CertificateParams) = |it| {
            authority(it);
            it.name_constraints = Some(NameConstraints {
                permitted_subtrees: vec![GeneralSubtree::DnsName("other".into())],
                excluded_subtrees: Vec::new(),
            });
        };
        assert!(trusts(authority, authority));
        assert!(!trusts(authority, |_| ()));
        assert!(!trusts(authority, |it| it.is_ca = IsCa::ExplicitNoCa));
        assert!(!trusts(authority, constrained));
        assert!(!trusts(constrained, authority));
        let last =
            |it: &mut CertificateParams| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        assert!(!trusts(last, authority));
    }
}
