//! A certificate authority, and a certificate from it for `localhost`.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// PEM files in a temporary folder.
pub struct Certificates(TempDir);

impl Certificates {
    /// Makes a new authority and certificate.
    pub fn generate() -> Self {
        let make = || -> Result<Self, Box<dyn std::error::Error>> {
            let mut authority = CertificateParams::default();
            authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            authority.distinguished_name.push(DnType::CommonName, "Test authority");
            let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
            let key = KeyPair::generate()?;
            let leaf = CertificateParams::new(["localhost".into()])?.signed_by(&key, &authority)?;
            let files = Self(TempDir::new()?);
            std::fs::write(files.authority(), authority.pem())?;
            std::fs::write(files.certificate(), leaf.pem())?;
            std::fs::write(files.key(), key.serialize_pem())?;
            Ok(files)
        };
        make().expect("certificates can be made")
    }

    /// The authority's certificate.
    pub fn authority(&self) -> PathBuf {
        self.0.path().join("authority.pem")
    }

    /// The server's certificate.
    pub fn certificate(&self) -> PathBuf {
        self.0.path().join("server.pem")
    }

    /// The server's private key.
    pub fn key(&self) -> PathBuf {
        self.0.path().join("server.key")
    }
}
