//! Every setting that we know, and what we do with it. `docs/configuration.md` is made from this.

use std::sync::LazyLock;

use super::protection::Asks::{self, Among, Exactly, For, Presence};
use super::protection::Feature::{self, *};

pub const PROMETHEUS_PROVIDER: &str =
    "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider";
pub const SILENT_METRICS_PROVIDERS: [&str; 2] = [
    "org.apache.zookeeper.metrics.impl.DefaultMetricsProvider",
    "org.apache.zookeeper.metrics.impl.NullMetricsProvider",
];

pub struct Row {
    /// Separated by blanks. A final `*` stands for any ending.
    keys: &'static str,
    pub treatment: Treatment,
    only_ensembles: bool,
    /// For a security setting: what it protects, and how it asks for that.
    pub scope: Feature,
    pub asks: Option<Asks>,
}

#[derive(Clone, Copy)]
pub enum Treatment {
    Honoured {
        places: &'static [Place],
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

/// Where and how a key is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    File,
    /// `zookeeper.key` in zoo.cfg: a common mistake, which Java never reads.
    PrefixedFile,
    Property,
    BareProperty,
}

const FILE: &[Place] = &[Place::File];
const EITHER: &[Place] = &[Place::File, Place::Property];
const BARE: &[Place] = &[Place::BareProperty];
const ANY: &[Place] = &[Place::File, Place::Property, Place::BareProperty];
const TRUE: Asks = Among(&["true"]);
const FALSE: Asks = Among(&["false"]);

#[rustfmt::skip]
pub const TABLE: &[Row] = &[
    honoured("dataDir", FILE, None, "Holds the tree. Required."),
    honoured("dataLogDir", FILE, None, "Holds the log, if `dataDir` should not."),
    honoured("datadir.autocreate", EITHER, Some("true"), "Creates missing directories."),
    honoured("forceSync", EITHER, Some("yes"), "`no` acknowledges writes before they are synced."),
    honoured("fsync.warningthresholdms", ANY, Some("1000"), "A slower sync is logged."),
    honoured("flushDelay", EITHER, Some("0"), "How long a sync may wait for more writes."),
    honoured("maxWriteQueuePollTime", EITHER, Some("-1"),
        "How long it waits for each next one. -1 is a third of `flushDelay`."),
    honoured("maxBatchSize", EITHER, Some("1000"), "Transactions in one sync. 0 is no limit."),
    honoured("ironkeeper.cacheSizeMb", ANY, Some("256"),
        "MiB for the node cache and RocksDB. 0 keeps only unwritten changes."),
    honoured("ironkeeper.logRetentionMb", ANY, Some("128"), "MiB of log kept behind the tree."),
    honoured("snapshot.trust.empty", EITHER, Some("false"),
        "Converts Java's logs though no snapshot is with them, as 3.4 can leave them."),
    honoured("ironkeeper.ignoreDigestMismatch", ANY, Some("false"),
        "Converts Java's files though the tree does not match their digest."),

    honoured("clientPort", FILE, None,
        "Required, unless the server line has one or `secureClientPort` is set. 0 takes any."),
    honoured("clientPortAddress", FILE, None, "The address to listen on, if not all."),
    honoured("java.net.preferIPv4Stack", BARE, Some("false"),
        "`true` keeps every port, and every dial by name, to IPv4."),
    honoured("java.net.preferIPv6Addresses", BARE, Some("false"),
        "Which address of a name comes first: IPv4, IPv6 if `true`, or by the `system`'s order."),
    honoured("clientPortListenBacklog", FILE, Some("-1"), "The length of the accept queue."),
    honoured("clientTcpKeepAlive", EITHER, Some("false"), "TCP keep-alive towards clients."),
    honoured("tickTime", FILE, Some("3000"), "The unit of session timing."),
    honoured("minSessionTimeout", FILE, Some("-1"), "-1 means 2 ticks."),
    honoured("maxSessionTimeout", FILE, Some("-1"), "-1 means 20 ticks."),
    honoured("maxClientCnxns", FILE, Some("60"), "Connections from one address. 0 is no limit."),
    honoured("maxCnxns", EITHER, Some("0"), "Connections in all. 0 is no limit."),
    honoured("nio.sessionlessCnxnTimeout", EITHER, Some("10000"), "Time allowed for a handshake."),
    honoured("ironkeeper.clientBufferMb", ANY, Some("128"),
        "MiB for the long requests of all clients, and as much for their long replies."),
    honoured("ironkeeper.watchLimitMb", ANY, Some("512"), "MiB for one connection's watches."),
    honoured("globalOutstandingLimit", EITHER, Some("1000"), "Requests in flight."),
    honoured("largeRequestThreshold", EITHER, Some("-1"), "Longer requests are large."),
    honoured("largeRequestMaxBytes", EITHER, Some("104857600"),
        "Bytes of large requests in flight. One more closes its connection."),
    honoured("request_throttle_max_requests", EITHER, Some("0"),
        "Writes in flight, beyond which others wait. 0 is no limit."),
    honoured("request_throttle_stall_time", EITHER, Some("100"), "How often they try again."),
    honoured("throttled_op_wait_time", EITHER, Some("0"),
        "A write that waits longer for that limit gets `ThrottledOp`. 0 is never."),
    honoured("request_stale_latency_check", EITHER, Some("false"),
        "A write that waits for its session's timeout is stale."),
    honoured("request_throttle_drop_stale", EITHER, Some("true"),
        "A stale write closes its connection."),
    honoured("connection_throttle_tokens", EITHER, Some("0"),
        "How many handshakes may come at once. 0 is no limit."),
    honoured("connection_throttle_fill_count", EITHER, Some("1"), "Tokens that each refill adds."),
    honoured("connection_throttle_fill_time", EITHER, Some("1"), "The time for a refill."),
    honoured("connection_throttle_freeze_time", EITHER, Some("-1"),
        "How often the chance of a random refusal changes. -1 keeps it at zero."),
    honoured("connection_throttle_drop_increase", EITHER, Some("0.02"),
        "Its rise while no token is left."),
    honoured("connection_throttle_drop_decrease", EITHER, Some("0.002"),
        "Its fall while few are in use."),
    honoured("connection_throttle_decrease_ratio", EITHER, Some("0"),
        "The share that counts as few."),
    honoured("connection_throttle_weight_enabled", EITHER, Some("false"),
        "Handshakes cost what the next three say."),
    honoured("connection_throttle_global_session_weight", EITHER, Some("3"), "A new session."),
    honoured("connection_throttle_local_session_weight", EITHER, Some("1"), "A local one."),
    honoured("connection_throttle_renew_session_weight", EITHER, Some("2"), "A resumed one."),
    honoured("jute.maxbuffer", BARE, Some("1048575"), "The largest frame, in bytes."),
    honoured("jute.maxbuffer.extrasize", EITHER, None,
        "How much longer a transaction may be. By default as much again, and at least 1024."),
    honoured("multiRead.maxOps", EITHER, Some("0"),
        "Reads in one `multiRead`. More get `BadArguments`. 0 is no limit."),
    honoured("multiRead.maxResponseBytes", EITHER, Some("67108864"),
        "The same, for the bytes of data and of children's names that it returns."),

    honoured("server.*", FILE, None,
        "A member of the ensemble. A server's own line may supply its client address."),
    honoured("dynamicConfigFile", FILE, None, "Holds the `server`, `group` and `weight` lines."),
    honoured("standaloneEnabled", FILE, Some("true"), "`false` makes one voter an ensemble."),
    honoured("reconfigEnabled", FILE, Some("false"), "Allows `reconfig` in an ensemble."),
    for_ensembles("group*", FILE, None, "`group.G=1:2:3` puts voters in a group."),
    for_ensembles("weight*", FILE, None, "`weight.N` is a voter's weight in its group, if not 1."),
    for_ensembles("initLimit", FILE, None, "Ticks allowed for joining a leader. Required."),
    for_ensembles("syncLimit", FILE, None, "Ticks of silence that end a peer's link. Required."),
    for_ensembles("electionAlg", FILE, Some("3"), "Must be 3."),
    for_ensembles("peerType", FILE, None, "Checked against the server line, which decides."),
    for_ensembles("ironkeeper.ownServerLine", FILE, None,
        "What follows `server.N=`, for a server that the membership lacks. It writes this itself."),
    for_ensembles("quorumListenOnAllIPs", FILE, Some("false"),
        "Binds the peer ports on every address."),
    for_ensembles("multiAddress.enabled", EITHER, Some("false"),
        "Allows several addresses in a server line."),
    for_ensembles("cnxTimeout", EITHER, Some("5000"), "Time allowed for dialling a peer."),
    for_ensembles("multiAddress.reachabilityCheckEnabled", EITHER, Some("true"),
        "A peer with several addresses must answer on one within the next setting."),
    for_ensembles("multiAddress.reachabilityCheckTimeoutMs", EITHER, Some("1000"), "That time."),
    for_ensembles("connectToLearnerMasterLimit", FILE, Some("0"),
        "Ticks for which a leader is dialled at most. 0 is `initLimit`."),
    for_ensembles("leaderConnectDelayDuringRetryMs", EITHER, Some("100"),
        "The pause between two such dials."),
    for_ensembles("quorumCnxnTimeoutMs", EITHER, Some("-1"),
        "How long an election connection may be stuck. -1 is `syncLimit`."),
    for_ensembles("electionPortBindRetry", EITHER, Some("3"),
        "How often a peer port may be found taken. 0 is for ever."),
    for_ensembles("leader.maxTimeToWaitForEpoch", EITHER, Some("-1"),
        "How long a new leader waits for a quorum. -1 is `syncLimit`."),
    for_ensembles("leader.maxConcurrentSnapSyncs", EITHER, Some("10"),
        "Observers wait while so many learners take a snapshot."),
    for_ensembles("leader.maxConcurrentDiffSyncs", EITHER, Some("100"), "The same, for the log."),
    for_ensembles("observer.election.DelayMs", EITHER, Some("200"),
        "An observer that loses its leader waits up to this long."),
    for_ensembles("observer.reconnectDelayMs", EITHER, Some("0"),
        "It waits up to this long before it dials the next."),
    for_ensembles("syncEnabled", FILE, Some("true"), "`false` spares an observer its syncs."),
    for_ensembles("observer.syncEnabled", EITHER, None, "The same, and it wins."),
    for_ensembles("tcpKeepAlive", EITHER, Some("false"), "TCP keep-alive towards peers."),
    for_ensembles("fastleader.minNotificationInterval", EITHER, Some("200"),
        "The first wait before a vote is sent again."),
    for_ensembles("fastleader.maxNotificationInterval", EITHER, Some("60000"),
        "The longest such wait. It is never over a second."),
    for_ensembles("observerMasterPort", FILE, Some("0"),
        "The port on which followers serve observers. 0 is none."),
    for_ensembles("localSessionsEnabled", FILE, Some("false"),
        "A new session is known to its own server alone."),
    for_ensembles("localSessionsUpgradingEnabled", FILE, Some("false"),
        "A local session becomes global when it creates an ephemeral node."),
    honoured("readonlymode.enabled", BARE, Some("false"),
        "Allows `isro`. A member serves read-only clients while there is no quorum."),
    for_ensembles("leaderServes", EITHER, Some("yes"), "`no` keeps clients off the leader."),
    for_ensembles("forceSnapshotSync", EITHER, Some("false"),
        "Learners always catch up from a snapshot."),
    for_ensembles("db.autocreate", EITHER, Some("true"),
        "`false` keeps a server that has no data from voting at all, and so from founding a new \
         ensemble, unless a file named `initialize` is in `dataDir` or `dataLogDir`."),
    for_ensembles("ironkeeper.trustedPeerAddresses", ANY, None,
        "Addresses, or networks such as `10.1.0.0/16`, with commas. A server that connects from one \
         may join and copy the tree, whichever id it claims."),

    honoured("skipACL", EITHER, Some("no"), "`yes` turns every ACL check off."),
    honoured("DigestAuthenticationProvider.enabled", EITHER, Some("true"), "The `digest` scheme.")
        .protects(Clients, FALSE),
    honoured("DigestAuthenticationProvider.superDigest", EITHER, None,
        "The digest id that passes every ACL check."),
    honoured("DigestAuthenticationProvider.digestAlg", EITHER, Some("SHA1"),
        "The hash in digest ids: SHA-1, SHA-2, SHA-3 or MD5. A change orphans stored ACLs.")
        .protects(Clients, Exactly),
    honoured("authProvider.*", EITHER, None,
        "One of ZooKeeper's own providers, by its full name. `sasl` and `ensemble` need theirs.")
        .protects(Clients, Exactly),
    honoured("ensembleAuthName", EITHER, None, "The names that a client may ask this ensemble by.")
        .protects(Clients, Presence),
    honoured("enforce.auth.enabled", EITHER, Some("false"), "Clients must authenticate.")
        .protects(Clients, For(Enforcement)),
    honoured("enforce.auth.schemes", EITHER, None, "By any one of these.")
        .protects(Clients, Exactly),
    honoured("sessionRequireClientSASLAuth", EITHER, Some("false"), "They must use SASL.")
        .protects(Clients, TRUE),
    honoured("ironkeeper.keyedPasswords", ANY, Some("true"),
        "`false` on any member makes all issue ZooKeeper's session passwords, which anyone can \
         derive. It prepares a return to Java.").protects(Clients, TRUE),
    honoured("ironkeeper.sessionSecretFile", ANY, None,
        "Its content keys session passwords, in place of the ensemble's own secret.")
        .protects(Clients, Presence),
    honoured("ironkeeper.sessionSecretStep", ANY, Some("require"), "`accept`, `issue` or `require`.")
        .protects(Clients, Among(&["issue", "require"])),
    honoured("audit.enable", EITHER, Some("false"), "Logs a line for each write.")
        .protects(Clients, TRUE),
    honoured("ironkeeper.auditLogFile", ANY, None, "Takes those lines, if the log should not."),

    honoured("secureClientPort", FILE, None, "A client port with TLS.")
        .protects(Clients, For(ClientTls)),
    honoured("secureClientPortAddress", FILE, None, "Its address, if not all.")
        .protects(ClientTls, Presence),
    honoured("client.portUnification", EITHER, Some("false"), "`clientPort` takes TLS too.")
        .protects(Clients, For(ClientTls)),
    honoured("netty.server.outstandingHandshake.limit", EITHER, Some("1000"),
        "Clients in a TLS handshake. One more is closed."),
    honoured("sslQuorum", FILE, Some("false"), "Peers are dialled with TLS, and must dial so.")
        .protects(Peers, TRUE),
    honoured("portUnification", FILE, Some("false"), "The peer ports take TLS and plain text.")
        .protects(Peers, For(PeerTls)),
    honoured("sslQuorumReloadCertFiles", FILE, Some("false"), "Reloads the peers' stores.")
        .protects(PeerTls, TRUE),
    honoured("admin.forceHttps", EITHER, Some("false"),
        "The AdminServer speaks HTTPS, with the peers' stores.").protects(AdminServer, TRUE),
    honoured("admin.portUnification", EITHER, Some("false"), "It speaks HTTPS and HTTP.")
        .protects(AdminServer, For(AdminTls)),
    honoured("admin.needClientAuth", EITHER, Some("false"), "Its HTTPS needs a certificate.")
        .protects(AdminServer, TRUE),
    honoured("ssl.keyStore.location ssl.quorum.keyStore.location", EITHER, None,
        "The server's key and certificates, for clients and for peers.").protects(Tls, Presence),
    honoured("ssl.trustStore.location ssl.quorum.trustStore.location", EITHER, None,
        "The certificates that it trusts.").protects(Tls, Presence),
    honoured("ssl.server.trustStore.location ssl.quorum.server.trustStore.location", EITHER, None,
        "It replaces `trustStore` for those who dial this server.").protects(Tls, Presence),
    for_ensembles("ssl.quorum.client.keyStore.location", EITHER, None,
        "It replaces `keyStore` when this member dials another.").protects(Tls, Presence),
    honoured("ssl.server.trustStore.type ssl.server.trustStore.password \
              ssl.server.trustStore.passwordPath ssl.quorum.server.trustStore.type \
              ssl.quorum.server.trustStore.password ssl.quorum.server.trustStore.passwordPath \
              ssl.quorum.client.keyStore.type ssl.quorum.client.keyStore.password \
              ssl.quorum.client.keyStore.passwordPath", EITHER, None, "As for the other stores."),
    honoured("ssl.keyStore.type ssl.trustStore.type ssl.quorum.keyStore.type \
              ssl.quorum.trustStore.type", EITHER, None,
        "`JKS`, `PKCS12` or `PEM`, if the suffix does not say."),
    honoured("ssl.keyStore.password ssl.trustStore.password ssl.quorum.keyStore.password \
              ssl.quorum.trustStore.password", EITHER, None, "The store's password."),
    honoured("ssl.keyStore.passwordPath ssl.trustStore.passwordPath \
              ssl.quorum.keyStore.passwordPath ssl.quorum.trustStore.passwordPath", EITHER, None,
        "A file that holds it, and wins."),
    honoured("ssl.clientAuth ssl.quorum.clientAuth", EITHER, Some("need"),
        "`need`, `want` or `none`: whether those who dial show a certificate.")
        .protects(Tls, Among(&["want", "need"])),
    honoured("ssl.protocol ssl.quorum.protocol", EITHER, Some("TLSv1.3"), "The newest version."),
    honoured("ssl.enabledProtocols ssl.quorum.enabledProtocols", EITHER, None,
        "`TLSv1.2`, `TLSv1.3` or both. It wins.").protects(Tls, Among(&["TLSv1.3"])),
    honoured("ssl.ciphersuites ssl.quorum.ciphersuites", EITHER, None, "By Java's names.")
        .protects(Tls, Exactly),
    honoured("ssl.hostnameVerification ssl.quorum.hostnameVerification", EITHER, Some("true"),
        "A certificate must name its host.").protects(Tls, TRUE),
    honoured("ssl.clientHostnameVerification", EITHER, Some("false"), "A client's must too.")
        .protects(Tls, TRUE),
    honoured("ssl.quorum.clientHostnameVerification", EITHER, Some("true"),
        "That of a peer that dials must too.").protects(Tls, TRUE),
    honoured("ssl.allowReverseDnsLookup", EITHER, Some("false"), "A client's name may come from DNS.")
        .protects(Tls, FALSE),
    honoured("ssl.quorum.allowReverseDnsLookup", EITHER, Some("true"), "A peer's may.")
        .protects(Tls, FALSE),
    honoured("X509AuthenticationProvider.superUser", EITHER, None,
        "The subject that passes every ACL check."),

    honoured("java.security.auth.login.config", BARE, None, "The JAAS file.")
        .protects(Clients, Presence),
    honoured("java.security.krb5.conf", BARE, None, "Kerberos's configuration, if not the system's.")
        .protects(Sasl, Presence),
    honoured("sasl.serverconfig", EITHER, Some("Server"), "The JAAS section for clients.")
        .protects(Sasl, Exactly),
    honoured("allowSaslFailedClients", EITHER, Some("false"), "A failed exchange closes nothing.")
        .protects(Sasl, FALSE),
    honoured("superUser superUser.*", EITHER, None, "SASL ids that pass every ACL check."),
    honoured("SASLAuthenticationProvider.superPassword", EITHER, None,
        "Replaces the JAAS password of `super`."),
    honoured("letAnySaslUserDoX", EITHER, None, "In an ACL, this id is every SASL user."),
    honoured("security.auth_to_local", EITHER, Some("DEFAULT"), "RequestRules that shorten principals.")
        .protects(Sasl, Exactly),
    honoured("kerberos.removeHostFromPrincipal", EITHER, Some("false"), "Ids have no host."),
    honoured("kerberos.removeRealmFromPrincipal", EITHER, Some("false"), "Ids have no realm."),
    honoured("kerberos.canonicalizeHostNames", EITHER, Some("false"),
        "Peers' principals have the names that DNS gives their addresses."),
    honoured("quorum.auth.enableSasl", FILE, Some("false"), "Peers may authenticate.")
        .protects(Peers, TRUE),
    honoured("quorum.auth.learnerRequireSasl", FILE, Some("false"), "This server does so.")
        .protects(Peers, TRUE),
    honoured("quorum.auth.serverRequireSasl", FILE, Some("false"), "Peers must.")
        .protects(Peers, TRUE),
    honoured("quorum.auth.server.saslLoginContext", FILE, Some("QuorumServer"),
        "The JAAS section for accepting peers.").protects(PeerSasl, Exactly),
    honoured("quorum.auth.learner.saslLoginContext", FILE, Some("QuorumLearner"),
        "That for dialling them.").protects(PeerSasl, Exactly),
    honoured("quorum.auth.kerberos.servicePrincipal", FILE, Some("zkquorum/localhost"),
        "A peer's principal. `_HOST` stands for its name.").protects(PeerSasl, Exactly),

    honoured("extendedTypesEnabled", EITHER, Some("false"), "Allows TTL nodes."),
    honoured("emulate353TTLNodes", EITHER, Some("false"),
        "With `extendedTypesEnabled`, rewrites the TTL nodes of 3.5.3 as a snapshot is read."),
    honoured("enforceQuota", EITHER, Some("false"), "Rejects writes over a hard quota."),
    honoured("digest.enabled", EITHER, Some("true"), "Transactions carry the tree's digest."),
    honoured("closeSessionTxn.enabled", EITHER, Some("true"),
        "A session's last transaction lists its ephemerals."),
    honoured("znode.container.checkIntervalMs", BARE, Some("60000"),
        "How often containers and TTL nodes are checked."),
    honoured("znode.container.maxPerMinute", BARE, Some("10000"), "How fast they are deleted."),
    honoured("znode.container.maxNeverUsedIntervalMs", BARE, Some("0"),
        "The life of a container that never had a child. 0 is for ever."),

    honoured("4lw.commands.whitelist", EITHER, Some("srvr"),
        "A comma list of four-letter words, or `*`. `srvr` is always allowed."),
    honoured("metricsProvider.className", FILE, None,
        "ZooKeeper's `PrometheusMetricsProvider`, by its full name, turns `/metrics` on."),
    honoured("metricsProvider.httpHost", FILE, Some("0.0.0.0"), "The address of `/metrics`."),
    honoured("metricsProvider.httpPort", FILE, Some("7000"),
        "The port of `/metrics`. -1 is none, and so is the default beside the next setting."),
    honoured("metricsProvider.httpsPort", FILE, Some("-1"),
        "Its port with HTTPS. If the two are the same, that port takes both.")
        .protects(Metrics, Exactly),
    honoured("metricsProvider.ssl.keyStore.location metricsProvider.ssl.trustStore.location", FILE,
        None, "The stores of that port.").protects(Tls, Presence),
    honoured("metricsProvider.ssl.keyStore.type metricsProvider.ssl.trustStore.type", FILE,
        Some("JKS"), "`PEM`, or `JKS` or `PKCS12`, each of which reads both."),
    honoured("metricsProvider.ssl.keyStore.password metricsProvider.ssl.trustStore.password \
              metricsProvider.ssl.keyStore.passwordPath metricsProvider.ssl.trustStore.passwordPath",
        FILE, None, "As for the other stores."),
    honoured("metricsProvider.ssl.need.client.auth", FILE, Some("true"),
        "A scraper must show a certificate.").protects(Tls, TRUE),
    honoured("metricsProvider.ssl.want.client.auth", FILE, Some("true"),
        "If it need not, it may.").protects(Tls, TRUE),
    honoured("metricsProvider.ssl.enabledProtocols", FILE, None, "`TLSv1.2`, `TLSv1.3` or both.")
        .protects(Tls, Among(&["TLSv1.3"])),
    honoured("metricsProvider.ssl.ciphersuites", FILE, None, "By Java's names.")
        .protects(Tls, Exactly),
    honoured("ironkeeper.treeBrowser", ANY, Some("false"), "The status page shows the tree."),
    honoured("admin.enableServer", EITHER, Some("true"), "`false` turns the AdminServer off."),
    honoured("admin.serverAddress", EITHER, Some("0.0.0.0"), "The AdminServer's address."),
    honoured("admin.serverPort", EITHER, Some("8080"), "Its port."),
    honoured("admin.commandURL", EITHER, Some("/commands"), "The path of its commands."),
    honoured("admin.idleTimeout", EITHER, Some("30000"), "How long it waits for a client."),
    honoured("admin.snapshot.enabled", EITHER, Some("true"), "Allows the `snapshot` command."),
    honoured("admin.restore.enabled", EITHER, Some("true"), "Allows the `restore` command."),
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
    no_effect("the log goes to standard error, at ZOO_LOG_LEVEL",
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
    places: &'static [Place],
    default: Option<&'static str>,
    meaning: &'static str,
) -> Row {
    let treatment = Treatment::Honoured {
        places,
        default,
        meaning,
    };
    Row::new(keys, treatment)
}

/// Honoured in an ensemble. A standalone server gives a notice.
const fn for_ensembles(
    keys: &'static str,
    places: &'static [Place],
    default: Option<&'static str>,
    meaning: &'static str,
) -> Row {
    Row {
        only_ensembles: true,
        ..honoured(keys, places, default, meaning)
    }
}

const fn no_effect(reason: &'static str, keys: &'static str) -> Row {
    let treatment = Treatment::NoEffect { reason };
    Row::new(keys, treatment)
}

const fn refused(reason: &'static str, unless: &'static [&'static str], keys: &'static str) -> Row {
    let treatment = Treatment::Refused { unless, reason };
    Row::new(keys, treatment)
}

impl Row {
    const fn new(keys: &'static str, treatment: Treatment) -> Self {
        Self {
            keys,
            treatment,
            only_ensembles: false,
            scope: Clients,
            asks: None,
        }
    }

    const fn protects(self, scope: Feature, asks: Asks) -> Self {
        let asks = Some(asks);
        Self {
            scope,
            asks,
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

pub fn treatment(name: &str) -> Option<Treatment> {
    row(name).map(|row| row.treatment)
}

pub fn is_for_ensembles(name: &str) -> bool {
    row(name).is_some_and(|row| row.only_ensembles)
}

/// An exact key beats a pattern, and a longer pattern a shorter one.
pub fn row(name: &str) -> Option<&'static Row> {
    static KEYS: LazyLock<Vec<(&str, &Row)>> = LazyLock::new(|| {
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

/// How `name` is written in each of `places`.
pub fn spellings(places: &[Place], name: &str) -> Vec<String> {
    let name = name.escape_debug();
    let spelling = |place: &Place| match place {
        Place::File => format!("{name} in zoo.cfg"),
        Place::PrefixedFile => format!("zookeeper.{name} in zoo.cfg"),
        Place::Property => format!("-Dzookeeper.{name}"),
        Place::BareProperty => format!("-D{name}"),
    };
    places.iter().map(spelling).collect()
}
