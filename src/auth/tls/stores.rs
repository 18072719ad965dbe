//! Key stores and trust stores, in PEM, PKCS12 and JKS.

use std::fs;
use std::sync::LazyLock;

use anyhow::{Context, anyhow, ensure};
use openssl::pkcs12::{ParsedPkcs12_2, Pkcs12};
use openssl::pkey::{PKey, Private};
use openssl::provider::Provider;
use openssl::x509::{X509, X509VerifyResult};

use super::{jks, subject};
use crate::config::StoreConfig;

/// Older tools encrypt with RC2 or DES, which OpenSSL keeps in a module of its own.
static OLD_CIPHERS: LazyLock<Option<Provider>> =
    LazyLock::new(|| Provider::try_load(None, "legacy", true).ok());

/// A store as it was read at one time.
#[derive(PartialEq, Eq)]
pub struct StoreFile {
    pub bytes: Vec<u8>,
    pub password: String,
    pub is_pem: bool,
}

pub struct KeyAndChain {
    pub key: PKey<Private>,
    /// The key's own certificate comes first.
    pub chain: Vec<X509>,
}

impl StoreFile {
    pub fn read(config: &StoreConfig) -> anyhow::Result<Self> {
        let password = match &config.password_file {
            Some(path) => {
                let file = fs::read(path).with_context(|| format!("its passwordPath {path:?}"))?;
                let (text, ..) = encoding_rs::UTF_8.decode(&file);
                text.trim_end_matches(['\r', '\n']).to_owned()
            }
            None => config.password.0.clone(),
        };
        ensure!(!password.contains('\0'), "its password has a zero byte");
        Ok(Self {
            bytes: fs::read(&config.path)?,
            password,
            is_pem: config.is_pem,
        })
    }

    pub fn keys(&self) -> anyhow::Result<KeyAndChain> {
        const NO_KEY: &str = "it holds no private key";
        if self.is_pem {
            let text = self.pem();
            ensure!(
                text.contains("PRIVATE KEY-----"),
                "{NO_KEY}; put the key and its certificates in one file"
            );
            let read =
                || PKey::private_key_from_pem_passphrase(text.as_bytes(), self.password.as_bytes());
            let key = read().or_else(|_| {
                LazyLock::force(&OLD_CIPHERS);
                read()
            });
            let key = key.map_err(|_| anyhow!("the password is wrong, or its key is damaged"))?;
            let chain = self.trusted()?;
            return Ok(KeyAndChain { key, chain });
        }
        // Since Java 9, either type reads the other's files, and keytool makes PKCS12 for both.
        if !self.bytes.starts_with(jks::MAGIC) {
            let (store, chain) = self.pkcs12()?;
            let key = store.pkey.context(NO_KEY)?;
            return Ok(KeyAndChain { key, chain });
        }
        for entry in jks::read(&self.bytes, &self.password)? {
            if let jks::JksEntry::Key { protected, chain } = entry {
                let key =
                    PKey::private_key_from_pkcs8(&jks::recover_key(protected, &self.password)?)?;
                let chain = Result::from_iter(chain.into_iter().map(X509::from_der))?;
                return Ok(KeyAndChain { key, chain });
            }
        }
        Err(anyhow!(NO_KEY))
    }

    /// As in Java, the certificates that only come with a key are not trusted.
    pub fn trusted(&self) -> anyhow::Result<Vec<X509>> {
        let all = if self.is_pem {
            X509::stack_from_pem(self.pem().as_bytes()).context("a certificate is damaged")?
        } else if self.bytes.starts_with(jks::MAGIC) {
            let entries = jks::read(&self.bytes, &self.password)?;
            let trusted = entries.iter().filter_map(|entry| match entry {
                jks::JksEntry::Key { .. } => None,
                jks::JksEntry::Trusted(certificate) => Some(certificate),
            });
            Result::from_iter(trusted.map(|it| X509::from_der(it)))?
        } else {
            let (store, chain) = self.pkcs12()?;
            // keytool names a trusted entry by its alias, and a mere link by its subject.
            let is_entry = |it: &X509| {
                let subject = subject::of(it.subject_name());
                it.alias()
                    .is_some_and(|alias| Some(alias) != subject.as_deref().map(str::as_bytes))
            };
            let others = store.ca.into_iter().flatten();
            others
                .filter(|it| !chain.contains(it) || is_entry(it))
                .collect()
        };
        ensure!(
            !all.is_empty(),
            "it holds no certificate of the kind that is needed"
        );
        Ok(all)
    }

    /// OpenSSL passes over a block whose lines are indented or glued to the block before.
    fn pem(&self) -> String {
        let (text, ..) = encoding_rs::UTF_8.decode(&self.bytes);
        let text = text
            .replace("----------BEGIN", "-----\n-----BEGIN")
            .replace("\r\n", "\n");
        text.split(['\r', '\n'])
            .flat_map(|line| [line.trim(), "\n"])
            .collect()
    }

    /// The parsed store, and the chain of its key.
    fn pkcs12(&self) -> anyhow::Result<(ParsedPkcs12_2, Vec<X509>)> {
        let file =
            Pkcs12::from_der(&self.bytes).map_err(|_| anyhow!("it is neither JKS nor PKCS12"))?;
        let store = file.parse2(&self.password).or_else(|fault| {
            let is_password =
                |it: &openssl::error::Error| it.reason() == Some("mac verify failure");
            ensure!(
                !fault.errors().iter().any(is_password),
                "the password is wrong"
            );
            LazyLock::force(&OLD_CIPHERS);
            file.parse2(&self.password)
                .context("it cannot be decrypted")
        })?;
        let mut chain = Vec::from_iter(store.cert.clone());
        while let Some(issuer) = chain.last().and_then(|last| {
            let mut others = store.ca.iter().flatten();
            others.find(|it| {
                it.issued(last) == X509VerifyResult::OK && !chain.iter().any(|link| link == *it)
            })
        }) {
            chain.push(issuer.to_owned());
        }
        Ok((store, chain))
    }
}
