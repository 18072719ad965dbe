package main

import (
	"path"
	"sort"
)

// checkSessionOrder demands that replies keep the order of their requests, that a session's zxids
// never fall, and that each write has a zxid of its own, past all that its session has seen.
func checkSessionOrder(h *History, verdict *Verdict) {
	writes := map[int64]*Entry{}
	for _, entries := range h.sessions {
		previous := &Entry{}
		for _, e := range entries {
			if e.Garbled != "" || !isPossible(e) {
				verdict.complain("a wrong reply:%v", e)
			}
			if !e.answered() {
				continue
			}
			verdict.checked++
			if e.Zxid < previous.Zxid || e.Zxid == previous.Zxid && e.Kind.writes() {
				verdict.complain("out of order:%vand then%v", previous, e)
			}
			previous = e
			if !e.Kind.writes() {
				continue
			}
			if other := writes[e.Zxid]; other != nil {
				verdict.complain("one zxid for%vand%v", other, e)
			}
			writes[e.Zxid] = e
		}
	}
}

func isPossible(e *Entry) bool {
	switch e.Err {
	case errBadVersion:
		return (e.Kind == Set || e.Kind == Multi) && e.Version != anyVersion
	case errNoNode:
		return e.Kind == Fence || e.Kind == Unlock
	}
	return e.Err == 0 || e.refused()
}

// checkReads demands that all replies agree on each version of a node, and that each shows the
// node as it was at the reply's zxid. A session's zxids never fall, so its reads are then
// monotonic, include its own writes, and show all of a multi or none of it.
func checkReads(h *History, verdict *Verdict) {
	for _, states := range h.states {
		for i := 1; i < len(states); i++ {
			if states[i].Zxid <= states[i-1].Zxid {
				verdict.complain("the version rises but not the zxid: %+v", states[i-1:i+1])
			}
		}
	}
	for _, e := range h.entries {
		for _, state := range e.States {
			verdict.checked++
			agreed, _ := h.stateFrom(state.Path, state.Version)
			next, changes := h.stateFrom(state.Path, state.Version+1)
			switch {
			case state != agreed:
				verdict.complain("another reply showed %+v, but not%v", agreed, e)
			case state.Zxid > e.Zxid || e.Kind.writes() && state.Zxid != e.Zxid:
				verdict.complain("the node's zxid does not fit the reply's:%v", e)
			case changes && next.Zxid <= e.Zxid:
				verdict.complain("%+v is missed by%v", next, e)
			}
		}
	}
}

// checkSequences demands that sequence numbers are unique and rise with the zxid. The final
// listings also show which of the lost appends took effect, and so their order can be checked.
func checkSequences(h *History, verdict *Verdict) {
	latest := map[string]*Entry{}
	for _, e := range h.inZxidOrder(func(e *Entry) bool { return e.Created != "" }) {
		verdict.checked++
		if before := latest[e.Path]; before != nil && numberOf(before.Created) >= numberOf(e.Created) {
			verdict.complain("the number does not rise from%vto%v", before, e)
		}
		latest[e.Path] = e
	}

	listings := map[string][]string{}
	for _, e := range h.inZxidOrder(func(e *Entry) bool { return e.Kind == List && path.Dir(e.Path) == queues }) {
		listings[e.Path] = e.Children
	}
	survivors := map[int64]string{}
	for parent, children := range listings {
		sort.Slice(children, func(i, j int) bool { return numberOf(children[i]) < numberOf(children[j]) })
		for i, child := range children {
			id, number := parseSequential(child)
			if number != int64(i) || survivors[id] != "" {
				verdict.complain("child %d of %s is %s: a gap or a double", i, parent, child)
			}
			survivors[id] = parent + "/" + child
		}
	}
	for _, entries := range h.sessions {
		checkAppends(entries, survivors, verdict)
	}
	for _, node := range survivors {
		verdict.complain("nobody has created %s", node)
	}
}

// checkAppends takes the nodes of one session out of survivors.
func checkAppends(entries []*Entry, survivors map[int64]string, verdict *Verdict) {
	latest := map[string]string{}
	skipped := &Entry{}
	for _, e := range entries {
		if e.Kind != Append {
			continue
		}
		node := survivors[e.ID]
		delete(survivors, e.ID)
		switch {
		case !e.Lost && node != e.Created:
			verdict.complain("in the end there is %q for%v", node, e)
		case node == "":
			skipped = e
		case skipped.Connection == e.Connection:
			verdict.complain("%s exists, though its connection has skipped%v", node, skipped)
		case latest[e.Path] != "" && numberOf(node) < numberOf(latest[e.Path]):
			verdict.complain("%s has overtaken its session's %s", node, latest[e.Path])
		default:
			latest[e.Path] = node
		}
	}
}
