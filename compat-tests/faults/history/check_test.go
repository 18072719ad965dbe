package main

import (
	"strings"
	"testing"
	"time"
)

const (
	a, b  = registers + "/0-0", registers + "/0-1"
	epoch = 1 << 32
)

// Story is a history under construction, whose entries have names.
type Story struct {
	entries   []*Entry
	named     map[string]*Entry
	ourEpochs map[int64]bool
}

// tell adds an entry after all the others. A session keeps its connection until it connects.
func (s *Story) tell(name string, session, zxid int64, e Entry) *Entry {
	e.ID, e.Session, e.Zxid = int64(len(s.entries)+1), session, epoch+zxid
	e.Call, e.Return, e.Connection = 10*e.ID, 10*e.ID+5, session<<16
	for _, earlier := range s.entries {
		if earlier.Session == session {
			e.Connection = earlier.Connection
		}
	}
	if e.Kind == Connect {
		e.Connection = e.ID
	}
	if e.Lost {
		e.Zxid = 0
	}
	s.entries = append(s.entries, &e)
	s.named[name] = &e
	return &e
}

func (s *Story) drop(name string) {
	for i, e := range s.entries {
		if e == s.named[name] {
			s.entries = append(s.entries[:i:i], s.entries[i+1:]...)
		}
	}
}

// put copies an entry to just after another.
func (s *Story) put(name, after string) {
	var entries []*Entry
	for _, e := range s.entries {
		if entries = append(entries, e); e == s.named[after] {
			twin := *s.named[name]
			entries = append(entries, &twin)
		}
	}
	s.entries = entries
}

func (s *Story) complaints(checker string) (string, int) {
	var verdict Verdict
	check := checkers[checker]
	if check == nil {
		check = furtherCheckers[checker]
	}
	check(newHistory(s.entries, s.ourEpochs), &verdict)
	return strings.Join(verdict.complaints, "\n"), verdict.checked
}

func shows(path string, value int64, version int32, zxid int64) []State {
	return []State{{path, value, version, epoch + zxid}}
}

// soundStory has every kind of entry. Values and sequential names hold the ids of their writes,
// which count the calls of tell.
func soundStory() *Story {
	const writer, watcher, observer, reader, first, second = 1, 2, 3, 4, 5, 6
	s := &Story{named: map[string]*Entry{}, ourEpochs: map[int64]bool{1: true}}
	q := queue(0)

	s.tell("append", writer, 1, Entry{Kind: Append, Path: q, Created: q + "/1-0"})
	s.tell("lost append", writer, 0, Entry{Kind: Append, Path: q, Lost: true})
	s.tell("second lost append", writer, 0, Entry{Kind: Append, Path: q, Lost: true})
	s.tell("", writer, 0, Entry{Kind: Connect})
	s.tell("last append", writer, 3, Entry{Kind: Append, Path: q, Created: q + "/5-2"})
	s.tell("queue", writer, 3, Entry{Kind: List, Path: q, Children: []string{"1-0", "2-1", "5-2"}})

	s.tell("", observer, 0, Entry{Kind: Connect})
	s.tell("", observer, 3, Entry{Kind: Restore, Path: registers})
	s.tell("touch", reader, 4, Entry{Kind: Touch})
	s.tell("set", writer, 5, Entry{Kind: Set, Path: a, Version: anyVersion, States: shows(a, 10, 1, 5)})
	s.tell("watch", watcher, 5, Entry{Kind: Get, Path: a, Watch: true, States: shows(a, 10, 1, 5)})
	s.tell("multi", writer, 6, Entry{Kind: Multi, Path: a, Version: 1,
		States: append(shows(b, 12, 1, 6), shows(a, 12, 2, 6)...)})
	s.tell("refusal", writer, 7, Entry{Kind: Set, Path: a, Version: 1, Err: errBadVersion})
	sync := s.tell("sync", reader, 4, Entry{Kind: Sync})
	s.tell("fresh", reader, 7, Entry{Kind: Get, Path: a, States: shows(a, 12, 2, 6)}).Call = sync.Call
	s.tell("", watcher, 0, Entry{Kind: Connect})
	s.tell("event", watcher, 0, Entry{Kind: Event, Path: a, Change: dataChanged}).Zxid = restoredEvent
	s.tell("restore", watcher, 7, Entry{Kind: Restore})
	s.tell("streamed", observer, 5, Entry{Kind: Event, Path: a, Change: dataChanged})
	s.tell("streamed b", observer, 6, Entry{Kind: Event, Path: b, Change: dataChanged})
	s.tell("streamed a", observer, 6, Entry{Kind: Event, Path: a, Change: dataChanged})
	s.tell("partner", observer, 7, Entry{Kind: Get, Path: b, States: shows(b, 12, 1, 6)})

	s.tell("unseen lost set", writer, 0, Entry{Kind: Set, Path: a, Version: anyVersion, Lost: true})
	s.tell("", writer, 0, Entry{Kind: Set, Path: b, Version: anyVersion, Lost: true})
	s.tell("", writer, 0, Entry{Kind: Connect})
	s.tell("", writer, 9, Entry{Kind: Set, Path: a, Version: 3, States: shows(a, 26, 4, 9)})
	s.tell("last set", writer, 10, Entry{Kind: Set, Path: b, Version: 1, States: shows(b, 27, 2, 10)})

	s.tell("", first, 0, Entry{Kind: Connect, Timeout: 50})
	s.tell("", first, 11, Entry{Kind: Lock, Path: locks, Created: locks + "/29-0"})
	s.tell("second lock", second, 12, Entry{Kind: Lock, Path: locks, Created: locks + "/30-1"})
	s.tell("both wait", second, 12, Entry{Kind: List, Path: locks, Children: []string{"29-0", "30-1"}})
	s.tell("fence", first, 13, Entry{Kind: Fence, Path: locks + "/29-0"})
	s.tell("second holds", second, 14, Entry{Kind: List, Path: locks, Children: []string{"30-1"}})
	s.tell("expiry", first, 0, Entry{Kind: Connect, Err: errSessionExpired})
	s.tell("", second, 15, Entry{Kind: Fence, Path: locks + "/30-1"})
	s.tell("still holds", second, 15, Entry{Kind: List, Path: locks, Children: []string{"30-1"}})
	s.tell("zombie", writer, 16, Entry{Kind: Fence, Path: locks + "/29-0", Err: errNoNode})
	s.tell("", second, 17, Entry{Kind: Close})
	s.tell("closed", writer, 17, Entry{Kind: List, Path: locks})
	s.tell("end", writer, 18, Entry{Kind: List, Path: locks})
	return s
}

func TestASoundHistoryPasses(t *testing.T) {
	for checker := range checkers {
		if complaints, checked := soundStory().complaints(checker); complaints != "" || checked == 0 {
			t.Errorf("%s has checked %d: %s", checker, checked, complaints)
		}
	}
}

func readStale(s *Story) {
	s.named["fresh"].Zxid, s.named["fresh"].States = epoch+5, shows(a, 10, 1, 5)
}

func TestAStaleReadAfterASyncPassesUnderAJavaLeader(t *testing.T) {
	s := soundStory()
	readStale(s)
	s.ourEpochs = nil
	for checker := range checkers {
		if complaints, _ := s.complaints(checker); complaints != "" {
			t.Errorf("%s: %s", checker, complaints)
		}
	}
}

func TestEachDoctoredHistoryFails(t *testing.T) {
	edit := func(name string, change func(*Entry)) func(*Story) {
		return func(s *Story) { change(s.named[name]) }
	}
	list := func(name string, children ...string) func(*Story) {
		return edit(name, func(e *Entry) { e.Children = children })
	}
	at := func(name string, zxid int64) func(*Story) {
		return edit(name, func(e *Entry) { e.Zxid = epoch + zxid })
	}
	drop := func(name string) func(*Story) { return func(s *Story) { s.drop(name) } }
	put := func(name, after string) func(*Story) { return func(s *Story) { s.put(name, after) } }

	for _, test := range []struct {
		checker, harm, complaint string
		doctor                   func(*Story)
	}{
		{"linearizability", "a stale read after a sync", "Illegal", readStale},
		{"linearizability", "a version that no write explains", "Illegal", drop("unseen lost set")},
		{"linearizability", "a wrong refusal", "Illegal", edit("refusal", func(e *Entry) { e.Version = 2 })},
		{"linearizability", "a wrong success", "Illegal", edit("multi", func(e *Entry) { e.Version = 0 })},
		{"linearizability", "half of a multi is lost", "Illegal",
			edit("last set", func(e *Entry) { e.Version, e.States[0].Version = anyVersion, 1 })},

		{"session order", "a step back", "out of order", at("restore", 4)},
		{"session order", "a read sees a later write", "out of order", at("queue", 5)},
		{"session order", "two leaders", "one zxid", at("touch", 3)},
		{"session order", "swapped replies", "wrong reply", edit("set", func(e *Entry) { e.Garbled = "xid" })},
		{"session order", "a lost node", "wrong reply", edit("watch", func(e *Entry) { e.Err = errNoNode })},

		{"monotonic reads", "an old version", "is missed", at("watch", 6)},
		{"monotonic reads", "a read ahead of its zxid", "does not fit", at("partner", 5)},
		{"monotonic reads", "another value", "another reply", edit("partner", func(e *Entry) { e.States[0].Value = 1 })},
		{"monotonic reads", "reordered writes", "not the zxid", edit("last set", func(e *Entry) { e.States[0].Zxid = epoch })},

		{"sequence numbers", "a number twice", "does not rise", edit("second lock", func(e *Entry) { e.Created = locks + "/30-0" })},
		{"sequence numbers", "an acknowledged node is lost", "in the end", list("queue", "1-0", "2-1")},
		{"sequence numbers", "a gap", "a gap", list("queue", "1-0", "5-2")},
		{"sequence numbers", "a request ran twice", "a double", list("queue", "1-0", "2-1", "5-2", "2-3")},
		{"sequence numbers", "a hole in a pipeline", "skipped", list("queue", "1-0", "3-1", "5-2")},
		{"sequence numbers", "a late write", "overtaken", list("queue", "1-0", "2-1", "5-2", "3-3")},
		{"sequence numbers", "a stranger", "nobody", list("queue", "1-0", "2-1", "5-2", "99-3")},

		{"lock fencing", "a former holder writes", "token falls", edit("zombie", func(e *Entry) { e.Err = 0 })},
		{"lock fencing", "two holders", "token falls", list("both wait", "30-1")},

		{"ephemerals", "gone under a live session", "missing", list("second holds")},
		{"ephemerals", "left after a close", "outlives", list("closed", "30-1")},
		{"ephemerals", "never expired", "outlives", list("end", "29-0")},
		{"ephemerals", "back again", "is back", list("still holds", "29-0", "30-1")},
		{"ephemerals", "seen too early", "not yet", at("both wait", 11)},
		{"ephemerals", "expired too early", "early expiry", edit("expiry", func(e *Entry) { e.Return -= 30 })},

		{"one-shot watches", "missed across a reconnect", "no event", drop("event")},
		{"one-shot watches", "doubled", "no watch", put("event", "restore")},
		{"one-shot watches", "before its read's reply", "no watch", drop("watch")},
		{"one-shot watches", "for a later change", "not explain", at("event", 9)},

		{"persistent watches", "missed", "no event", drop("streamed b")},
		{"persistent watches", "doubled", "doubled", put("streamed a", "streamed a")},
		{"persistent watches", "reordered", "late", func(s *Story) { s.put("streamed", "streamed a"); s.drop("streamed") }},
		{"persistent watches", "invented", "no change", at("streamed b", 5)},
	} {
		s := soundStory()
		test.doctor(s)
		if complaints, _ := s.complaints(test.checker); !strings.Contains(complaints, test.complaint) {
			t.Errorf("%s, on %s, has no %q in %q", test.checker, test.harm, test.complaint, complaints)
		}
	}
}

// electionStory has a follower that is cut off, and then a leader that dies.
func electionStory() *Story {
	const spared, stranded, holder, witness = 1, 2, 3, 4
	const millisecond = int64(time.Millisecond)
	s := &Story{named: map[string]*Entry{}}
	servers := map[int64]string{spared: "near", witness: "near", stranded: "far", holder: "far"}
	tell := func(name string, session, zxid, callMs, returnMs int64, entry Entry) {
		e := s.tell(name, session, zxid, entry)
		e.Server, e.Call, e.Return = servers[session], callMs*millisecond, returnMs*millisecond
	}

	tell("", spared, 0, 0, 1, Entry{Kind: Connect, Resident: true, Timeout: 30_000 * millisecond})
	tell("", stranded, 0, 0, 1, Entry{Kind: Connect, Resident: true, Timeout: 30_000 * millisecond})
	tell("", holder, 0, 0, 1, Entry{Kind: Connect, Timeout: 600 * millisecond})
	tell("", witness, 0, 0, 1, Entry{Kind: Connect, Timeout: 600 * millisecond})
	tell("", witness, 0, 2, 3, Entry{Kind: List, Path: leases})
	tell("", holder, 1, 4, 5, Entry{Kind: Lease, Path: leases, Created: leases + "/6-0"})

	tell("", 0, 0, 10, 6000, Entry{Kind: Led})
	tell("", 0, 0, 10, 6000, Entry{Kind: Spared, Servers: []string{"near"}})
	tell("", 0, 0, 100, 5100, Entry{Kind: CutOff, Servers: []string{"far"}, Timeout: 4000 * millisecond})
	tell("", spared, 2, 20, 21, Entry{Kind: Touch})
	tell("stuck", stranded, 0, 110, 4100, Entry{Kind: Touch, Lost: true})
	tell("last read", holder, 2, 250, 251, Entry{Kind: List, Path: leases, Children: []string{"6-0"}})
	tell("closed", holder, 0, 310, 311, Entry{Kind: List, Path: leases, Lost: true})
	tell("", witness, 3, 750, 751, Entry{Kind: List, Path: leases})
	tell("after the cut", spared, 4, 5500, 5501, Entry{Kind: Touch})

	tell("", 0, 0, 6000, 8000, Entry{Kind: Spared, Servers: []string{"near", "far"}})
	tell("in flight", spared, epoch+1, 6100, 7000, Entry{Kind: Touch})
	tell("", witness, 0, 6100, 6300, Entry{Kind: List, Path: leases, Lost: true})
	return s
}

func TestASoundHistoryOfElectionsPasses(t *testing.T) {
	for checker := range furtherCheckers {
		if complaints, checked := electionStory().complaints(checker); complaints != "" || checked == 0 {
			t.Errorf("%s has checked %d: %s", checker, checked, complaints)
		}
	}
}

func TestEachDoctoredHistoryOfElectionsFails(t *testing.T) {
	delay := func(by time.Duration) func(*Entry) {
		return func(e *Entry) { e.Call, e.Return = e.Call+int64(by), e.Return+int64(by) }
	}
	for _, test := range []struct {
		checker, harm, complaint, entry string
		doctor                          func(*Entry)
	}{
		{"outlived elections", "every connection closes", "no connection", "in flight", func(e *Entry) { e.Lost = true }},

		{"kept connections", "closed at an election", "no reply", "in flight", func(e *Entry) { e.Lost = true }},
		{"kept connections", "closed for another's link", "no reply", "after the cut", func(e *Entry) { e.Lost = true }},
		{"kept connections", "a resent write is refused", "no reply", "in flight", func(e *Entry) { e.Err = errSessionMoved }},

		{"needless elections", "a follower deposes", "an election", "after the cut", func(e *Entry) { e.Zxid += epoch }},

		{"cut-off members", "open past syncLimit", "still open", "stuck", delay(time.Second)},
		{"cut-off members", "open past a third of the timeout", "still open", "closed", func(e *Entry) { e.Return += int64(time.Second) }},
		{"cut-off members", "still serving", "still open", "last read", delay(time.Second)},

		{"expired clients", "served after its expiry", "was gone", "last read", delay(510 * time.Millisecond)},
	} {
		s := electionStory()
		test.doctor(s.named[test.entry])
		if complaints, _ := s.complaints(test.checker); !strings.Contains(complaints, test.complaint) {
			t.Errorf("%s, on %s, has no %q in %q", test.checker, test.harm, test.complaint, complaints)
		}
	}
}
