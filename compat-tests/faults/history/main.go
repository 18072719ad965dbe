// Records what clients see of an ensemble, and checks that record.
//
//	history record [-residents] FILE SEED SERVER...
//	history check [-also CHECKER]... FILE [EPOCH...]
//
// record runs clients until standard input ends, and takes the commands in periods.go from there.
// check is given the epochs that Ironkeeper has led. It prints its counts as JSON and its
// complaints on standard error.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
)

const (
	complaintsShown = 5
	usage           = `usage: history record [-residents] FILE SEED SERVER...
       history check [-also CHECKER]... FILE [EPOCH...]`
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal(usage)
	}
	residents := flag.Bool("residents", false, "add a client that stays on each server")
	flag.Func("also", "run this further checker", addChecker)
	succeed(flag.CommandLine.Parse(os.Args[2:]))
	switch command, args := os.Args[1], flag.Args(); {
	case command == "record" && len(args) > 2:
		record(args[0], must(strconv.ParseInt(args[1], 10, 64)), args[2:], *residents)
	case command == "check" && len(args) > 0:
		check(args[0], args[1:])
	default:
		log.Fatal(usage)
	}
}

func addChecker(name string) error {
	if furtherCheckers[name] == nil {
		return errors.New("there is no such checker")
	}
	checkers[name] = furtherCheckers[name]
	return nil
}

func record(file string, seed int64, servers []string, residents bool) {
	load := newLoad(newRecorder(file), seed, servers)
	load.prepare()
	load.start(residents)
	fmt.Println("running")
	load.obey(os.Stdin)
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
