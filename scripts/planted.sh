#!/usr/bin/env bash
# Plants one bug at a time in a copy of the source, and expects the simulator's seeds to find it.
set -euo pipefail
cd "$(dirname "$0")/.."
# The names of the bugs to plant. Without any, all are.
wanted=" $* "

# The copy has its own build directory, so that no planted binary is taken for the real one.
copy=target/planted
mkdir -p $copy
rm -rf $copy/{fuzz,jute,src,tests}
cp -R Cargo.{toml,lock} build.rs conf docs fuzz grafana jute src tests $copy

# Enough that the rarest bug does not hang on one seed, whose course any change of timing alters.
export SEED=0 SEEDS=300

plant() {
    local name=$1 file=$2 right=$3 wrong=$4 complaint=$5 log=$copy/$1.log text
    if [[ $wanted != "  " && $wanted != *" $name "* ]]; then
        return
    fi
    text=$(<"$file")
    if [[ $text != *"$right"* ]]; then
        echo "$name: $file no longer has the line to replace: $right" >&2
        exit 1
    fi
    printf '%s\n' "${text/"$right"/"$wrong"}" >"$copy/$file"
    if (cd $copy && cargo test --locked --target-dir target --test simulator many_seeds -- --ignored) \
        >"$log" 2>&1 || ! grep -q "$complaint" "$log"; then
        echo "$name: the simulator did not say \"$complaint\". See $log." >&2
        exit 1
    fi
    echo "$name: caught, and $(grep -o 'these seeds failed.*' "$log")"
    cp "$file" "$copy/$file"
}

plant ack-before-sync src/zab/learner/broadcast.rs \
    'let durable = cx.history.durable();' \
    'let durable = cx.history.last();' \
    'is acknowledged before it is on disk'
plant vote-ignores-epoch src/zab/election/mod.rs \
    'cx.vote = cx.vote.max(vote);' \
    'cx.vote = std::cmp::max_by_key(cx.vote, vote, |it| (it.zxid, it.leader));' \
    'a server whose history is'
plant skipped-trunc src/zab/learner/synchronization.rs \
    'history.truncate(keep);' \
    '' \
    'histories differ'
plant apply-before-commit src/zab/history.rs \
    'self.committed.min(self.durable)' \
    'self.durable' \
    'is applied, and not committed'
plant blank-member-counts src/zab/data_checks.rs \
    'memberships.is_quorum(holds)' \
    'memberships.is_quorum(|id| has_data(id).is_some())' \
    'has two leaders'
plant id-ignored src/zab/data_checks.rs \
    'theirs != identity.id =>' \
    'theirs == EnsembleId::NONE =>' \
    "another ensemble's data is"
plant new-id-for-each-leader src/zab/record.rs \
    'if next.is_confirmed {' \
    'if next.is_confirmed { next.id = cx.settings.new_identity.id;' \
    'the ensemble has two identities'
plant no-repair src/zab/digests.rs \
    'agreed.is_some() && leader_agrees' \
    'false && leader_agrees' \
    'the trees are equal'
plant needless-repair src/zab/digests.rs \
    'if has_quorum(ours) {' \
    'if !has_quorum(ours) {' \
    'a sound tree is set aside'
plant sent-again-before-the-claim src/replica/sessions/failover.rs \
    '            count += 1;' \
    'count += 1; role.submit(cx, Origin::Local, &mut self.writes.to_send_again(session), cx.now.instant);' \
    'doubles a write'
plant never-sent-again src/replica/sessions/failover.rs \
    'if !lacking.is_empty() {' \
    'if false {' \
    'a server leaves a client without an answer'
plant resumption-ignored src/replica/applier.rs \
    'sessions.on_session_resumed(session, zxid);' \
    '' \
    'is from a connection that its session had left'
plant kept-unconfirmed src/session/leader_contact.rs \
    'self.confirmed_at + confirmation_limit' \
    'self.confirmed_at + 100 * confirmation_limit' \
    'a member keeps a connection that no leader confirms'
plant closed-at-an-election src/replica/mod.rs \
    'if !keeps_clients {' \
    'if true {' \
    'a healthy member closes a connection'
plant no-heartbeats src/zab/election/links.rs \
    'vote.sender.features.has(Features::FAILOVER)' \
    'false' \
    'a leader that a quorum hears is deposed'
plant no-pre-vote src/zab/learner/failure_detector.rs \
    'suspects && cx.memberships.is_quorum(agrees)' \
    'suspects' \
    'a member leaves a leader that a quorum hears'
plant removal-misses-a-node src/tree/txn/removal.rs \
    'candidates.extend(self.edit.writer.listed(&index));' \
    'candidates.extend(self.edit.writer.listed(&index).skip(1));' \
    'another outcome'
plant check-not-exists-ignores-version src/tree/checks.rs \
    'if has_version(it.version) =>' \
    'if has_version(it.version.min(ANY_VERSION)) =>' \
    'another outcome'
