//! TLS, from given files or with a certificate that the daemon signs itself.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use migdeck_shared::Problem;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use sha2::{Digest, Sha256};

use crate::auth::TlsSource;

pub struct Tls {
    files: [PathBuf; 2],
    loaded: Mutex<Loaded>,
}

struct Loaded {
    config: Arc<ServerConfig>,
    certificate: CertificateDer<'static>,
    /// Of the files, when they were last tried.
    times: [Option<SystemTime>; 2],
}

impl Tls {
    /// A self-signed certificate is kept in `data_dir`, and made anew only if it lacks one of `names`.
    pub fn new(source: &TlsSource, data_dir: &Path, names: &[String]) -> Result<Self, Problem> {
        let files = match source {
            TlsSource::Files { certificate, key } => [certificate.clone(), key.clone()],
            TlsSource::SelfSigned => {
                ["tls-cert.pem", "tls-key.pem"].map(|name| data_dir.join(name))
            }
        };
        if *source == TlsSource::SelfSigned
            && !load(&files).is_ok_and(|old| names.iter().all(|name| old.is_for(name)))
        {
            let failed = |cause| {
                Problem::bad_request(
                    format!("No certificate could be made: {cause}."),
                    "Check the data directory, and the names in --allowed-hosts.",
                )
            };
            sign(&files, data_dir, names).map_err(failed)?;
        }
        Ok(Self {
            loaded: Mutex::new(load(&files)?),
            files,
        })
    }

    /// Takes up a renewed certificate. While only one of its files has been replaced, the old one stays.
    pub(super) fn config(&self) -> Arc<ServerConfig> {
        let (mut loaded, now) = (self.loaded.lock(), times(&self.files));
        if std::mem::replace(&mut loaded.times, now) != now {
            match load(&self.files) {
                Ok(renewed) => *loaded = renewed,
                Err(problem) => tracing::warn!("The earlier certificate stays in use. {problem}"),
            }
        }
        loaded.config.clone()
    }

    pub(super) fn is_for(&self, name: &str) -> bool {
        self.loaded.lock().is_for(name)
    }

    /// SHA-256, as browsers show it.
    pub fn fingerprint(&self) -> String {
        hex::encode(Sha256::digest(&self.loaded.lock().certificate))
    }
}

impl Loaded {
    fn is_for(&self, name: &str) -> bool {
        let both = ParsedCertificate::try_from(&self.certificate)
            .ok()
            .zip(ServerName::try_from(name).ok());
        both.is_some_and(|(certificate, name)| {
            rustls::client::verify_server_name(&certificate, &name).is_ok()
        })
    }
}

fn times(files: &[PathBuf; 2]) -> [Option<SystemTime>; 2] {
    files
        .each_ref()
        .map(|file| file.metadata().and_then(|found| found.modified()).ok())
}

fn load(files: &[PathBuf; 2]) -> Result<Loaded, Problem> {
    let wrong = |what: &str, file: &Path, cause: &dyn std::fmt::Display| {
        let remedy = "--tls-cert takes the certificate and then its chain, and --tls-key its private key without a passphrase, both in PEM.";
        Problem::bad_request(
            format!("The TLS {what} {} can't be used: {cause}.", file.display()),
            remedy,
        )
    };
    let (times, [certificates, key_file]) = (times(files), files);
    let chain: Result<Vec<_>, _> =
        CertificateDer::pem_file_iter(certificates).and_then(Iterator::collect);
    let chain = chain.map_err(|cause| wrong("certificate", certificates, &cause))?;
    let certificate = chain
        .first()
        .cloned()
        .ok_or_else(|| wrong("certificate", certificates, &"there is none in it"))?;
    let key = PrivateKeyDer::from_pem_file(key_file).map_err(|cause| match cause {
        rustls::pki_types::pem::Error::Io(cause) => wrong("key", key_file, &cause),
        // The parser's own words can quote the file.
        _ => wrong("key", key_file, &"there is no private key in it"),
    })?;
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
    let config = config.map_err(|cause| match cause {
        rustls::Error::InconsistentKeys(_) => {
            wrong("key", key_file, &"it is not the certificate's")
        }
        cause => wrong("certificate", certificates, &cause),
    })?;
    Ok(Loaded {
        config: Arc::new(config),
        certificate,
        times,
    })
}

fn sign(
    files: &[PathBuf; 2],
    directory: &Path,
    names: &[String],
) -> Result<(), Box<dyn std::error::Error>> {
    let (key, mut wanted) = (
        rcgen::KeyPair::generate()?,
        rcgen::CertificateParams::new(names)?,
    );
    wanted
        .distinguished_name
        .push(rcgen::DnType::CommonName, "migdeck");
    for (path, text) in files
        .iter()
        .zip([wanted.self_signed(&key)?.pem(), key.serialize_pem()])
    {
        // Only its owner can read a temporary file.
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
    }
    Ok(())
}
