package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"strings"
)

// obey takes commands from the nemesis, and answers each with a line once it is done. So periods
// are timed by the same clock as requests.
//
//	begin ENTRY   opens a period, given as JSON
//	end           closes and records the latest open period
//	settle        waits for the residents
func (l *Load) obey(commands io.Reader) {
	var open []*Entry
	for lines := bufio.NewScanner(commands); lines.Scan(); fmt.Println("done") {
		switch command, argument, _ := strings.Cut(lines.Text(), " "); command {
		case "begin":
			period := &Entry{Call: l.now()}
			succeed(json.Unmarshal([]byte(argument), period))
			open = append(open, period)
		case "end":
			period := open[len(open)-1]
			open, period.Return = open[:len(open)-1], l.now()
			l.recorder.add(period)
		case "settle":
			l.settle()
		default:
			log.Fatalf("there is no command %q", command)
		}
	}
}
