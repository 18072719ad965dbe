//! An ensemble member's settings, and the files that keep its membership.

use jute::{ServerId, Zxid};
use tempfile::TempDir;

use super::*;

const LIMITS: &str = "tickTime=100\ninitLimit=10\nsyncLimit=5\n";
const THREE: &str = "server.1=a:1:2;2181\nserver.2=b:1:2;2182\nserver.3=c:1:2;2183\n";

/// The directory of server 2, for both its configuration and its data.
struct ServerDir(TempDir);

impl ServerDir {
    fn new(lines: &str) -> Self {
        let directory = tempfile::Builder::new().prefix("zoo é:#").tempdir();
        let dir = Self(directory.unwrap());
        let data_dir = dir.0.path().display();
        dir.write("zoo.cfg", format!("dataDir={data_dir}\n{LIMITS}{lines}"));
        dir.write("myid", "2\n");
        dir
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn point_at(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.write(name, contents);
        let (old, path) = (self.read("zoo.cfg"), self.path(name));
        let pointer = format!("dynamicConfigFile={}", path.display());
        self.write("zoo.cfg", format!("{old}\n{pointer}"));
    }

    fn load(&self, defines: &[&str]) -> Result<LoadedConfig, ConfigError> {
        load(Some(&self.path("zoo.cfg")), &strings(defines), &[])
    }

    fn ensemble(&self) -> EnsembleConfig {
        self.load(&[]).unwrap().config.ensemble.unwrap()
    }

    fn memberships(&self) -> (Membership, Option<Membership>) {
        let ensemble = self.ensemble();
        (ensemble.membership, ensemble.pending)
    }

    /// Restarts after each step, as a crash would, and demands the old state or the new.
    fn save(&self, files: &MembershipFiles, active: &Membership, pending: Option<&Membership>) {
        let (old, new) = (self.memberships(), (active.clone(), pending.cloned()));
        for change in files.changes(active, pending).unwrap() {
            match change {
                FileChange::Write(path, contents) => fs::write(path, contents).unwrap(),
                FileChange::Remove(path) => drop(fs::remove_file(path)),
            }
            assert!([&old, &new].contains(&&self.memberships()));
        }
        assert_eq!(self.memberships(), new);
    }
}

fn membership(lines: &str, version: &str) -> Membership {
    Membership::parse(&format!("{lines}\nversion={version}")).unwrap()
}

#[test]
fn defaults_are_zookeepers() {
    let LoadedConfig { config, notices } = ServerDir::new(THREE).load(&[]).unwrap();
    assert_eq!(notices, [""; 0]);
    assert_eq!(client_address(&config.clients), (None, 2182));
    let ensemble = config.ensemble.unwrap();
    assert_eq!(ensemble.id, ServerId(2));
    assert_eq!(ensemble.membership, membership(THREE, "0"));
    let times = [
        ensemble.init_limit,
        ensemble.sync_limit,
        ensemble.dial_timeout,
        ensemble.min_notification_interval,
        ensemble.max_notification_interval,
    ];
    assert_eq!(
        times.map(|it| it.as_millis()),
        [1000, 500, 5000, 200, 60000]
    );
    assert_eq!(ensemble.observer_master_port, None);
}

#[test]
fn each_setting_reaches_its_field() {
    type IsSet = fn(&EnsembleConfig) -> bool;
    #[rustfmt::skip]
    let cases: [(&str, &[&str], IsSet); 14] = [
        ("standaloneEnabled=false", &[], |it| !it.standalone_enabled),
        ("quorumListenOnAllIPs=true", &[], |it| it.listen_on_all),
        ("tcpKeepAlive=true", &[], |it| it.tcp_keep_alive),
        ("multiAddress.enabled=true", &[], |it| it.multi_address),
        ("observerMasterPort=7", &[], |it| it.observer_master_port == Some(7)),
        ("localSessionsEnabled=true", &[], |it| it.local_sessions),
        ("localSessionsUpgradingEnabled=true", &[], |it| it.upgrade_local_sessions),
        ("", &["readonlymode.enabled=true"], |it| it.read_only_mode),
        ("leaderServes=no", &[], |it| !it.leader_serves),
        ("", &["zookeeper.forceSnapshotSync=true"], |it| it.force_snapshots),
        ("db.autocreate=false", &[], |it| !it.create_database),
        ("cnxTimeout=7", &[], |it| it.dial_timeout.as_millis() == 7),
        ("fastleader.minNotificationInterval=7", &[],
            |it| it.min_notification_interval.as_millis() == 7),
        ("fastleader.maxNotificationInterval=700", &[],
            |it| it.max_notification_interval.as_millis() == 700),
    ];
    for (index, (line, defines, _)) in cases.iter().enumerate() {
        let loaded = ServerDir::new(&format!("{THREE}{line}"))
            .load(defines)
            .unwrap();
        assert_eq!(loaded.notices, [""; 0]);
        let ensemble = loaded.config.ensemble.unwrap();
        for (other, (_, _, is_set)) in cases.iter().enumerate() {
            assert_eq!(is_set(&ensemble), other == index, "{line}{defines:?}");
        }
    }
}

#[test]
fn one_voter_is_an_ensemble_only_on_request() {
    let LoadedConfig { config, notices } = ServerDir::new("server.2=b:1:2;3").load(&[]).unwrap();
    assert!(config.ensemble.is_none());
    assert!(notices[0].contains("initLimit has no effect: only an ensemble"));
    let dir = ServerDir::new("server.2=b:1:2;3\nstandaloneEnabled=false");
    assert_eq!(dir.ensemble().membership.voters().count(), 1);
    let observed = ServerDir::new("server.2=b:1:2;3\nserver.3=c:1:2:observer");
    assert_fails(observed.load(&[]), "an observer needs two voters");
    let empty = ServerDir::new("standaloneEnabled=false");
    assert_fails(empty.load(&[]), "needs a server line");
}

#[test]
fn a_bad_ensemble_names_its_cause() {
    for (lines, part) in [
        ("syncLimit=0", "zoo.cfg:8: syncLimit: expected"),
        ("electionAlg=1", "electionAlg: expected 3"),
        ("peerType=leader", "expected observer or participant"),
        ("observerMasterPort=65536", "observerMasterPort: expected"),
        ("server.4=d:1", "zoo.cfg:8: server.4: expected host:"),
        ("server.4=d:1:2 # new", "a comment needs a line of its own"),
        ("server.4=d:1:2|e:1:2", "multiAddress.enabled=true"),
        ("server.2=b:1:2", "clientPort: it must be set"),
        ("clientPort=2181", "differs from clientPort"),
        ("group.1=1:2", "zoo.cfg: server.3 votes, but is in no group"),
        ("dynamicConfigFile=x", "server.1: it belongs in the file"),
        ("oraclePath=/o", "oraclePath: refused"),
        (
            "sslQuorum=true",
            "ssl.quorum.keyStore.location: it must be set",
        ),
        (
            "quorum.auth.enableSasl=true",
            "enableSasl: it needs -Djava.security.auth.login.config",
        ),
    ] {
        assert_fails(ServerDir::new(&format!("{THREE}{lines}")).load(&[]), part);
    }
}

#[test]
fn reconfig_needs_a_zoo_cfg() {
    let dir = ServerDir::new("reconfigEnabled=true\nserver.1=a:1:2\nserver.2=b:1:2");
    let defines = Vec::from_iter(dir.read("zoo.cfg").lines().map(str::to_owned));
    assert_fails(load(None, &defines, &[]), "it needs a zoo.cfg");
}

#[test]
fn the_server_line_decides_the_role() {
    let loaded = ServerDir::new(&format!("{THREE}peerType=observer")).load(&[]);
    let LoadedConfig { config, notices } = loaded.unwrap();
    assert!(config.ensemble.unwrap().membership.is_voter(ServerId(2)));
    assert!(notices[0].contains("peerType has no effect"));
}

#[test]
fn read_only_mode_allows_isro() {
    let loaded = ServerDir::new(THREE).load(&["readonlymode.enabled=true"]);
    assert_eq!(loaded.unwrap().config.admin.words, ["srvr", "isro"]);
}

#[test]
fn a_marker_overrides_db_autocreate() {
    let log = tempfile::tempdir().unwrap();
    let log_dir = log.path().display();
    let dir = ServerDir::new(&format!("{THREE}db.autocreate=false\ndataLogDir={log_dir}"));
    for marker in [dir.path("initialize"), log.path().join("initialize")] {
        assert!(!dir.ensemble().create_database);
        fs::write(&marker, "").unwrap();
        assert!(dir.ensemble().create_database);
        assert_eq!(dir.ensemble().initialize_markers, [marker.as_path()]);
        fs::remove_file(marker).unwrap();
    }
}

#[test]
fn a_bad_myid_names_its_cause() {
    let dir = ServerDir::new(&format!("{THREE}server.255=d:1:2;3\nserver.256=e:1:2;3"));
    for (text, part) in [
        ("", "myid: server id: expected the N"),
        ("server.2", "found \"server.2\""),
        ("2 # b", "a comment needs a line of its own"),
        ("-1", "expected the N"),
        ("4", "the membership has no server.4"),
    ] {
        dir.write("myid", text);
        assert_fails(dir.load(&[]), part);
    }
    dir.write("myid", "255");
    assert_eq!(dir.load(&[]).unwrap().notices, [""; 0]);
    let with_ttls = dir.load(&["zookeeper.extendedTypesEnabled=true"]);
    assert_fails(with_ttls, "at most 254");
    dir.write("myid", "256");
    assert!(dir.load(&[]).unwrap().notices[0].contains("exceeds 255"));
    fs::remove_file(dir.path("myid")).unwrap();
    assert_fails(dir.load(&[]), "myid: cannot be read");
}

#[test]
fn files_mean_the_same_however_they_were_saved() {
    let lines = format!("{THREE}group.1=1:2:3\nweight.2=5\n");
    let dir = ServerDir::new(&lines);
    let expected = outcome(dir.load(&[]));
    for (name, text) in [("zoo.cfg", dir.read("zoo.cfg")), ("myid", "2\nb\n".into())] {
        for bytes in ways_to_save(&text) {
            dir.write(name, bytes);
            assert_eq!(outcome(dir.load(&[])), expected);
        }
    }
    for bytes in ways_to_save(&lines) {
        let dir = ServerDir::new("");
        dir.point_at("zoo.cfg.dynamic.2a", bytes);
        assert_eq!(dir.ensemble().membership, membership(&lines, "2a"));
    }
}

#[test]
fn a_dynamic_file_holds_only_members_and_has_its_version_in_its_name() {
    let dir = ServerDir::new("");
    dir.point_at("zoo.cfg.dynamic", THREE);
    assert_eq!(dir.ensemble().membership.version, Zxid::ZERO);
    for (text, part) in [
        (
            format!("{THREE}version=1"),
            "dynamic:4: version: the version",
        ),
        (format!("{THREE}tickTime=1"), "dynamic:4: tickTime: only"),
        (String::new(), "dynamic: it lists no server"),
    ] {
        dir.write("zoo.cfg.dynamic", text);
        assert_fails(dir.load(&[]), part);
    }
    fs::remove_file(dir.path("zoo.cfg.dynamic")).unwrap();
    assert_fails(dir.load(&[]), "dynamic: cannot be read");
}

#[test]
fn only_a_newer_proposal_is_pending() {
    let dir = ServerDir::new("reconfigEnabled=true");
    dir.point_at("zoo.cfg.dynamic.5", THREE);
    for (version, is_pending) in [("4", false), ("5", false), ("6", true)] {
        dir.write("zoo.cfg.dynamic.next", format!("{THREE}version={version}"));
        let expected = is_pending.then(|| membership(THREE, version));
        assert_eq!(dir.ensemble().pending, expected);
    }
    dir.write("zoo.cfg.dynamic.next", "server.1=a:1");
    assert_fails(dir.load(&[]), "next:1: server.1: expected");
}

#[test]
fn a_reconfiguration_leaves_javas_files_and_survives_a_crash_at_each_step() {
    let dir = ServerDir::new(&format!(
        "# Notes\nreconfigEnabled=true\npeerType=participant\nclientPort=2182\n\
         clientPortListenBacklog=9\nDigestAuthenticationProvider.superDigest=a:b\\\\c=\n{THREE}"
    ));
    let original = dir.read("zoo.cfg");
    let before = dir.load(&[]).unwrap().config;
    let started = before.ensemble.unwrap();
    let first = membership(THREE, "100000000");
    let second = membership(
        "server.2=b:1:2;2190\nserver.10=d:1:2\ngroup.1=2:10",
        "10000000a",
    );

    dir.save(&started.files, &started.membership, Some(&first));
    assert_eq!(dir.read("zoo.cfg"), original);
    dir.save(&started.files, &first, None);
    dir.save(&started.files, &first, Some(&second));
    let lines = "group.1=2:10\nserver.10=d:1:2:participant\n\
        server.2=b:1:2:participant;0.0.0.0:2190\nversion=10000000a\nweight.10=1\nweight.2=1";
    assert_eq!(dir.read("zoo.cfg.dynamic.next"), lines);
    dir.save(&started.files, &second, None);

    let lines = lines.replace("version=10000000a\n", "");
    assert_eq!(dir.read("zoo.cfg.dynamic.10000000a"), lines);
    assert!(!dir.path("zoo.cfg.dynamic.next").exists());
    assert_eq!(dir.read("zoo.cfg.bak"), original);
    let rewritten = dir.read("zoo.cfg");
    assert!(rewritten.ends_with("/zoo.cfg.dynamic.10000000a\n"));
    assert!(!rewritten.contains("peerType"));
    let after = dir.load(&[]).unwrap().config;
    assert_eq!(after.clients.first_address().port, 2190);
    assert_eq!(after.clients.listen_backlog, Some(9));
    assert_eq!(
        after.rules.schemes.super_digest,
        before.rules.schemes.super_digest
    );
}

#[test]
fn a_client_address_outlives_its_server_line() {
    let dir = ServerDir::new("reconfigEnabled=true\nserver.1=a:1:2\nserver.2=b:1:2;[::1]:2182");
    let next = membership("server.1=a:1:2\nserver.2=b:1:2", "1");
    dir.save(&dir.ensemble().files, &next, None);
    let clients = dir.load(&[]).unwrap().config.clients;
    assert_eq!(client_address(&clients), (Some("::1"), 2182));
}

#[test]
fn no_file_changes_without_reconfig_or_for_a_simulated_member() {
    let simulated = Config::for_member(3, &format!("{THREE}reconfigEnabled=true"));
    assert_eq!(simulated.clients.first_address().port, 2183);
    for ensemble in [
        ServerDir::new(THREE).ensemble(),
        simulated.ensemble.unwrap(),
    ] {
        let changes = ensemble.files.changes(&membership(THREE, "1"), None);
        assert!(changes.unwrap().is_empty());
    }
}
