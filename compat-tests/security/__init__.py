"""TLS, SASL, enforcement and the audit log, with keys and a Kerberos realm made for the run."""
