package main

import (
	"fmt"
	"math"
	"path"
	"path/filepath"
	"time"

	"github.com/anishathalye/porcupine"
)

const searchLimit = time.Minute

// Pair is the model's state.
type Pair struct {
	values   [2]int64
	versions [2]int32
	// The history is over. The lost writes that never took effect are placed here.
	over bool
}

// checkLinearizability gives Porcupine the writes of each pair of registers, and the reads that
// must be fresh: those pipelined behind a write, or behind a sync under our leader.
func checkLinearizability(h *History, verdict *Verdict) {
	byPair := map[string][]porcupine.Operation{}
	var end int64
	barriers := map[int64]int64{}
	for _, e := range h.entries {
		if e.Return > end {
			end = e.Return
		}
		if e.succeeded() && (e.Kind.writes() || e.Kind == Sync && h.underOurLeader[e.Connection]) {
			barriers[e.Connection] = e.Call
		}
		isFreshRead := e.Kind == Get && e.succeeded() && barriers[e.Connection] == e.Call
		if !isFreshRead && (e.Kind != Set && e.Kind != Multi || e.refused()) {
			continue
		}
		operation := porcupine.Operation{Input: e, Call: e.Call, Return: e.Return}
		if e.Lost {
			operation.Return = math.MaxInt64
		}
		byPair[pairOf(e.Path)] = append(byPair[pairOf(e.Path)], operation)
	}

	model := porcupine.Model{
		Init: func() any { return Pair{} },
		Step: func(state, input, _ any) (bool, any) { return h.step(state.(Pair), input.(*Entry)) },
		DescribeOperation: func(input, _ any) string {
			if e := input.(*Entry); e != nil {
				return fmt.Sprint(e.Kind, " ", e.ID, " ", e.Version, " -> ", e.Err, e.States)
			}
			return "the end"
		},
	}
	for pair, operations := range byPair {
		verdict.checked += len(operations)
		theEnd := porcupine.Operation{Input: (*Entry)(nil), Call: end + 1, Return: end + 2}
		operations = append(operations, theEnd)
		result := porcupine.CheckOperationsTimeout(model, operations, searchLimit)
		if result == porcupine.Ok {
			continue
		}
		verdict.complain("Porcupine finds the history of %s %s", pair, result)
		if h.drawings != "" {
			_, info := porcupine.CheckOperationsVerbose(model, operations, searchLimit)
			picture := filepath.Join(h.drawings, "pair-"+path.Base(pair)+".html")
			succeed(porcupine.VisualizePath(model, info, picture))
		}
		// To refute a history takes far longer than to confirm one.
		return
	}
}

func (h *History) step(pair Pair, e *Entry) (bool, Pair) {
	if e == nil || pair.over {
		pair.over = true
		return e == nil || e.Lost, pair
	}
	if e.Kind != Get {
		if e.Version != anyVersion && e.Version != pair.versions[sideOf(e.Path)] {
			return e.Err == errBadVersion, pair
		}
		written := []string{e.Path}
		if e.Kind == Multi {
			written = append(written, partnerOf(e.Path))
		}
		for _, node := range written {
			side := sideOf(node)
			pair.values[side] = e.ID
			pair.versions[side]++
			// This only shortens the search: a version that is known to be another write's, or
			// that is past the one in the final audit.
			known, found := h.stateFrom(node, pair.versions[side])
			if e.Lost && (!found || (known.Version == pair.versions[side]) != (known.Value == e.ID)) {
				return false, pair
			}
		}
	}
	for _, state := range e.States {
		side := sideOf(state.Path)
		if state.Value != pair.values[side] || state.Version != pair.versions[side] {
			return false, pair
		}
	}
	return e.Err == 0, pair
}
