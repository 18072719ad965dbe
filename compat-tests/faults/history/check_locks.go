package main

import (
	"math"
	"path"
	"sort"
)

func isLockListing(e *Entry) bool { return e.Kind == List && e.Path == locks }

// checkFencing demands that the token never falls: once anyone has seen or used a later holder,
// an earlier one can neither write nor be seen as the holder.
func checkFencing(h *History, verdict *Verdict) {
	var previous *Entry
	var token int64
	showsHolder := func(e *Entry) bool { return e.Kind == Fence || isLockListing(e) && len(e.Children) > 0 }
	for _, e := range h.inZxidOrder(showsHolder) {
		verdict.checked++
		holder := e.Path
		if e.Kind == List {
			holder = lowest(e.Children)
		}
		if numberOf(holder) < token {
			verdict.complain("the token falls from%vto%v", previous, e)
		}
		previous, token = e, numberOf(holder)
	}
}

// Life bounds an ephemeral node by zxids.
type Life struct {
	create *Entry
	// It must exist from its create to this.
	certainUntil int64
	// It must not exist from this on.
	goneBy int64
	// An unlock may be under way.
	doubtful bool
	// The index of the last listing that has shown it.
	lastShown int
}

// checkEphemerals demands that a lock node lives for as long as its session or until its unlock,
// that it is gone after either, and that it never comes back.
func checkEphemerals(h *History, verdict *Verdict) {
	lives := map[int64]*Life{}
	for _, entries := range h.sessions {
		traceLives(entries, lives)
		checkExpiry(h, entries, verdict)
	}
	listings := h.inZxidOrder(isLockListing)
	for i, listing := range listings {
		verdict.checked++
		for _, child := range listing.Children {
			id, _ := parseSequential(child)
			switch life := lives[id]; {
			case life == nil || listing.Zxid < life.create.Zxid:
				verdict.complain("%s is not yet created in%v", child, listing)
			case listing.Zxid >= life.goneBy || i == len(listings)-1:
				verdict.complain("%s outlives its session or its unlock in%v", child, listing)
			case life.lastShown >= 0 && life.lastShown != i-1:
				verdict.complain("%s is back in%v", child, listing)
			default:
				life.lastShown = i
			}
		}
	}
	for _, life := range lives {
		i := sort.Search(len(listings), func(i int) bool { return listings[i].Zxid >= life.create.Zxid })
		for ; life.create.succeeded() && i < len(listings) && listings[i].Zxid <= life.certainUntil; i++ {
			if !contains(listings[i].Children, path.Base(life.create.Created)) {
				verdict.complain("the live node of%vis missing from%v", life.create, listings[i])
			}
		}
	}
}

// traceLives relies on a session's having one lock node at a time.
func traceLives(session []*Entry, lives map[int64]*Life) {
	var life *Life
	for _, e := range session {
		switch {
		case e.Kind == Lock && !e.refused():
			life = &Life{create: e, certainUntil: e.Zxid, goneBy: math.MaxInt64, lastShown: -1}
			lives[e.ID] = life
		case life == nil:
		case e.Kind == Unlock && e.succeeded():
			life.certainUntil, life.goneBy = e.Zxid-1, e.Zxid
			life = nil
		case e.Kind == Close && e.succeeded():
			life.goneBy = e.Zxid
		case e.Kind == Unlock && e.Lost:
			life.doubtful = true
		case e.Kind.writes() && e.succeeded() && !life.doubtful:
			life.certainUntil = e.Zxid
		}
	}
}

// checkExpiry demands that a session lasts a whole timeout from a handshake under our leader.
// Other signs of life may not have reached the leader.
func checkExpiry(h *History, session []*Entry, verdict *Verdict) {
	var confirmed *Entry
	for _, e := range session {
		switch {
		case e.Kind == Close:
			return
		case e.Kind == Connect && e.succeeded() && h.underOurLeader[e.Connection]:
			confirmed = e
		case e.Err == errSessionExpired && confirmed != nil && e.Return < confirmed.Call+confirmed.Timeout:
			verdict.complain("an early expiry, from%vto%v", confirmed, e)
		}
	}
}

func contains(names []string, wanted string) bool {
	for _, name := range names {
		if name == wanted {
			return true
		}
	}
	return false
}
