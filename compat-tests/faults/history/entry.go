package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
)

const (
	registers = "/registers" // Pairs of nodes, whose data is the id of their last write.
	queues    = "/queues"    // Parents of persistent sequential nodes.
	locks     = "/locks"     // The parent of ephemeral sequential nodes.
	leases    = "/leases"    // The parent of one ephemeral node for each leaseholder.
	scratch   = "/scratch"   // Written for the sake of writing.
)

type Kind string

const (
	Connect Kind = "connect" // A handshake.
	Restore Kind = "restore" // setWatches2. A Path is watched persistently and recursively.
	Event   Kind = "event"
	Sync    Kind = "sync"
	Get     Kind = "get"
	List    Kind = "list"
	Set     Kind = "set"    // A compare-and-set, unless it is for anyVersion.
	Multi   Kind = "multi"  // Sets Path's partner, and then does the same as Set.
	Append  Kind = "append" // Creates a persistent sequential child of Path.
	Lock    Kind = "lock"   // Creates an ephemeral sequential child of Path.
	Fence   Kind = "fence"  // Writes, provided that the lock node Path exists.
	Unlock  Kind = "unlock"
	Touch   Kind = "touch" // A write whose only use is its zxid.
	Close   Kind = "close"
	Lease   Kind = "lease" // Creates an ephemeral sequential child of Path, and never deletes it.

	// The periods, for which the nemesis vouches from Call to Return.
	Spared Kind = "spared"  // There is one fault, and it is not on these Servers.
	Led    Kind = "led"     // A quorum hears the leader.
	CutOff Kind = "cut off" // These Servers reach no others. Timeout is syncLimit.
)

func (kind Kind) isPeriod() bool { return kind == Spared || kind == Led || kind == CutOff }

func (kind Kind) writes() bool {
	switch kind {
	case Set, Multi, Append, Lock, Fence, Unlock, Touch, Close, Lease:
		return true
	}
	return false
}

const (
	anyVersion = -1

	errUnknownSession = -12
	errNoNode         = -101
	errBadVersion     = -103
	errSessionExpired = -112
	errSessionMoved   = -118

	dataChanged     = 3
	childrenChanged = 4
)

// State is a node after one change. That of a listing has the cversion and the pzxid.
type State struct {
	Path    string
	Value   int64
	Version int32
	Zxid    int64
}

// Entry is a request with its outcome, an event, or a period. Those of a session are in their order of
// arrival. Times are nanoseconds since the recording began.
type Entry struct {
	ID         int64 // Rises in the order in which a session sends.
	Kind       Kind
	Session    int64
	Connection int64 // The id of its handshake.
	Server     string
	Call       int64
	Return     int64

	Path     string   `json:",omitempty"`
	Version  int32    `json:",omitempty"`
	Watch    bool     `json:",omitempty"`
	Resident bool     `json:",omitempty"` // The client never gives up a connection that works.
	Servers  []string `json:",omitempty"`

	Lost     bool     `json:",omitempty"` // No reply came, so it may or may not take effect.
	Err      int32    `json:",omitempty"`
	Zxid     int64    `json:",omitempty"`
	States   []State  `json:",omitempty"`
	Created  string   `json:",omitempty"`
	Children []string `json:",omitempty"`
	Change   int32    `json:",omitempty"`
	Timeout  int64    `json:",omitempty"`
	Garbled  string   `json:",omitempty"` // How the reply broke the protocol.
}

func (e *Entry) String() string { return "\n    " + string(must(json.Marshal(e))) + "\n  " }

func (e *Entry) succeeded() bool { return !e.Lost && e.Err == 0 }

// refused tells that the request was turned away for its session, and did nothing.
func (e *Entry) refused() bool {
	return e.Err == errUnknownSession || e.Err == errSessionExpired || e.Err == errSessionMoved
}

// answered tells that the request has run, and that Zxid is its place in history.
func (e *Entry) answered() bool {
	return e.Kind != Event && e.Kind != Connect && !e.Lost && !e.refused()
}

func (e *Entry) epoch() int64 { return e.Zxid >> 32 }

// covers tells whether a moment is in a period.
func (e *Entry) covers(moment int64) bool { return e.Call <= moment && moment <= e.Return }

func register(pair, side int) string { return fmt.Sprintf("%s/%d-%d", registers, pair, side) }

func pairOf(register string) string { return register[:len(register)-2] }

func sideOf(register string) int { return int(register[len(register)-1] - '0') }

func partnerOf(register string) string {
	return pairOf(register) + "-" + strconv.Itoa(1-sideOf(register))
}

// parseSequential splits a sequential node's name into its request's id and its number.
func parseSequential(node string) (id, number int64) {
	left, right, _ := strings.Cut(path.Base(node), "-")
	return must(strconv.ParseInt(left, 10, 64)), must(strconv.ParseInt(right, 10, 64))
}

// Recorder writes one line of JSON for each entry.
type Recorder struct {
	mutex sync.Mutex
	file  *bufio.Writer
}

func newRecorder(file string) *Recorder {
	return &Recorder{file: bufio.NewWriterSize(must(os.Create(file)), 1<<16)}
}

func (r *Recorder) add(entry *Entry) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	succeed(json.NewEncoder(r.file).Encode(entry))
}

func (r *Recorder) flush() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	succeed(r.file.Flush())
}

func readEntries(file string) (entries []*Entry) {
	for decoder := json.NewDecoder(bufio.NewReader(must(os.Open(file)))); decoder.More(); {
		entry := new(Entry)
		succeed(decoder.Decode(entry))
		entries = append(entries, entry)
	}
	return entries
}
