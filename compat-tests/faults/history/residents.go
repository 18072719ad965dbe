package main

import (
	"sync/atomic"
	"time"
)

const (
	// A third of this is more than syncLimit, which then bounds a wait for a leader.
	residentSession  = 30 * time.Second
	residentPatience = 10 * time.Second
	settlePoll       = 5 * time.Millisecond
)

// Resident is a client that stays on one server, and pipelines writes under a persistent watch.
// It never leaves a handshake or a request behind, so only its server can end its connection.
type Resident struct {
	// When it began the latest batch that was answered in full.
	servedSince atomic.Int64
}

func (l *Load) startResidents() {
	for _, server := range l.servers {
		s, resident := l.session(residentSession), new(Resident)
		s.servers, s.subtree, s.resident = []string{server}, registers, true
		l.residents = append(l.residents, resident)
		l.spawn(s, 40*time.Millisecond, resident.newClient)
	}
}

func (r *Resident) newClient(s *Session) func() {
	mix := newMixer(s)
	return func() {
		began := s.load.now()
		// The write shows the epoch.
		if mix(); s.socket != nil && s.run(&Entry{Kind: Touch}) {
			r.servedSince.Store(began)
		}
	}
}

// settle waits until each resident is served, and so has learnt the fate of its earlier requests.
func (l *Load) settle() {
	defer l.within("every resident is served").Stop()
	now := l.now()
	for _, resident := range l.residents {
		for resident.servedSince.Load() < now {
			time.Sleep(settlePoll)
		}
	}
}
