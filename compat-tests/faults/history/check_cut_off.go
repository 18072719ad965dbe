package main

import (
	"path"
	"sort"
	"time"
)

// How late a busy machine may be in closing a connection, and its client in noticing.
const closingSlack = int64(750 * time.Millisecond)

// checkCutOffMembers demands that a member without a quorum closes each connection within a third
// of its session's timeout, or within syncLimit if that is shorter.
func checkCutOffMembers(h *History, verdict *Verdict) {
	for _, period := range h.periods[CutOff] {
		// For each connection, whether it has been late.
		late := map[int64]bool{}
		for _, e := range h.entries {
			hello := h.handshakes[e.Connection]
			if hello == nil || e.Kind == Connect || e.Kind == Event || late[e.Connection] ||
				e.Return < period.Call || e.Call > period.Return || !contains(period.Servers, e.Server) {
				continue
			}
			limit := hello.Timeout / 3
			if period.Timeout < limit {
				limit = period.Timeout
			}
			due := period.Call + limit + closingSlack
			waits := e.Call < due && due < e.Return && period.covers(due)
			isServed := !e.Lost && due < e.Call && period.covers(e.Return)
			if late[e.Connection] = waits || isServed; late[e.Connection] {
				verdict.complain("the connection is still open at %d for%vin%v", due, e, period)
			}
		}
		verdict.checked += len(late)
	}
}

// checkExpiredClients demands that a client learns first: once anyone has seen that its ephemeral
// node is gone, no server answers a new request of its session.
func checkExpiredClients(h *History, verdict *Verdict) {
	listings := h.inZxidOrder(func(e *Entry) bool { return e.Kind == List && e.Path == leases })
	for _, session := range h.sessions {
		var gone *Entry
		for _, e := range session {
			if e.Kind == Lease && e.succeeded() {
				if gone = firstSeenWithout(e, listings); gone != nil {
					verdict.checked++
				}
			} else if gone != nil && e.answered() && e.Call > gone.Return {
				verdict.complain("a reply to%vthough its session's node was gone in%v", e, gone)
				break
			}
		}
	}
}

// firstSeenWithout gives the earliest reply to show that a node has gone, if there is one.
func firstSeenWithout(create *Entry, listings []*Entry) (first *Entry) {
	name := path.Base(create.Created)
	from := sort.Search(len(listings), func(i int) bool { return listings[i].Zxid >= create.Zxid })
	for _, listing := range listings[from:] {
		if (first == nil || listing.Return < first.Return) && !contains(listing.Children, name) {
			first = listing
		}
	}
	return first
}
