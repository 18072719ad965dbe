package main

// checkOutlivedElections counts the times that a connection's writes go on in a later epoch.
// Without any, the other checkers would say nothing about what is in flight at an election.
func checkOutlivedElections(h *History, verdict *Verdict) {
	epochs := map[int64]int64{}
	for _, e := range h.entries {
		if e.Kind.writes() && e.answered() {
			if before, found := epochs[e.Connection]; found && before < e.epoch() {
				verdict.checked++
			}
			epochs[e.Connection] = e.epoch()
		}
	}
	if verdict.checked == 0 {
		verdict.complain("no connection has outlived an election")
	}
}

// checkKeptConnections demands a real reply to each request of a resident whose server is spared.
// A connection that closes loses a request, since residents never stop sending.
func checkKeptConnections(h *History, verdict *Verdict) {
	for _, period := range h.periods[Spared] {
		failed := map[int64]bool{}
		for _, e := range h.entries {
			if !period.covers(e.Return) || e.Kind == Event || e.Kind == Connect {
				continue
			}
			if hello := h.handshakes[e.Connection]; hello == nil || !hello.Resident || !contains(period.Servers, e.Server) {
				continue
			}
			verdict.checked++
			if !e.answered() && !failed[e.Connection] {
				failed[e.Connection] = true
				verdict.complain("no reply to%vthough its server is%v", e, period)
			}
		}
	}
}

// checkNeedlessElections demands that all writes have one epoch while a quorum hears the leader.
func checkNeedlessElections(h *History, verdict *Verdict) {
	for _, period := range h.periods[Led] {
		writes := h.inZxidOrder(func(e *Entry) bool {
			return e.Kind.writes() && period.covers(e.Call) && period.covers(e.Return)
		})
		if len(writes) == 0 {
			verdict.complain("no write shows the epoch in%v", period)
			continue
		}
		verdict.checked++
		if first, last := writes[0], writes[len(writes)-1]; first.epoch() != last.epoch() {
			verdict.complain("an election between%vand%vin%v", first, last, period)
		}
	}
}
