package main

import "path"

func (s *Session) oneIn(n int) bool { return s.random.Intn(n) == 0 }

func (s *Session) hotRegister() string {
	first := int(s.load.lastID.Load() / idsPerPair)
	return register((first+s.random.Intn(hotPairs))%pairs, s.random.Intn(2))
}

// newMixer pipelines reads and writes. Unless it is a resident, it now and then moves to another
// server without waiting for the replies.
func newMixer(s *Session) func() {
	versions := map[string]int32{}
	choose := func() []*Entry {
		node := s.hotRegister()
		// Whether an event is for a one-shot or a persistent watch cannot be told.
		get := &Entry{Kind: Get, Path: node, Watch: s.subtree == "" && s.oneIn(3)}
		switch roll := s.random.Intn(100); {
		case roll < 10:
			return []*Entry{{Kind: Set, Path: node, Version: anyVersion}}
		case roll < 22:
			return []*Entry{{Kind: Set, Path: node, Version: versions[node]}}
		case roll < 26:
			return []*Entry{{Kind: Multi, Path: node, Version: anyVersion}}
		case roll < 33:
			return []*Entry{{Kind: Multi, Path: node, Version: versions[node]}}
		case roll < 34:
			return []*Entry{{Kind: Append, Path: queue(s.random.Intn(queueCount))}}
		case roll < 40:
			return []*Entry{{Kind: Sync}, get}
		}
		return []*Entry{get}
	}
	return func() {
		var batch []*Entry
		for count := 1 + s.random.Intn(80); count > 0; count-- {
			batch = append(batch, choose()...)
		}
		replies := len(batch)
		if !s.resident && s.oneIn(100) {
			replies = s.random.Intn(replies)
		}
		s.runAndLeave(replies, batch)
		for _, entry := range batch {
			for _, state := range entry.States {
				versions[state.Path] = state.Version
			}
		}
	}
}

// newSyncReader writes only once on a connection, which shows the epoch. So it is still asking
// when its server is cut off and all the writers there are stuck.
func newSyncReader(s *Session) func() {
	var known *Entry
	return func() {
		if known != s.hello {
			known = s.hello
			s.run(&Entry{Kind: Touch})
			return
		}
		batch := []*Entry{{Kind: Sync}}
		for len(batch) < 5 {
			batch = append(batch, &Entry{Kind: Get, Path: s.hotRegister()})
		}
		s.run(batch...)
	}
}

// newLeaseholder creates an ephemeral node and then only reads, which its server can answer alone.
// What it reads is which leaseholders' nodes are left.
func newLeaseholder(s *Session) func() {
	var owner int64
	return func() {
		if owner == s.id {
			s.run(&Entry{Kind: List, Path: leases})
			return
		}
		lease := &Entry{Kind: Lease, Path: leases}
		if s.run(lease); !lease.succeeded() {
			s.abandon()
		}
		owner = s.id
	}
}

// newLocker follows the lock recipe: the lowest number holds the lock, and is its fencing token.
// Some holders let their session expire, and go on writing for as long as they can.
func newLocker(s *Session) func() {
	var node string
	var owner int64
	var holds bool
	return func() {
		switch {
		case node == "":
			lock := &Entry{Kind: Lock, Path: locks}
			if s.run(lock); !lock.succeeded() {
				s.abandon()
			}
			node, owner, holds = lock.Created, s.id, false
		case !holds && owner != s.id:
			node = ""
		case !holds:
			list := &Entry{Kind: List, Path: locks, Watch: true}
			s.run(list, &Entry{Kind: Touch})
			holds = lowest(list.Children) == path.Base(node)
		default:
			fence := &Entry{Kind: Fence, Path: node}
			if s.run(fence); fence.Err == errNoNode {
				node = ""
			} else if s.socket != nil && owner == s.id {
				s.perhapsRelease(node)
			}
		}
	}
}

func (s *Session) perhapsRelease(node string) {
	switch roll := s.random.Intn(100); {
	case roll < 2:
		s.abandon()
	case roll < 10:
		s.close()
	case roll < 60:
		s.run(&Entry{Kind: Unlock, Path: node})
	}
}

func lowest(children []string) (name string) {
	for _, child := range children {
		if name == "" || numberOf(child) < numberOf(name) {
			name = child
		}
	}
	return name
}

func numberOf(node string) int64 {
	_, number := parseSequential(node)
	return number
}
