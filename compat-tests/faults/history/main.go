// Records what clients see of an ensemble, and checks that record.
//
//	history record FILE SEED SERVER...   runs clients until standard input ends
//	history check FILE [EPOCH...]        names the epochs that Ironkeeper has led
//
// check prints its counts as JSON and its complaints on standard error.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
)

const complaintsShown = 5

func main() {
	log.SetFlags(0)
	switch args := os.Args[1:]; {
	case len(args) > 3 && args[0] == "record":
		record(args[1], must(strconv.ParseInt(args[2], 10, 64)), args[3:])
	case len(args) > 1 && args[0] == "check":
		check(args[1], args[2:])
	default:
		log.Fatal("usage: history record FILE SEED SERVER... | history check FILE [EPOCH...]")
	}
}

func record(file string, seed int64, servers []string) {
	load := newLoad(newRecorder(file), seed, servers)
	load.prepare()
	load.start()
	fmt.Println("running")
	must(io.Copy(io.Discard, os.Stdin))
	load.stop()
	load.audit()
	load.recorder.flush()
}

func check(file string, epochs []string) {
	ourEpochs := map[int64]bool{}
	for _, epoch := range epochs {
		ourEpochs[must(strconv.ParseInt(epoch, 10, 64))] = true
	}
	history := newHistory(readEntries(file), ourEpochs)
	history.drawings = filepath.Dir(file)
	counts, failed := history.outcomes(), false
	for name, checker := range checkers {
		var verdict Verdict
		checker(history, &verdict)
		if verdict.checked == 0 {
			verdict.complain("there was nothing to check")
		}
		for i, complaint := range verdict.complaints {
			if i < complaintsShown {
				log.Printf("%s, %d of %d: %s", name, i+1, len(verdict.complaints), complaint)
			}
			failed = true
		}
		counts[name] = verdict.checked
	}
	fmt.Println(string(must(json.Marshal(counts))))
	if failed {
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	succeed(err)
	return value
}

func succeed(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
