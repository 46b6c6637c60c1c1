//! The certificate authorities that apx trusts, for HTTP and for mail.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::Verifier;
use std::sync::Arc;

/// Returns the certificates to trust besides the platform's own.
///
/// As for curl, `CURL_CA_BUNDLE` and `SSL_CERT_FILE` add to the system's folder of certificates.
/// The platform's loader drops that folder once `SSL_CERT_FILE` is set, so it is read here.
pub fn extra_roots() -> Result<Vec<CertificateDer<'static>>, String> {
    let set = |name: &'static str| {
        let path = std::env::var_os(name).filter(|path| !path.is_empty())?;
        Some((name, path))
    };
    let Some((name, path)) = set("CURL_CA_BUNDLE").or_else(|| set("SSL_CERT_FILE")) else {
        return Ok(Vec::new());
    };
    let mut roots: Vec<CertificateDer> = CertificateDer::pem_file_iter(&path)
        .and_then(Iterator::collect)
        .map_err(|error| format!("cannot read {name} ({}): {error}", path.display()))?;
    if set("SSL_CERT_DIR").is_none() {
        for folder in openssl_probe::candidate_cert_dirs() {
            let found = rustls_native_certs::load_certs_from_paths(None, Some(folder)).certs;
            // One of the system's that rustls cannot use must not make the rest unusable.
            let is_usable =
                |root: &CertificateDer| RootCertStore::empty().add(root.clone()).is_ok();
            roots.extend(found.into_iter().filter(is_usable));
        }
    }
    Ok(roots)
}

/// Returns the TLS settings for a connection that apx makes by itself, as to an IMAP server.
pub fn client_config() -> Result<ClientConfig, String> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    let verifier = Verifier::new_with_extra_roots(extra_roots()?, provider)
        .map_err(|error| format!("cannot load this machine's certificates: {error}"))?;
    // rustls files every verifier but its own under `dangerous`. This is the platform's.
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(builder.with_no_client_auth())
}

/// Whether the error comes from a certificate that was not accepted.
pub fn is_distrust(error: &(dyn std::error::Error + 'static)) -> bool {
    type Cause<'a> = &'a (dyn std::error::Error + 'static);
    // `io::Error::source` skips the error that it wraps, so that is unwrapped explicitly.
    fn below<'a>(error: &Cause<'a>) -> Option<Cause<'a>> {
        match error.downcast_ref::<std::io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as Cause),
            None => error.source(),
        }
    }
    std::iter::successors(Some(error), below).any(|error| {
        matches!(
            error.downcast_ref(),
            Some(rustls::Error::InvalidCertificate(_))
        )
    })
}

/// Adds the fix to the reason why a certificate was not accepted.
pub fn explain(cause: &str) -> String {
    if cause.contains("CaUsedAsEndEntity") {
        return "its certificate is marked as an authority's, which a server's may not be; make it \
                again with `-addext basicConstraints=critical,CA:FALSE`, and name it in \
                SSL_CERT_FILE"
            .into();
    }
    // Some of rustls's reasons go on to list the bytes that they are about.
    let cause = cause.split(" {").next().unwrap_or(cause);
    format!("{cause}; name its authority's certificate in SSL_CERT_FILE")
}
