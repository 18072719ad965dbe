package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand"
	"net"
	"time"
)

const redialPause = 30 * time.Millisecond

// Session is a client that records all that it sends and receives. It has no thread of its own.
// After an expiry it goes on as a new session.
type Session struct {
	load     *Load
	random   *rand.Rand
	servers  []string
	timeout  time.Duration
	subtree  string // Watched persistently, if not empty.
	resident bool   // It waits long for replies, and sends a ping behind each batch.

	id       int64
	password string
	lastZxid int64
	watches  map[string]bool

	socket   net.Conn
	incoming *bufio.Reader
	hello    *Entry
	patience time.Duration
}

// connect makes one attempt, unless there is a connection.
func (s *Session) connect() bool {
	if s.socket != nil {
		return true
	}
	if !s.handshake() {
		s.disconnect()
		time.Sleep(redialPause)
		return false
	}
	return s.run(&Entry{Kind: Restore, Path: s.subtree})
}

func (s *Session) handshake() bool {
	// Some connections give up on a silent server, and others outlast a pause.
	s.patience = []time.Duration{300 * time.Millisecond, 3 * time.Second}[s.random.Intn(2)]
	if s.resident {
		s.patience = residentPatience
	}
	id, server := s.load.nextID(), s.servers[s.random.Intn(len(s.servers))]
	s.hello = &Entry{ID: id, Kind: Connect, Connection: id, Server: server, Call: s.load.now()}
	s.hello.Resident = s.resident
	socket, err := net.DialTimeout("tcp", server, s.patience)
	if err != nil {
		return false
	}
	s.socket, s.incoming = socket, bufio.NewReader(socket)
	s.send(frame(int32(0), s.lastZxid, int32(s.timeout.Milliseconds()), s.id, s.password))
	welcome := s.receive()
	if welcome == nil {
		return false
	}
	_, timeoutMs, session := welcome.int(), welcome.int(), welcome.long()
	if timeoutMs <= 0 {
		s.hello.Err = errSessionExpired
		s.record(s.hello)
		s.abandon()
		return false
	}
	if s.id == 0 {
		s.id, s.password, s.watches = session, welcome.string(), map[string]bool{}
	} else if s.id != session {
		s.hello.Garbled = fmt.Sprintf("it resumes session %d", session)
	}
	s.hello.Timeout = int64(timeoutMs) * int64(time.Millisecond)
	s.record(s.hello)
	return true
}

func (s *Session) disconnect() {
	if s.socket != nil {
		s.socket.Close()
		s.socket = nil
	}
}

// abandon leaves the session to expire.
func (s *Session) abandon() {
	s.disconnect()
	s.id, s.password, s.lastZxid = 0, "", 0
}

// close returns once the session is known to have ended.
func (s *Session) close() {
	for s.id != 0 {
		if closing := (&Entry{Kind: Close}); s.connect() && s.run(closing) && closing.succeeded() {
			s.abandon()
		}
		s.disconnect()
	}
}

// run pipelines requests over the present connection, and tells whether it is still there.
func (s *Session) run(batch ...*Entry) bool { return s.runAndLeave(len(batch), batch) }

// runAndLeave drops the connection if it awaits fewer replies than it sends requests.
func (s *Session) runAndLeave(replies int, batch []*Entry) bool {
	var frames []byte
	call := s.load.now()
	for _, entry := range batch {
		entry.ID, entry.Call = s.load.nextID(), call
		frames = append(frames, frame(int32(entry.ID), s.request(entry))...)
	}
	if s.resident {
		frames = append(frames, frame(pingXid, opPing)...)
	}
	s.send(frames)
	for i, entry := range batch {
		entry.Lost = i >= replies || s.socket == nil || !s.awaitReply(entry)
		if s.record(entry); entry.Lost || entry.Garbled != "" {
			s.disconnect()
		}
	}
	return s.socket != nil
}

func (s *Session) awaitReply(entry *Entry) bool {
	for message := s.receive(); message != nil; message = s.receive() {
		xid, zxid, err := message.int(), message.long(), message.int()
		// A member without a leader answers a ping ahead of its turn.
		if xid == pingXid {
			continue
		}
		if xid == eventXid {
			change, _, path := message.int(), message.int(), message.string()
			delete(s.watches, path)
			s.record(&Entry{Kind: Event, Zxid: zxid, Change: change, Path: path})
			continue
		}
		if entry.Zxid, entry.Err = zxid, err; xid != int32(entry.ID) {
			entry.Garbled = fmt.Sprintf("the reply is for request %d", xid)
		} else if err == 0 {
			message.body(entry)
		}
		if entry.Watch && entry.succeeded() {
			s.watches[entry.Path] = true
		}
		if zxid > s.lastZxid {
			s.lastZxid = zxid
		}
		return true
	}
	return false
}

// send leaves a failure for the next receive to find.
func (s *Session) send(frames []byte) {
	s.socket.SetDeadline(time.Now().Add(s.patience))
	s.socket.Write(frames)
}

// receive gives nil if the connection has ended or is silent.
func (s *Session) receive() *Decoder {
	s.socket.SetDeadline(time.Now().Add(s.patience))
	var length uint32
	if binary.Read(s.incoming, binary.BigEndian, &length) != nil {
		return nil
	}
	payload := make([]byte, length)
	if _, err := io.ReadFull(s.incoming, payload); err != nil {
		return nil
	}
	return &Decoder{bytes.NewBuffer(payload)}
}

func (s *Session) record(entry *Entry) {
	entry.Session, entry.Connection, entry.Server = s.id, s.hello.ID, s.hello.Server
	entry.Return = s.load.now()
	s.load.recorder.add(entry)
}
