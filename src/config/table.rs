//! Every setting that we know, and what we do with it. `docs/configuration.md` is made from this.

use std::sync::LazyLock;

use Feature::*;
use Trigger::{Among, Exactly, For, Presence};

pub const PROMETHEUS_PROVIDER: &str =
    "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider";
pub const SILENT_METRICS_PROVIDERS: [&str; 2] = [
    "org.apache.zookeeper.metrics.impl.DefaultMetricsProvider",
    "org.apache.zookeeper.metrics.impl.NullMetricsProvider",
];

pub struct SettingRow {
    /// The setting's names, separated by blanks. A final `*` stands for any ending.
    keys: &'static str,
    pub support: Support,
    only_ensembles: bool,
    /// Whether a running server takes a new value at a reload.
    pub is_reloadable: bool,
    /// For a security setting: what it protects, and how it asks for that.
    pub scope: Feature,
    pub trigger: Option<Trigger>,
}

#[derive(Clone, Copy)]
pub enum Support {
    Honoured {
        forms: &'static [KeyForm],
        default: Option<&'static str>,
        #[cfg_attr(not(test), expect(dead_code, reason = "only the manual shows it"))]
        meaning: &'static str,
    },
    /// Accepted with one notice.
    NoEffect { reason: &'static str },
    /// Stops the start where it applies, unless the value is empty or one that asks for nothing.
    Refused {
        unless: &'static [&'static str],
        reason: &'static str,
    },
}

/// What a security setting protects, or turns on.
#[derive(Clone, Copy)]
pub enum Feature {
    Clients,
    Peers,
    AdminServer,
    Metrics,
    ClientTls,
    PeerTls,
    AdminTls,
    MetricsTls,
    /// TLS on the ports that the setting's prefix stands for.
    Tls,
    AnyTls,
    Sasl,
    PeerSasl,
    RequiredPeerSasl,
    Enforcement,
    Audit,
}

/// Which values of a setting ask for its protection, and when that is on anyway.
#[derive(Clone, Copy)]
pub enum Trigger {
    /// Any value but `false`. The protection is on if the server has this feature.
    For(Feature),
    /// These values, the strictest last. The protection is on if the value in force is as strict.
    Among(&'static [&'static str]),
    /// Any value. The protection is on if the setting has a value.
    Presence,
    /// Any value. The protection is on if that value is in force.
    Exactly,
}

/// Where and how a key is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyForm {
    File,
    /// `zookeeper.key` in zoo.cfg: a common mistake, which Java never reads.
    PrefixedFile,
    Property,
    BareProperty,
}

const FILE: &[KeyForm] = &[KeyForm::File];
const EITHER: &[KeyForm] = &[KeyForm::File, KeyForm::Property];
const BARE: &[KeyForm] = &[KeyForm::BareProperty];
const ANY: &[KeyForm] = &[KeyForm::File, KeyForm::Property, KeyForm::BareProperty];
const TRUE: Trigger = Among(&["true"]);
const FALSE: Trigger = Among(&["false"]);

#[rustfmt::skip]
pub const TABLE: &[SettingRow] = &[
    honoured("dataDir", FILE, None, "The directory of the tree and of `myid`. Required."),
    honoured("dataLogDir", FILE, None,
        "The directory of the transaction log. The default is `dataDir`."),
    honoured("datadir.autocreate", EITHER, Some("true"),
        "Creates `dataDir` and `dataLogDir` if they are missing."),
    honoured("forceSync", EITHER, Some("yes"),
        "`no` acknowledges writes before they are synced to disk, so a power cut can lose them."),
    honoured("fsync.warningthresholdms", ANY, Some("1000"),
        "A sync of the transaction log that takes longer than this logs a warning."),
    honoured("flushDelay", EITHER, Some("0"),
        "How long a sync of the transaction log may wait for more writes."),
    honoured("maxWriteQueuePollTime", EITHER, Some("-1"),
        "Within `flushDelay`, how long a sync waits for each next write. -1 is a third of \
         `flushDelay`."),
    honoured("maxBatchSize", EITHER, Some("1000"),
        "The most transactions in one sync of the log. 0 is no limit."),
    honoured("ironkeeper.cacheSizeMb", ANY, Some("256"),
        "MiB of memory for the node cache and RocksDB. 0 keeps only changes that are not yet in \
         RocksDB.").reloadable(),
    honoured("ironkeeper.logRetentionMb", ANY, Some("128"),
        "MiB of transaction log kept after it is applied. Followers catch up from it, and \
         `inspect log` reads it."),
    honoured("ironkeeper.historyRetentionMs", ANY, Some("86400000"),
        "How long the [history of changes](history.md) keeps a change. 0 turns the history off, and \
         deletes it.").reloadable(),
    honoured("ironkeeper.historySizeMb", ANY, Some("1024"),
        "The most MiB that the history takes in `dataDir`. 0 turns it off, and deletes it.").reloadable(),
    honoured("ironkeeper.scrubIntervalMs", ANY, Some("86400000"),
        "The pause between two passes of the scrub, which checks the server's own files. 0 turns \
         it off.").reloadable(),
    honoured("ironkeeper.scrubMbPerSecond", ANY, Some("8"),
        "The most MiB of records and transactions that the scrub checks in a second.").reloadable(),
    honoured("ironkeeper.logLevel", ANY, None,
        "The level of the message log: `off`, `error`, `warn`, `info`, `debug` or `trace`. It \
         overrides `--log-level`, `ZOO_LOG_LEVEL` and `RUST_LOG`.").reloadable(),
    honoured("snapshot.trust.empty", EITHER, Some("false"),
        "Converts Java's transaction logs even if they have no snapshot, as 3.4 can leave them."),
    honoured("ironkeeper.ignoreDigestMismatch", ANY, Some("false"),
        "Converts Java's files even if the tree does not match their digest."),

    honoured("clientPort", FILE, None,
        "The port for clients. Required, unless the server line has one or `secureClientPort` is \
         set. 0 takes any free port."),
    honoured("clientPortAddress", FILE, None,
        "The address on which `clientPort` listens. The default is every address."),
    honoured("java.net.preferIPv4Stack", BARE, Some("false"),
        "`true` uses only IPv4, for every port and for every connection to a host name."),
    honoured("java.net.preferIPv6Addresses", BARE, Some("false"),
        "Which address of a host name comes first: IPv4 if `false`, IPv6 if `true`, or the \
         resolver's first if `system`."),
    honoured("clientPortListenBacklog", FILE, Some("-1"),
        "The length of the client port's accept queue."),
    honoured("clientTcpKeepAlive", EITHER, Some("false"),
        "Turns TCP keep-alive on for client connections."),
    honoured("tickTime", FILE, Some("3000"),
        "The length of a tick, the unit of session timeouts, `initLimit` and `syncLimit`."),
    honoured("minSessionTimeout", FILE, Some("-1"),
        "The shortest session timeout that a client gets. -1 is 2 ticks.").reloadable(),
    honoured("maxSessionTimeout", FILE, Some("-1"),
        "The longest session timeout that a client gets. -1 is 20 ticks.").reloadable(),
    honoured("maxClientCnxns", FILE, Some("60"),
        "The most client connections from one IP address. 0 is no limit.").reloadable(),
    honoured("maxCnxns", EITHER, Some("0"), "The most client connections in all. 0 is no limit.")
        .reloadable(),
    honoured("nio.sessionlessCnxnTimeout", EITHER, Some("10000"),
        "The time that a new client connection has to finish its handshake.").reloadable(),
    honoured("ironkeeper.clientBufferMb", ANY, Some("128"),
        "MiB of buffers for the long requests of all clients, and as much again for their long \
         replies and for watch events.").reloadable(),
    honoured("ironkeeper.watchLimitMb", ANY, Some("512"),
        "MiB of memory for one connection's watches.").reloadable(),
    honoured("globalOutstandingLimit", EITHER, Some("1000"),
        "The most writes in flight. Past it, connections that have writes in flight are not read.")
        .reloadable(),
    honoured("largeRequestThreshold", EITHER, Some("-1"),
        "A request of more than this many bytes counts towards `largeRequestMaxBytes`. -1 counts \
         none.").reloadable(),
    honoured("largeRequestMaxBytes", EITHER, Some("104857600"),
        "The most bytes of large requests in flight. A request that would exceed it closes its \
         connection.").reloadable(),
    honoured("request_throttle_max_requests", EITHER, Some("0"),
        "The request throttle: while this many writes are in flight, further writes wait. 0 is no \
         limit.").reloadable(),
    honoured("request_throttle_stall_time", EITHER, Some("100"),
        "How often a write that waits for the request throttle tries again.").reloadable(),
    honoured("throttled_op_wait_time", EITHER, Some("0"),
        "A write that waits longer than this for the request throttle gets `ThrottledOp`. 0 is \
         never.").reloadable(),
    honoured("request_stale_latency_check", EITHER, Some("false"),
        "A write is stale once it has waited for the request throttle for longer than its \
         session's timeout.").reloadable(),
    honoured("request_throttle_drop_stale", EITHER, Some("true"),
        "A write that `request_stale_latency_check` finds stale closes its connection.")
        .reloadable(),
    honoured("connection_throttle_tokens", EITHER, Some("0"),
        "The connection throttle's tokens: how many session handshakes may come at once. 0 is no \
         limit.").reloadable(),
    honoured("connection_throttle_fill_count", EITHER, Some("1"),
        "The tokens that each refill adds to the connection throttle.").reloadable(),
    honoured("connection_throttle_fill_time", EITHER, Some("1"),
        "The time between two refills of the connection throttle.").reloadable(),
    honoured("connection_throttle_freeze_time", EITHER, Some("-1"),
        "How often the connection throttle changes its chance of refusing a handshake at random. \
         -1 keeps the chance at zero.").reloadable(),
    honoured("connection_throttle_drop_increase", EITHER, Some("0.02"),
        "How much the chance of a random refusal rises while no token is left.").reloadable(),
    honoured("connection_throttle_drop_decrease", EITHER, Some("0.002"),
        "How much the chance of a random refusal falls while few tokens are in use.").reloadable(),
    honoured("connection_throttle_decrease_ratio", EITHER, Some("0"),
        "The chance of a random refusal falls while at most this share of the tokens is in use.")
        .reloadable(),
    honoured("connection_throttle_weight_enabled", EITHER, Some("false"),
        "A handshake costs tokens by its kind of session, as the three weights say.").reloadable(),
    honoured("connection_throttle_global_session_weight", EITHER, Some("3"),
        "The weight of a handshake for a new global session.").reloadable(),
    honoured("connection_throttle_local_session_weight", EITHER, Some("1"),
        "The weight of a handshake for a new local session.").reloadable(),
    honoured("connection_throttle_renew_session_weight", EITHER, Some("2"),
        "The weight of a handshake that resumes a session.").reloadable(),
    honoured("jute.maxbuffer", BARE, Some("1048575"),
        "The largest request in bytes, which also limits the size of a node's data."),
    honoured("jute.maxbuffer.extrasize", EITHER, None,
        "The bytes by which a transaction may exceed `jute.maxbuffer`. By default as much again, \
         and at least 1024."),
    honoured("multiRead.maxOps", EITHER, Some("0"),
        "The most reads in one `multiRead`. More get `BadArguments`. 0 is no limit."),
    honoured("multiRead.maxResponseBytes", EITHER, Some("67108864"),
        "The most bytes of data and of children's names that one `multiRead` returns, or one of \
         ClickHouse Keeper's listings. More get `BadArguments`. 0 is no limit."),

    honoured("server.*", FILE, None,
        "A member of the ensemble. A server's own line may supply its client address."),
    honoured("dynamicConfigFile", FILE, None,
        "The file that holds the `server`, `group` and `weight` lines."),
    honoured("standaloneEnabled", FILE, Some("true"),
        "`false` runs a single voter as an ensemble."),
    honoured("reconfigEnabled", FILE, Some("false"), "Allows `reconfig` in an ensemble."),
    for_ensembles("group*", FILE, None, "`group.G=1:2:3` puts voters in a group."),
    for_ensembles("weight*", FILE, None, "`weight.N` is a voter's weight in its group, if not 1."),
    for_ensembles("initLimit", FILE, None,
        "The ticks that a follower or observer has to join a leader. Required in an ensemble."),
    for_ensembles("syncLimit", FILE, None,
        "The ticks of silence after which the link to a peer is closed. Required in an ensemble."),
    for_ensembles("electionAlg", FILE, Some("3"), "The election algorithm. It must be 3."),
    for_ensembles("peerType", FILE, None,
        "`participant` or `observer`. It is only checked against the server line, which decides."),
    for_ensembles("ironkeeper.ownServerLine", FILE, None,
        "This server's addresses, as after `server.N=`, while the membership does not list it. \
         The server writes this setting itself."),
    for_ensembles("quorumListenOnAllIPs", FILE, Some("false"),
        "Makes the quorum and election ports listen on every address."),
    for_ensembles("multiAddress.enabled", EITHER, Some("false"),
        "Allows several addresses in a server line."),
    for_ensembles("cnxTimeout", EITHER, Some("5000"), "The time allowed for connecting to a peer."),
    for_ensembles("multiAddress.reachabilityCheckEnabled", EITHER, Some("true"),
        "A peer with several addresses must answer on one of them within \
         `multiAddress.reachabilityCheckTimeoutMs`."),
    for_ensembles("multiAddress.reachabilityCheckTimeoutMs", EITHER, Some("1000"),
        "The time in which a peer with several addresses must answer."),
    for_ensembles("connectToLearnerMasterLimit", FILE, Some("0"),
        "The ticks for which a follower or observer tries to connect to its leader. 0 is \
         `initLimit`."),
    for_ensembles("leaderConnectDelayDuringRetryMs", EITHER, Some("100"),
        "The pause between two attempts to connect to the leader."),
    for_ensembles("quorumCnxnTimeoutMs", EITHER, Some("-1"),
        "How long an election connection may be stuck. -1 is `syncLimit`."),
    for_ensembles("electionPortBindRetry", EITHER, Some("3"),
        "How many times the server tries to open a peer port that is taken, before it exits. 0 is \
         for ever."),
    for_ensembles("leader.maxTimeToWaitForEpoch", EITHER, Some("-1"),
        "How long a new leader waits for a quorum. -1 is `syncLimit`."),
    for_ensembles("leader.maxConcurrentSnapSyncs", EITHER, Some("10"),
        "An observer waits while this many followers and observers catch up by a snapshot."),
    for_ensembles("leader.maxConcurrentDiffSyncs", EITHER, Some("100"),
        "An observer waits while this many followers and observers catch up from the log."),
    for_ensembles("observer.election.DelayMs", EITHER, Some("200"),
        "An observer that loses its leader waits up to this long before it looks for another."),
    for_ensembles("observer.reconnectDelayMs", EITHER, Some("0"),
        "An observer waits up to this long before it connects to its next leader."),
    for_ensembles("syncEnabled", FILE, Some("true"),
        "With `false`, an observer does not sync its transaction log to disk."),
    for_ensembles("observer.syncEnabled", EITHER, None, "Overrides `syncEnabled`."),
    for_ensembles("tcpKeepAlive", EITHER, Some("false"),
        "Turns TCP keep-alive on for connections between servers."),
    for_ensembles("fastleader.minNotificationInterval", EITHER, Some("200"),
        "The first wait before a vote is sent again."),
    for_ensembles("fastleader.maxNotificationInterval", EITHER, Some("60000"),
        "The longest wait before a vote is sent again. A value over a second counts as a second."),
    for_ensembles("observerMasterPort", FILE, Some("0"),
        "The port on which followers serve observers. 0 is none."),
    for_ensembles("localSessionsEnabled", FILE, Some("false"),
        "A new session is local: only the server that it connects to knows of it."),
    for_ensembles("localSessionsUpgradingEnabled", FILE, Some("false"),
        "A local session becomes global when it creates an ephemeral node."),
    honoured("readonlymode.enabled", BARE, Some("false"),
        "A member without a quorum serves read-only clients. It also allows the four-letter word \
         `isro`."),
    for_ensembles("leaderServes", EITHER, Some("yes"), "`no` keeps clients off the leader."),
    for_ensembles("forceSnapshotSync", EITHER, Some("false"),
        "Followers and observers always catch up from a snapshot, and never from the log."),
    for_ensembles("db.autocreate", EITHER, Some("true"),
        "`false` keeps a server that has no data from voting at all, and so from founding a new \
         ensemble, unless a file named `initialize` is in `dataDir` or `dataLogDir`."),
    for_ensembles("ironkeeper.trustedPeerAddresses", ANY, None,
        "A comma list of addresses, or of networks such as `10.1.0.0/16`. A server that connects \
         from one may join and copy the tree, whichever id it claims.").reloadable(),

    honoured("skipACL", EITHER, Some("no"), "`yes` turns every ACL check off."),
    honoured("DigestAuthenticationProvider.enabled", EITHER, Some("true"),
        "`false` turns the `digest` authentication scheme off.").protects(Clients, FALSE),
    honoured("DigestAuthenticationProvider.superDigest", EITHER, None,
        "The digest id of the super user, who passes every ACL check."),
    honoured("DigestAuthenticationProvider.digestAlg", EITHER, Some("SHA1"),
        "The hash in digest ids: SHA-1, SHA-2, SHA-3 or MD5. After a change, no login matches the \
         digest ACLs that are stored.").protects(Clients, Exactly),
    honoured("authProvider.*", EITHER, None,
        "Turns on one of ZooKeeper's own authentication providers, by its full class name. The \
         schemes `sasl` and `ensemble` need theirs.").protects(Clients, Exactly),
    honoured("ensembleAuthName", EITHER, None,
        "The names of this ensemble, for clients that check it with the `ensemble` scheme.")
        .protects(Clients, Presence),
    honoured("enforce.auth.enabled", EITHER, Some("false"),
        "Clients must authenticate by one of `enforce.auth.schemes`.")
        .protects(Clients, For(Enforcement)),
    honoured("enforce.auth.schemes", EITHER, None,
        "A comma list of the schemes that satisfy `enforce.auth.enabled`.")
        .protects(Clients, Exactly),
    honoured("sessionRequireClientSASLAuth", EITHER, Some("false"),
        "Clients must authenticate with SASL.").protects(Clients, TRUE),
    honoured("ironkeeper.keyedPasswords", ANY, Some("true"),
        "`false` on any member makes all members issue ZooKeeper's session passwords, which no \
         secret protects. It prepares a return to Java.").protects(Clients, TRUE),
    honoured("ironkeeper.sessionSecretFile", ANY, None,
        "A file whose content keys session passwords, in place of the ensemble's own secret.")
        .protects(Clients, Presence),
    honoured("ironkeeper.sessionSecretStep", ANY, Some("require"),
        "The step of the change to `ironkeeper.sessionSecretFile`: `accept`, `issue` or \
         `require`.").protects(Clients, Among(&["issue", "require"])),
    honoured("audit.enable", EITHER, Some("false"),
        "Turns on the audit log, which has a line for each write.").protects(Clients, TRUE),
    honoured("ironkeeper.auditLogFile", ANY, None,
        "The file of the audit log. By default its lines go to the server's log."),

    honoured("secureClientPort", FILE, None, "A client port with TLS.")
        .protects(Clients, For(ClientTls)),
    honoured("secureClientPortAddress", FILE, None,
        "The address on which `secureClientPort` listens. The default is every address.")
        .protects(ClientTls, Presence),
    honoured("client.portUnification", EITHER, Some("false"),
        "`clientPort` accepts both TLS and plain connections.").protects(Clients, For(ClientTls)),
    honoured("netty.server.outstandingHandshake.limit", EITHER, Some("1000"),
        "The most clients in a TLS handshake at once. A further connection is closed."),
    honoured("sslQuorum", FILE, Some("false"),
        "The server connects to its peers with TLS, and demands TLS of them unless \
         `portUnification` is on.").protects(Peers, TRUE),
    honoured("portUnification", FILE, Some("false"),
        "The peer ports accept both TLS and plain connections.").protects(Peers, For(PeerTls)),
    honoured("sslQuorumReloadCertFiles", FILE, Some("false"),
        "Reloads the stores in `ssl.quorum.*` when their files change.").protects(PeerTls, TRUE),
    honoured("admin.forceHttps", EITHER, Some("false"),
        "The AdminServer serves only HTTPS, with the stores in `ssl.quorum.*`.")
        .protects(AdminServer, TRUE),
    honoured("admin.portUnification", EITHER, Some("false"),
        "The AdminServer serves both HTTPS and HTTP.").protects(AdminServer, For(AdminTls)),
    honoured("admin.needClientAuth", EITHER, Some("false"),
        "The AdminServer's HTTPS demands a client certificate.").protects(AdminServer, TRUE),
    honoured("ssl.keyStore.location ssl.quorum.keyStore.location", EITHER, None,
        "The key store, with the server's key and certificates: `ssl.*` for clients, and \
         `ssl.quorum.*` for peers.").protects(Tls, Presence),
    honoured("ssl.trustStore.location ssl.quorum.trustStore.location", EITHER, None,
        "The trust store, with the certificates that the server trusts.").protects(Tls, Presence),
    honoured("ssl.server.trustStore.location ssl.quorum.server.trustStore.location", EITHER, None,
        "Replaces `trustStore` for checking those who connect to this server.")
        .protects(Tls, Presence),
    for_ensembles("ssl.quorum.client.keyStore.location", EITHER, None,
        "Replaces `keyStore` when this member connects to another.").protects(Tls, Presence),
    honoured("ssl.server.trustStore.type ssl.server.trustStore.password \
              ssl.server.trustStore.passwordPath ssl.quorum.server.trustStore.type \
              ssl.quorum.server.trustStore.password ssl.quorum.server.trustStore.passwordPath \
              ssl.quorum.client.keyStore.type ssl.quorum.client.keyStore.password \
              ssl.quorum.client.keyStore.passwordPath", EITHER, None,
        "The type and password of the stores for one direction, as for `ssl.keyStore.*`."),
    honoured("ssl.keyStore.type ssl.trustStore.type ssl.quorum.keyStore.type \
              ssl.quorum.trustStore.type", EITHER, None,
        "The store's format, if the file's suffix does not give it: `JKS`, `PKCS12` or `PEM`."),
    honoured("ssl.keyStore.password ssl.trustStore.password ssl.quorum.keyStore.password \
              ssl.quorum.trustStore.password", EITHER, None, "The store's password."),
    honoured("ssl.keyStore.passwordPath ssl.trustStore.passwordPath \
              ssl.quorum.keyStore.passwordPath ssl.quorum.trustStore.passwordPath", EITHER, None,
        "A file that holds the store's password. It overrides `password`."),
    honoured("ssl.clientAuth ssl.quorum.clientAuth", EITHER, Some("need"),
        "Whether those who connect must present a certificate: `need`, `want` or `none`.")
        .protects(Tls, Among(&["want", "need"])),
    honoured("ssl.protocol ssl.quorum.protocol", EITHER, Some("TLSv1.3"),
        "The newest version of TLS to offer."),
    honoured("ssl.enabledProtocols ssl.quorum.enabledProtocols", EITHER, None,
        "The versions of TLS to offer: `TLSv1.2`, `TLSv1.3` or both. It overrides `protocol`.")
        .protects(Tls, Among(&["TLSv1.3"])),
    honoured("ssl.ciphersuites ssl.quorum.ciphersuites", EITHER, None,
        "The cipher suites to offer, by Java's names.").protects(Tls, Exactly),
    honoured("ssl.hostnameVerification ssl.quorum.hostnameVerification", EITHER, Some("true"),
        "A certificate must name its host.").protects(Tls, TRUE),
    honoured("ssl.clientHostnameVerification", EITHER, Some("false"),
        "A client's certificate must name its host too.").protects(Tls, TRUE),
    honoured("ssl.quorum.clientHostnameVerification", EITHER, Some("true"),
        "The certificate of a peer that connects to this server must name its host too.")
        .protects(Tls, TRUE),
    honoured("ssl.allowReverseDnsLookup", EITHER, Some("false"),
        "A client's certificate may have the name that reverse DNS gives its address.")
        .protects(Tls, FALSE),
    honoured("ssl.quorum.allowReverseDnsLookup", EITHER, Some("true"),
        "A peer's certificate may have the name that reverse DNS gives its address.")
        .protects(Tls, FALSE),
    honoured("X509AuthenticationProvider.superUser", EITHER, None,
        "The certificate subject that passes every ACL check."),

    honoured("java.security.auth.login.config", BARE, None, "The JAAS file, for SASL.")
        .protects(Clients, Presence),
    honoured("java.security.krb5.conf", BARE, None,
        "The Kerberos configuration file. The default is the system's.").protects(Sasl, Presence),
    honoured("sasl.serverconfig", EITHER, Some("Server"), "The JAAS section for clients.")
        .protects(Sasl, Exactly),
    honoured("allowSaslFailedClients", EITHER, Some("false"),
        "A client that fails SASL keeps its connection.").protects(Sasl, FALSE),
    honoured("superUser superUser.*", EITHER, None, "SASL ids that pass every ACL check."),
    honoured("SASLAuthenticationProvider.superPassword", EITHER, None,
        "The SASL password of the user `super`, in place of the one in the JAAS file."),
    honoured("letAnySaslUserDoX", EITHER, None,
        "A `sasl` ACL entry with this id matches every SASL user."),
    honoured("security.auth_to_local", EITHER, Some("DEFAULT"),
        "The rules that turn a Kerberos principal into a SASL id.").protects(Sasl, Exactly),
    honoured("kerberos.removeHostFromPrincipal", EITHER, Some("false"),
        "Leaves the host out of a Kerberos client's id."),
    honoured("kerberos.removeRealmFromPrincipal", EITHER, Some("false"),
        "Leaves the realm out of a Kerberos client's id."),
    honoured("kerberos.canonicalizeHostNames", EITHER, Some("false"),
        "Peers' principals have the names that DNS gives their addresses."),
    honoured("quorum.auth.enableSasl", FILE, Some("false"),
        "Allows SASL authentication between servers.").protects(Peers, TRUE),
    honoured("quorum.auth.learnerRequireSasl", FILE, Some("false"),
        "This server authenticates with SASL when it connects to a peer.").protects(Peers, TRUE),
    honoured("quorum.auth.serverRequireSasl", FILE, Some("false"),
        "Peers that connect to this server must authenticate with SASL.").protects(Peers, TRUE),
    honoured("quorum.auth.server.saslLoginContext", FILE, Some("QuorumServer"),
        "The JAAS section for accepting peers.").protects(PeerSasl, Exactly),
    honoured("quorum.auth.learner.saslLoginContext", FILE, Some("QuorumLearner"),
        "The JAAS section for connecting to peers.").protects(PeerSasl, Exactly),
    honoured("quorum.auth.kerberos.servicePrincipal", FILE, Some("zkquorum/localhost"),
        "A peer's Kerberos principal. `_HOST` stands for the peer's host name.")
        .protects(PeerSasl, Exactly),

    honoured("extendedTypesEnabled", EITHER, Some("false"), "Allows TTL nodes."),
    honoured("emulate353TTLNodes", EITHER, Some("false"),
        "With `extendedTypesEnabled`, rewrites the TTL nodes of 3.5.3 as a snapshot is read."),
    honoured("enforceQuota", EITHER, Some("false"), "Rejects writes over a hard quota."),
    honoured("digest.enabled", EITHER, Some("true"),
        "Each transaction carries the tree's digest, by which members compare their trees."),
    honoured("closeSessionTxn.enabled", EITHER, Some("true"),
        "The transaction that closes a session lists its ephemeral nodes."),
    honoured("znode.container.checkIntervalMs", BARE, Some("60000"),
        "How often the leader looks for empty containers and expired TTL nodes."),
    honoured("znode.container.maxPerMinute", BARE, Some("10000"),
        "The most containers and TTL nodes that the leader deletes in a minute."),
    honoured("znode.container.maxNeverUsedIntervalMs", BARE, Some("0"),
        "A container that never had a child is deleted after this time. 0 is never."),

    honoured("4lw.commands.whitelist", EITHER, Some("srvr"),
        "The four-letter words to allow: a comma list, or `*`. `srvr` is always allowed.")
        .reloadable(),
    honoured("metricsProvider.className", FILE, None,
        "ZooKeeper's `PrometheusMetricsProvider`, by its full name, turns `/metrics` on."),
    honoured("metricsProvider.httpHost", FILE, Some("0.0.0.0"), "The address of `/metrics`."),
    honoured("metricsProvider.httpPort", FILE, Some("7000"),
        "The HTTP port of `/metrics`. -1 is none. With `metricsProvider.httpsPort`, the default \
         is none."),
    honoured("metricsProvider.httpsPort", FILE, Some("-1"),
        "The HTTPS port of `/metrics`. If it equals `metricsProvider.httpPort`, that port takes \
         both.").protects(Metrics, Exactly),
    honoured("metricsProvider.ssl.keyStore.location metricsProvider.ssl.trustStore.location", FILE,
        None, "The key store and the trust store of `metricsProvider.httpsPort`.")
        .protects(Tls, Presence),
    honoured("metricsProvider.ssl.keyStore.type metricsProvider.ssl.trustStore.type", FILE,
        Some("JKS"),
        "The store's format: `PEM`, `JKS` or `PKCS12`. Either of the last two reads both of those \
         formats."),
    honoured("metricsProvider.ssl.keyStore.password metricsProvider.ssl.trustStore.password \
              metricsProvider.ssl.keyStore.passwordPath metricsProvider.ssl.trustStore.passwordPath",
        FILE, None, "The store's password, or a file that holds it."),
    honoured("metricsProvider.ssl.need.client.auth", FILE, Some("true"),
        "A scraper must present a client certificate.").protects(Tls, TRUE),
    honoured("metricsProvider.ssl.want.client.auth", FILE, Some("true"),
        "A scraper is asked for a client certificate, even if it need not present one.")
        .protects(Tls, TRUE),
    honoured("metricsProvider.ssl.enabledProtocols", FILE, None,
        "The versions of TLS for metrics: `TLSv1.2`, `TLSv1.3` or both.")
        .protects(Tls, Among(&["TLSv1.3"])),
    honoured("metricsProvider.ssl.ciphersuites", FILE, None,
        "The cipher suites for metrics, by Java's names.").protects(Tls, Exactly),
    honoured("ironkeeper.treeBrowser", ANY, Some("false"), "The status page shows the tree."),
    honoured("admin.enableServer", EITHER, Some("true"), "`false` turns the AdminServer off."),
    honoured("admin.serverAddress", EITHER, Some("0.0.0.0"), "The AdminServer's address."),
    honoured("admin.serverPort", EITHER, Some("8080"), "The AdminServer's port."),
    honoured("admin.commandURL", EITHER, Some("/commands"),
        "The URL path of the AdminServer's commands."),
    honoured("admin.idleTimeout", EITHER, Some("30000"),
        "How long the AdminServer waits for a silent client."),
    honoured("admin.snapshot.enabled", EITHER, Some("true"),
        "Allows the AdminServer's `snapshot` command."),
    honoured("admin.restore.enabled", EITHER, Some("true"),
        "Allows the AdminServer's `restore` command."),
    honoured("admin.rateLimiterIntervalInMS", EITHER, Some("300000"),
        "The least time between two snapshots, or two restores."),
    honoured("IPAuthenticationProvider.usexforwardedfor", EITHER, Some("false"),
        "The AdminServer takes the last entry of `X-Forwarded-For` for the caller's address."),

    no_effect("ironkeeper.logRetentionMb decides how far back a learner can catch up from the log",
        "commitLogCount snapshotSizeFactor"),
    no_effect("there are no snapshot files, and ironkeeper.logRetentionMb bounds the log",
        "autopurge.purgeInterval autopurge.snapRetainCount snapCount snapSizeLimitInKb \
         txnLogSizeLimitInKb preAllocSize snapshot.compression.method \
         serializeLastProcessedZxid.enabled"),
    no_effect("the waiting requests of a closed connection are always dropped",
        "request_stale_connection_check"),
    no_effect("TLS is always OpenSSL's, and its first byte gives it away",
        "ssl.sslProvider ssl.quorum.sslProvider ssl.handshakeDetectionTimeoutMillis \
         ssl.quorum.handshakeDetectionTimeoutMillis netty.server.*"),
    no_effect("host names are checked unless hostnameVerification is false, and DIGEST-MD5 always works",
        "fips-mode"),
    no_effect("the stores for clients are always reloaded", "client.certReload"),
    no_effect("the Kerberos library gets its tickets from the keytab when it needs them",
        "kerberos.minReLoginTimeMs kerberos.shutdownTimeoutMs kinit"),
    no_effect("the log goes to standard error, at ironkeeper.logLevel or ZOO_LOG_LEVEL",
        "log.* log4j* logback.* root.logger console.threshold"),
    no_effect("there is no JVM",
        "-* jvm.pause.* jmx.log4j.* metricsProvider.exportJvmInfo"),
    no_effect("there is no JMX or Java agent, so monitoring must scrape /metrics instead",
        "-javaagent* com.sun.management.*"),
    no_effect("it tunes the Java server's threads and buffers",
        "serverCnxnFactory nio.* commitProcessor.* quorum.cnxn.threads.size \
         netty.advancedFlowControl.enabled intBufferStartingSizeBytes learner.* leader.* \
         request_throttler.shutdownTimeout observerMaster.sizeLimit \
         follower.skipLearnerRequestToNextProcessor \
         forward_learner_requests_to_commit_processor_disabled metricsProvider.numWorkerThreads \
         metricsProvider.maxQueueSize metricsProvider.workerShutdownTimeoutMs \
         admin.httpVersion metricsProvider.httpVersion"),
    no_effect("it tunes the Java server's caches and diagnostics",
        "maxResponseCacheSize maxGetChildrenResponseCacheSize watchManagerName watcherClean* \
         maxInProcessingDeadWatchers bitHashCacheSize messageTracker.* pathStats.* \
         enableEagerACLCheck metricsProvider.prometheusMetricsSummaryRotateIntervalSeconds"),
    no_effect("no ZooKeeper server reads it",
        "jaasLoginRenew client.secure sasl.client sasl.client.* sasl.clientconfig \
         clientCnxnSocket maxTimeToWaitForEpoch ssl.client.enable ssl.client.keyStore.* \
         server.principal server.realm \
         request.timeout disableAutoWatchReset hostProvider.* shuffleDnsResponse"),
    no_effect("clients are NOT made to authenticate, in ZooKeeper either; enforce.auth.* does that",
        "requireClientAuthScheme"),

    refused("a quorum is never decided by an oracle", &[], "oraclePath").with(Peers),
    refused("revocation is not checked", &["false"],
        "ssl.crl ssl.ocsp ssl.quorum.crl ssl.quorum.ocsp ssl.tcnative.ocsp.stapling.enabled")
        .with(Tls),
    refused("revocation is not checked", &["false"], "com.sun.net.ssl.checkRevocation")
        .with(AnyTls),
    refused("no Java class can run", &["x509"], "ssl.authProvider").with(Tls),
    refused("no Java class can run", &[],
        "ssl.context.supplier.class ssl.quorum.context.supplier.class").with(Tls),
    refused("no Java class can run", &["org.apache.zookeeper.audit.Slf4jAuditLogger"],
        "audit.impl.class").with(Audit),
    refused("only `java.security.krb5.conf` can name the realm and its KDC", &[],
        "java.security.krb5.realm java.security.krb5.kdc").with(Sasl),
];

const fn honoured(
    keys: &'static str,
    forms: &'static [KeyForm],
    default: Option<&'static str>,
    meaning: &'static str,
) -> SettingRow {
    let support = Support::Honoured {
        forms,
        default,
        meaning,
    };
    SettingRow::new(keys, support)
}

/// Honoured in an ensemble. A standalone server gives a notice.
const fn for_ensembles(
    keys: &'static str,
    forms: &'static [KeyForm],
    default: Option<&'static str>,
    meaning: &'static str,
) -> SettingRow {
    SettingRow {
        only_ensembles: true,
        ..honoured(keys, forms, default, meaning)
    }
}

const fn no_effect(reason: &'static str, keys: &'static str) -> SettingRow {
    let support = Support::NoEffect { reason };
    SettingRow::new(keys, support)
}

const fn refused(
    reason: &'static str,
    unless: &'static [&'static str],
    keys: &'static str,
) -> SettingRow {
    let support = Support::Refused { unless, reason };
    SettingRow::new(keys, support)
}

impl SettingRow {
    const fn new(keys: &'static str, support: Support) -> Self {
        Self {
            keys,
            support,
            only_ensembles: false,
            is_reloadable: false,
            scope: Clients,
            trigger: None,
        }
    }

    const fn protects(self, scope: Feature, trigger: Trigger) -> Self {
        let trigger = Some(trigger);
        Self {
            scope,
            trigger,
            ..self
        }
    }

    const fn reloadable(self) -> Self {
        Self {
            is_reloadable: true,
            ..self
        }
    }

    /// A server without that feature gives a notice in place of the refusal.
    const fn with(self, scope: Feature) -> Self {
        Self { scope, ..self }
    }

    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.keys.split_whitespace()
    }
}

pub fn support(name: &str) -> Option<Support> {
    row(name).map(|row| row.support)
}

pub fn is_for_ensembles(name: &str) -> bool {
    row(name).is_some_and(|row| row.only_ensembles)
}

pub fn is_reloadable(name: &str) -> bool {
    row(name).is_some_and(|row| row.is_reloadable)
}

/// An exact key beats a pattern, and a longer pattern a shorter one.
pub fn row(name: &str) -> Option<&'static SettingRow> {
    static KEYS: LazyLock<Vec<(&str, &SettingRow)>> = LazyLock::new(|| {
        let rows = TABLE.iter();
        rows.flat_map(|row| row.keys().map(move |key| (key, row)))
            .collect()
    });
    let closeness = |key: &str| match key.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix).then_some(prefix.len()),
        None => (name == key).then_some(usize::MAX),
    };
    KEYS.iter()
        .filter_map(|(key, row)| Some((closeness(key)?, *row)))
        .max_by_key(|(closeness, _)| *closeness)
        .map(|(_, row)| row)
}

/// How `name` is written in each of `forms`.
pub fn spellings(forms: &[KeyForm], name: &str) -> Vec<String> {
    let name = name.escape_debug();
    let spelling = |form: &KeyForm| match form {
        KeyForm::File => format!("{name} in zoo.cfg"),
        KeyForm::PrefixedFile => format!("zookeeper.{name} in zoo.cfg"),
        KeyForm::Property => format!("-Dzookeeper.{name}"),
        KeyForm::BareProperty => format!("-D{name}"),
    };
    forms.iter().map(spelling).collect()
}
