package main

import (
	"fmt"
	"sort"
)

var checkers = map[string]func(*History, *Verdict){
	"linearizability":    checkLinearizability,
	"session order":      checkSessionOrder,
	"monotonic reads":    checkReads,
	"sequence numbers":   checkSequences,
	"lock fencing":       checkFencing,
	"ephemerals":         checkEphemerals,
	"one-shot watches":   checkOneShotWatches,
	"persistent watches": checkPersistentWatches,
}

// These run only on request: they need every member to keep its clients, or need periods.
var furtherCheckers = map[string]func(*History, *Verdict){
	"outlived elections": checkOutlivedElections,
	"kept connections":   checkKeptConnections,
	"needless elections": checkNeedlessElections,
	"cut-off members":    checkCutOffMembers,
	"expired clients":    checkExpiredClients,
}

type Verdict struct {
	checked    int
	complaints []string
}

func (v *Verdict) complain(format string, arguments ...any) {
	v.complaints = append(v.complaints, fmt.Sprintf(format, arguments...))
}

// History is the entries, and the indexes that several checkers use.
type History struct {
	entries  []*Entry
	sessions map[int64][]*Entry
	periods  map[Kind][]*Entry
	// The handshake of each connection.
	handshakes map[int64]*Entry
	// For each path, the states that any reply has shown, one for each version and in their order.
	// A lost write that nobody has read leaves a gap.
	states map[string][]State
	// The connections on which a write has shown an epoch that Ironkeeper led.
	underOurLeader map[int64]bool
	// The directory for pictures of what is not linearizable, if any.
	drawings string
}

func newHistory(entries []*Entry, ourEpochs map[int64]bool) *History {
	h := &History{
		periods:        map[Kind][]*Entry{},
		handshakes:     map[int64]*Entry{},
		sessions:       map[int64][]*Entry{},
		states:         map[string][]State{},
		underOurLeader: map[int64]bool{},
	}
	known := map[State]bool{}
	for _, e := range entries {
		if e.Kind.isPeriod() {
			h.periods[e.Kind] = append(h.periods[e.Kind], e)
			continue
		}
		if e.Kind == Connect {
			h.handshakes[e.Connection] = e
		}
		h.entries = append(h.entries, e)
		h.sessions[e.Session] = append(h.sessions[e.Session], e)
		if e.Kind.writes() && e.succeeded() && ourEpochs[e.epoch()] {
			h.underOurLeader[e.Connection] = true
		}
		for _, state := range e.States {
			if key := (State{Path: state.Path, Version: state.Version}); !known[key] {
				known[key] = true
				h.states[state.Path] = append(h.states[state.Path], state)
			}
		}
	}
	for _, states := range h.states {
		sort.Slice(states, func(i, j int) bool { return states[i].Version < states[j].Version })
	}
	return h
}

// outcomes counts the requests that were answered, and the writes that were not.
func (h *History) outcomes() map[string]int {
	counts := map[string]int{}
	for _, e := range h.entries {
		if e.answered() {
			counts["operations"]++
		} else if e.Lost && e.Kind.writes() {
			counts["writes without a reply"]++
		}
	}
	return counts
}

// stateFrom gives the first known state of a path that has at least this version.
func (h *History) stateFrom(path string, version int32) (State, bool) {
	states := h.states[path]
	i := sort.Search(len(states), func(i int) bool { return states[i].Version >= version })
	if i == len(states) {
		return State{}, false
	}
	return states[i], true
}

// inZxidOrder gives the entries that have succeeded and are wanted.
func (h *History) inZxidOrder(wanted func(*Entry) bool) (entries []*Entry) {
	for _, e := range h.entries {
		if e.succeeded() && wanted(e) {
			entries = append(entries, e)
		}
	}
	sort.SliceStable(entries, func(i, j int) bool { return entries[i].Zxid < entries[j].Zxid })
	return entries
}
