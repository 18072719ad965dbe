//! What is measured, with the names and descriptions that operators see.

use jute::{EventType, OpCode};

/// Declares an enum whose variants have a name and a description.
macro_rules! named {
    ($(pub enum $type:ident { $($variant:ident $name:literal $about:literal,)* })*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $type {
            $($variant,)*
        }

        impl $type {
            /// In the order of the variants.
            pub const ALL: &[(Self, &str, &str)] = &[$((Self::$variant, $name, $about),)*];
        }
    )*};
}

named! {
    pub enum Count {
        Handshakes "connection_request_count" "Handshakes from clients.",
        ConnectionsRefused "connection_rejected" "Connections that a limit or the throttle refused.",
        HandshakesUnserved "cnxn_closed_without_zk_server_running" "Handshakes while not serving.",
        HandshakesOverdue "sessionless_connections_expired" "Connections without a handshake.",
        ConnectionsEnded "connection_drop_count" "Client connections that have ended.",
        SessionsResumed "connection_revalidate_count" "Sessions resumed here.",
        SessionsRevalidated "revalidate_count" "Sessions that learners asked about.",
        SessionsExpired "stale_sessions_expired" "Sessions that this server has expired.",
        AuthFailures "auth_failed_count" "Failed authentications.",
        EnsembleMatches "ensemble_auth_success" "Clients that named this ensemble.",
        EnsembleMismatches "ensemble_auth_fail" "Clients that named another ensemble.",
        EnsembleUnchecked "ensemble_auth_skip" "Checks in which one side had no name.",
        TlsRefused "tls_handshake_exceeded" "TLS handshakes past the limit.",
        TlsFailures "unsuccessful_handshake" "TLS handshakes that failed.",
        PlainRemote "non_mtls_remote_conn_count" "Plain connections to a unified port.",
        PlainLocal "non_mtls_local_conn_count" "The same, from this machine.",
        PlainAdmin "insecure_admin_count" "Requests without TLS to an AdminServer that takes both.",
        Proposals "proposal_count" "Transactions that this server has proposed.",
        Commits "commit_count" "Committed transactions that it has applied.",
        Submitted "prep_processor_request_queued" "Writes and syncs of this server's clients.",
        ChangesStaged "outstanding_changes_queued" "Changes to nodes that were worked out.",
        ChangesRemoved "outstanding_changes_removed" "Those of them since applied or dropped.",
        LogQueued "sync_processor_request_queued" "Transactions given to the log.",
        CommitsQueued "request_commit_queued" "Transactions known to be committed.",
        ProposalsReceived "learner_proposal_received_count" "Proposals from the leader.",
        CommitsReceived "learner_commit_received_count" "Commits from the leader.",
        TtlNodesCreated "ttl_node_created_count" "Nodes created with a TTL.",
        TtlNodesDeleted "ttl_node_deleted_count" "Nodes with a TTL that expired or were deleted.",
        EventBytes "watch_bytes" "Bytes of watch events.",
        WatchersCleared "dead_watchers_cleared" "Ended connections whose watches were removed.",
        DataHits "response_packet_cache_hits" "Replies to getData from memory.",
        DataMisses "response_packet_cache_misses" "Those that needed RocksDB.",
        ChildrenHits "response_packet_get_children_cache_hits" "Replies to getChildren from memory.",
        ChildrenMisses "response_packet_get_children_cache_misses" "Those that needed RocksDB.",
        DigestMismatches "digest_mismatches_count" "Wrong tree digests.",
        ThrottledOps "throttled_ops" "Writes refused after throttled_op_wait_time.",
        StaleRequests "stale_requests_dropped" "Writes that waited for a session's timeout.",
        StaleReplies "stale_replies" "Writes that took effect after their connection ended.",
        ThrottleWaits "request_throttle_wait_count" "Times that the throttle made a write wait.",
        LargeRequests "large_requests_rejected" "Requests past largeRequestMaxBytes.",
        HistoryErrors "ironkeeper_history_errors_total" "Failures to write the history of changes.",
        BackupErrors "snapshot_error_count" "Backups that failed.",
        BackupsLimited "snapshot_rate_limited_count" "Backups that came too soon.",
        RestoreErrors "restore_error_count" "Restores that failed.",
        RestoresLimited "restore_rate_limited_count" "Restores that came too soon.",
        SlowSyncs "ironkeeper_slow_syncs_total" "Syncs past fsync.warningthresholdms.",
        OpTotal "op_count_total" "Requests of all kinds.",
        OpAddWatch "op_count_add_watch" "Requests of this kind.",
        OpCheckWatches "op_count_check_watches" "Requests of this kind.",
        OpCloseSession "op_count_close_session" "Requests of this kind.",
        OpCreate "op_count_create" "Requests of this kind.",
        OpCreateSession "op_count_create_session" "Requests of this kind.",
        OpDelete "op_count_delete" "Requests of this kind.",
        OpExists "op_count_exists" "Requests of this kind.",
        OpGetAcl "op_count_get_acl" "Requests of this kind.",
        OpGetAllChildrenNumber "op_count_get_all_children_number" "Requests of this kind.",
        OpGetChildren "op_count_get_children" "Requests of this kind.",
        OpGetData "op_count_get_data" "Requests of this kind.",
        OpGetEphemerals "op_count_get_ephemerals" "Requests of this kind.",
        OpMulti "op_count_multi" "Requests of this kind.",
        OpMultiRead "op_count_multi_read" "Requests of this kind.",
        OpPing "op_count_ping" "Requests of this kind.",
        OpReconfig "op_count_reconfig" "Requests of this kind.",
        OpRemoveWatches "op_count_remove_watches" "Requests of this kind.",
        OpSetAcl "op_count_set_acl" "Requests of this kind.",
        OpSetData "op_count_set_data" "Requests of this kind.",
        OpSetWatches "op_count_set_watches" "Requests of this kind.",
        OpSync "op_count_sync" "Requests of this kind.",
        OpWhoAmI "op_count_who_am_i" "Requests of this kind.",
    }

    pub enum Span {
        LogSync "fsynctime" "Milliseconds for a sync of the log.",
        Backup "snapshottime" "Milliseconds for a backup.",
        Restore "restore_time" "Milliseconds for a restore.",
        Opening "dbinittime" "Milliseconds for opening the data.",
        Election "election_time" "Milliseconds for an election.",
        FollowerSync "follower_sync_time" "Milliseconds for catching up as a follower.",
        ObserverSync "observer_sync_time" "Milliseconds for catching up as an observer.",
        Outage "unavailable_time" "Milliseconds for which a member had no quorum.",
        LeaderOutage "leader_unavailable_time" "The same, where it came out as the leader.",
        Replay "startup_txns_load_time" "Milliseconds for replaying the log at the start.",
        WatcherCleanup "dead_watchers_cleaner_latency" "Milliseconds for removing a connection's watches.",
        ThrottleWait "request_throttle_queue_time_ms" "Milliseconds until a write passed the throttle.",
        ReadWait "read_commitproc_time_ms" "Milliseconds for which a read waited behind other requests.",
        ReadWork "read_final_proc_time_ms" "Milliseconds for answering a read.",
        WriterWait "prep_processor_queue_time_ms" "Milliseconds for which a write waited for the writer thread.",
        Prepare "prep_process_time" "Milliseconds for turning a write into a proposal.",
        PrepareClose "close_session_prep_time" "The same, for the end of a session.",
        LogWait "sync_processor_queue_time_ms" "Milliseconds for which a transaction waited for the log.",
        LogWork "sync_process_time" "A transaction's share of the milliseconds for a sync.",
        Logged "sync_processor_queue_and_flush_time_ms" "Milliseconds from its arrival until it was synced.",
        ProposalDelay "proposal_latency" "Milliseconds from a proposal until it arrived here.",
        OwnAck "proposal_ack_creation_latency" "Milliseconds from a proposal until it was synced here.",
        QuorumAck "quorum_ack_latency" "Milliseconds from a proposal until a quorum had it.",
        CommitDelay "commit_propagation_latency" "Milliseconds from a proposal until its commit arrived.",
        Propagation "propagation_latency" "Milliseconds from a proposal until it was applied here.",
        CommitWait "write_commitproc_time_ms" "Milliseconds from its arrival until it was applied.",
        OwnApplyWait "local_write_committed_time_ms" "Milliseconds from commit to apply, for clients here.",
        OtherApplyWait "server_write_committed_time_ms" "The same, for other transactions.",
        ApplyBatch "write_batch_time_in_commit_processor" "Milliseconds for applying a batch.",
        ApplyWork "write_final_proc_time_ms" "A transaction's share of those.",
        WriterTurn "commit_process_time" "Milliseconds for a turn of the writer thread that applied something.",
        Store "ironkeeper_store_time" "Milliseconds for storing a flush batch in RocksDB.",
        StoreStall "ironkeeper_store_stall_time" "Milliseconds for which writes waited for that.",
    }

    pub enum Amount {
        CreatedWatchers "node_created_watch_count" "Watchers of a node that was created.",
        DeletedWatchers "node_deleted_watch_count" "Watchers of a node that was deleted.",
        DataWatchers "node_changed_watch_count" "Watchers of a node whose data changed.",
        ChildWatchers "node_children_watch_count" "Watchers of a node whose children changed.",
        TokenDeficit "connection_token_deficit" "Tokens that the throttle lacked at a handshake.",
        Replayed "startup_txns_loaded" "Transactions replayed from the log at the start.",
        DiffsUnderWay "inflight_diff_count" "Learners catching up from the log when one began to.",
        SnapshotsUnderWay "inflight_snap_count" "Snapshots being sent when one began.",
        SessionQueue "requests_in_session_queue" "Unanswered requests of a connection that has any.",
        ReadBatch "read_commit_proc_issued" "Reads that a connection answered together.",
        ReadsAfterWrite "reads_after_write_in_session_queue" "Reads that a write had held up.",
        WriterQueue "prep_processor_queue_size" "Writes that waited when a turn of the writer thread began.",
        LogQueue "sync_processor_queue_size" "Transactions not yet synced when more arrived.",
        LogBatch "sync_processor_batch_size" "Transactions in one sync of the log.",
        Uncommitted "write_commit_proc_req_queued" "Transactions not yet committed when more arrived.",
        Unapplied "commit_commit_proc_req_queued" "Commits not yet applied when a batch began.",
        ApplyBatch "write_commit_proc_issued" "Transactions applied together.",
    }

    pub enum Operation {
        Create "create" "write",
        Delete "delete" "write",
        SetData "setData" "write",
        SetAcl "setACL" "write",
        Multi "multi" "write",
        Reconfig "reconfig" "write",
        CloseSession "closeSession" "write",
        Sync "sync" "read",
        Exists "exists" "read",
        GetData "getData" "read",
        GetChildren "getChildren" "read",
        MultiRead "multiRead" "read",
        Ping "ping" "read",
        Other "other" "read",
    }
}

impl Count {
    pub fn of_request(opcode: OpCode) -> Option<Self> {
        Some(match opcode {
            OpCode::ADD_WATCH => Self::OpAddWatch,
            OpCode::CHECK_WATCHES => Self::OpCheckWatches,
            OpCode::CLOSE_SESSION => Self::OpCloseSession,
            OpCode::CREATE
            | OpCode::CREATE2
            | OpCode::CREATE_CONTAINER
            | OpCode::CREATE_TTL
            | OpCode::CREATE_IF_NOT_EXISTS => Self::OpCreate,
            OpCode::CREATE_SESSION => Self::OpCreateSession,
            OpCode::DELETE | OpCode::TRY_REMOVE | OpCode::REMOVE_RECURSIVE => Self::OpDelete,
            OpCode::EXISTS | OpCode::CHECK_NOT_EXISTS | OpCode::CHECK_STAT => Self::OpExists,
            OpCode::GET_ACL => Self::OpGetAcl,
            OpCode::GET_ALL_CHILDREN_NUMBER => Self::OpGetAllChildrenNumber,
            OpCode::GET_CHILDREN
            | OpCode::GET_CHILDREN2
            | OpCode::FILTERED_LIST
            | OpCode::LIST_WITH_DATA
            | OpCode::LIST_RECURSIVE => Self::OpGetChildren,
            OpCode::GET_DATA => Self::OpGetData,
            OpCode::GET_EPHEMERALS => Self::OpGetEphemerals,
            OpCode::MULTI => Self::OpMulti,
            OpCode::MULTI_READ => Self::OpMultiRead,
            OpCode::PING => Self::OpPing,
            OpCode::RECONFIG => Self::OpReconfig,
            OpCode::REMOVE_WATCHES => Self::OpRemoveWatches,
            OpCode::SET_ACL => Self::OpSetAcl,
            OpCode::SET_DATA => Self::OpSetData,
            OpCode::SET_WATCHES | OpCode::SET_WATCHES2 => Self::OpSetWatches,
            OpCode::SYNC => Self::OpSync,
            OpCode::WHO_AM_I => Self::OpWhoAmI,
            _ => return None,
        })
    }
}

impl Amount {
    pub fn of_watchers(event: EventType) -> Self {
        match event {
            EventType::CREATED => Self::CreatedWatchers,
            EventType::DELETED => Self::DeletedWatchers,
            EventType::CHILDREN_CHANGED => Self::ChildWatchers,
            _ => Self::DataWatchers,
        }
    }
}

impl Operation {
    pub(super) fn is_read(self) -> bool {
        Self::ALL[self as usize].2 == "read"
    }

    pub(super) fn of(opcode: OpCode) -> Self {
        match opcode {
            OpCode::CREATE
            | OpCode::CREATE2
            | OpCode::CREATE_CONTAINER
            | OpCode::CREATE_TTL
            | OpCode::CREATE_IF_NOT_EXISTS => Self::Create,
            OpCode::DELETE | OpCode::TRY_REMOVE | OpCode::REMOVE_RECURSIVE => Self::Delete,
            OpCode::SET_DATA => Self::SetData,
            OpCode::SET_ACL => Self::SetAcl,
            OpCode::MULTI => Self::Multi,
            OpCode::RECONFIG => Self::Reconfig,
            OpCode::CLOSE_SESSION => Self::CloseSession,
            OpCode::SYNC => Self::Sync,
            OpCode::EXISTS | OpCode::CHECK_NOT_EXISTS | OpCode::CHECK_STAT => Self::Exists,
            OpCode::GET_DATA => Self::GetData,
            OpCode::GET_CHILDREN
            | OpCode::GET_CHILDREN2
            | OpCode::FILTERED_LIST
            | OpCode::LIST_WITH_DATA
            | OpCode::LIST_RECURSIVE => Self::GetChildren,
            OpCode::MULTI_READ => Self::MultiRead,
            OpCode::PING => Self::Ping,
            _ => Self::Other,
        }
    }
}
