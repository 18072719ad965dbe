package main

import (
	"fmt"
	"log"
	"math/rand"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Only a few pairs are in use at a time, and they move on. So each has few lost writes,
	// which are what makes a linearizability check slow.
	pairs        = 1024
	hotPairs     = 32
	idsPerPair   = 300
	queueCount   = 4
	longSession  = 10 * time.Second
	lockSession  = 500 * time.Millisecond
	leaseSession = 600 * time.Millisecond

	// For the first and the last steps, when there are no faults.
	deadline = 2 * time.Minute
)

// Load is all the clients of one history.
type Load struct {
	recorder  *Recorder
	random    *rand.Rand
	servers   []string
	began     time.Time
	lastID    atomic.Int64
	stopping  atomic.Bool
	clients   sync.WaitGroup
	residents []*Resident
}

func newLoad(recorder *Recorder, seed int64, servers []string) *Load {
	random := rand.New(rand.NewSource(seed))
	return &Load{recorder: recorder, random: random, servers: servers, began: time.Now()}
}

func (l *Load) now() int64 { return int64(time.Since(l.began)) }

func (l *Load) nextID() int64 { return l.lastID.Add(1) }

func (l *Load) session(timeout time.Duration) *Session {
	random := rand.New(rand.NewSource(l.random.Int63()))
	return &Session{load: l, random: random, servers: l.servers, timeout: timeout}
}

func (l *Load) within(what string) *time.Timer {
	return time.AfterFunc(deadline, func() {
		l.recorder.flush()
		log.Fatalf("waited %v in vain until %s", deadline, what)
	})
}

func queue(number int) string { return fmt.Sprintf("%s/%d", queues, number) }

// prepare creates all the nodes in one multi, so that it can be repeated.
func (l *Load) prepare() {
	defer l.within("the nodes exist").Stop()
	var creates [][]any
	for _, path := range append([]string{registers, queues, locks, leases, scratch}, auditedPaths()...) {
		creates = append(creates, createRequest(path, persistent))
	}
	s := l.session(longSession)
	for done := false; !done; s.disconnect() {
		if s.connect() {
			s.send(frame(int32(0), multiRequest(creates...)))
			probe := &Entry{Kind: Get, Path: register(0, 0)}
			done = s.receive() != nil && s.run(probe) && probe.succeeded()
		}
	}
	s.close()
}

func auditedPaths() (paths []string) {
	for pair := 0; pair < pairs; pair++ {
		paths = append(paths, register(pair, 0), register(pair, 1))
	}
	for number := 0; number < queueCount; number++ {
		paths = append(paths, queue(number))
	}
	return paths
}

func (l *Load) start(residents bool) {
	mixers := 5
	if residents {
		// Each write costs an event for every resident.
		mixers = 1
		l.startResidents()
	}
	for i := 0; i < mixers; i++ {
		l.spawn(l.session(longSession), 40*time.Millisecond, newMixer)
	}
	observer := l.session(longSession)
	observer.subtree = registers
	l.spawn(observer, 40*time.Millisecond, newMixer)
	for _, server := range l.servers {
		reader := l.session(longSession)
		reader.servers = []string{server}
		l.spawn(reader, 20*time.Millisecond, newSyncReader)
		holder := l.session(leaseSession)
		holder.servers = []string{server}
		l.spawn(holder, 20*time.Millisecond, newLeaseholder)
	}
	for i := 0; i < 3; i++ {
		l.spawn(l.session(lockSession), 20*time.Millisecond, newLocker)
	}
}

// spawn repeats a client's step, which always begins with a connection.
func (l *Load) spawn(s *Session, period time.Duration, client func(*Session) (step func())) {
	l.clients.Add(1)
	go func() {
		defer l.clients.Done()
		for step := client(s); !l.stopping.Load(); {
			if s.connect() {
				next := time.Now().Add(time.Duration(s.random.Int63n(int64(2 * period))))
				step()
				time.Sleep(time.Until(next))
			}
		}
		s.close()
	}()
}

func (l *Load) stop() {
	defer l.within("all the sessions are closed").Stop()
	l.stopping.Store(true)
	l.clients.Wait()
}

// audit reads the final state, each part behind a write.
func (l *Load) audit() {
	defer l.within("no ephemeral is left, and the tree is read").Stop()
	s := l.session(longSession)
	read := func(kind Kind, paths ...string) *Entry {
		for ; ; s.disconnect() {
			batch := []*Entry{{Kind: Touch}}
			for _, path := range paths {
				batch = append(batch, &Entry{Kind: kind, Path: path})
			}
			if s.connect() && s.run(batch...) && batch[0].succeeded() {
				return batch[1]
			}
		}
	}
	for len(read(List, locks).Children) > 0 {
		time.Sleep(lockSession / 5)
	}
	paths := auditedPaths()
	read(Get, paths[:2*pairs]...)
	read(List, paths[2*pairs:]...)
	s.close()
}
