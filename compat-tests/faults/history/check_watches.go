package main

import (
	"sort"
	"strings"
)

// The zxid of an event that setWatches fires.
const restoredEvent = -1

// checkOneShotWatches demands one event for a watch whose node changes, even across connections,
// before any reply that is as late as the change. There must be no other events.
func checkOneShotWatches(h *History, verdict *Verdict) {
	for _, entries := range h.sessions {
		if !watchesSubtree(entries) {
			checkOneShotsOf(h, entries, verdict)
		}
	}
}

func checkOneShotsOf(h *History, session []*Entry, verdict *Verdict) {
	watched := map[string]State{}
	// The next known change of each watched node that has one.
	due := map[string]State{}
	for _, e := range session {
		if e.Kind == Event {
			verdict.checked++
			from, isWatched := watched[e.Path]
			next, changes := due[e.Path]
			switch {
			case !isWatched:
				verdict.complain("no watch is left for%v", e)
			case !changes || e.Change != changeOf(e.Path) || !isFirstChange(e.Zxid, from, next):
				verdict.complain("the node goes from %+v to %+v, which does not explain%v", from, next, e)
			}
			delete(watched, e.Path)
			delete(due, e.Path)
		}
		if !e.answered() {
			continue
		}
		for path, change := range due {
			if change.Zxid <= e.Zxid {
				verdict.complain("no event for %+v came before%v", change, e)
				delete(due, path)
			}
		}
		if _, isWatched := watched[e.Path]; e.Watch && e.succeeded() && !isWatched {
			watched[e.Path] = e.States[0]
			if next, changes := h.stateFrom(e.Path, e.States[0].Version+1); changes {
				due[e.Path] = next
			}
		}
	}
}

func changeOf(path string) int32 {
	if path == locks {
		return childrenChanged
	}
	return dataChanged
}

func isFirstChange(zxid int64, from, next State) bool {
	return zxid == restoredEvent || zxid == next.Zxid || isBetween(zxid, from, next)
}

// isBetween tells whether a change that nobody has seen can have this zxid.
func isBetween(zxid int64, before, after State) bool {
	return after.Version > before.Version+1 && before.Zxid < zxid && zxid < after.Zxid
}

func watchesSubtree(session []*Entry) bool {
	for _, e := range session {
		if e.Kind == Restore {
			return e.Path != ""
		}
	}
	return false
}

// checkPersistentWatches demands one event for each change while a connection has the watch, in
// order and before any reply that is as late. The protocol replays nothing after a reconnect.
func checkPersistentWatches(h *History, verdict *Verdict) {
	var changes []State
	for path, states := range h.states {
		if strings.HasPrefix(path, registers) {
			changes = append(changes, states...)
		}
	}
	sort.Slice(changes, func(i, j int) bool { return changes[i].Zxid < changes[j].Zxid })
	for _, entries := range h.sessions {
		if watchesSubtree(entries) {
			checkStream(h, entries, changes, verdict)
		}
	}
}

func checkStream(h *History, session []*Entry, changes []State, verdict *Verdict) {
	var due []State
	var told map[State]bool
	var latest int64
	for _, e := range session {
		switch {
		case e.Kind == Connect:
			due, told, latest = nil, map[State]bool{}, 0
		case e.Kind == Event:
			verdict.checked++
			change := State{Path: e.Path, Zxid: e.Zxid}
			if told[change] || e.Zxid < latest {
				verdict.complain("doubled or late:%v", e)
			} else if e.Change != dataChanged || !h.mayChangeAt(e.Path, e.Zxid) {
				verdict.complain("no change explains%v", e)
			}
			told[change], latest = true, e.Zxid
		case e.Kind == Restore && e.succeeded():
			due = changes[sort.Search(len(changes), func(i int) bool { return changes[i].Zxid > e.Zxid }):]
		case e.answered():
			for ; len(due) > 0 && due[0].Zxid <= e.Zxid; due = due[1:] {
				if !told[State{Path: due[0].Path, Zxid: due[0].Zxid}] {
					verdict.complain("no event for %+v came before%v", due[0], e)
				}
			}
		}
	}
}

func (h *History) mayChangeAt(path string, zxid int64) bool {
	var before State
	for _, state := range h.states[path] {
		if state.Zxid >= zxid {
			return state.Zxid == zxid || isBetween(zxid, before, state)
		}
		before = state
	}
	return false
}
