package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"
)

// The client libraries hide a reply's zxid and the moment of an event, and the checkers need both.

const (
	opCreate       int32 = 1
	opDelete       int32 = 2
	opGetData      int32 = 4
	opSetData      int32 = 5
	opSync         int32 = 9
	opPing         int32 = 11
	opGetChildren2 int32 = 12
	opCheck        int32 = 13
	opMulti        int32 = 14
	opSetWatches2  int32 = 105
	opCloseSession int32 = -11

	persistent           int32 = 0
	persistentSequential int32 = 2
	ephemeralSequential  int32 = 3

	none     int32 = -1
	eventXid       = -1
	pingXid  int32 = -2
)

// encode appends fields in the jute format.
func encode(out []byte, fields ...any) []byte {
	for _, field := range fields {
		switch field := field.(type) {
		case bool:
			if out = append(out, 0); field {
				out[len(out)-1] = 1
			}
		case int32:
			out = binary.BigEndian.AppendUint32(out, uint32(field))
		case int64:
			out = binary.BigEndian.AppendUint64(out, uint64(field))
		case string:
			out = append(encode(out, int32(len(field))), field...)
		case []string:
			out = encode(out, int32(len(field)))
			for _, item := range field {
				out = encode(out, item)
			}
		case []any:
			out = encode(out, field...)
		default:
			panic(fmt.Sprintf("cannot encode %T", field))
		}
	}
	return out
}

func frame(fields ...any) []byte { return encode(nil, string(encode(nil, fields...))) }

func createRequest(path string, mode int32) []any {
	const entries, allPermissions int32 = 1, 31
	return []any{opCreate, path, "0", entries, allPermissions, "world", "anyone", mode}
}

func multiRequest(ops ...[]any) []any {
	request := []any{opMulti}
	for _, op := range ops {
		request = append(request, op[0], false, none, op[1:])
	}
	return append(request, none, true, none)
}

// request gives the opcode and the fields.
func (s *Session) request(e *Entry) []any {
	id := strconv.FormatInt(e.ID, 10)
	set := func(path string, version int32) []any { return []any{opSetData, path, id, version} }
	switch e.Kind {
	case Restore:
		var data, children, recursive, empty []string
		for path := range s.watches {
			if path == locks {
				children = append(children, path)
			} else {
				data = append(data, path)
			}
		}
		if e.Path != "" {
			recursive = append(recursive, e.Path)
		}
		return []any{opSetWatches2, s.lastZxid, data, empty, children, empty, recursive}
	case Sync:
		return []any{opSync, "/"}
	case Get:
		return []any{opGetData, e.Path, e.Watch}
	case List:
		return []any{opGetChildren2, e.Path, e.Watch}
	case Set:
		return set(e.Path, e.Version)
	case Multi:
		return multiRequest(set(partnerOf(e.Path), anyVersion), set(e.Path, e.Version))
	case Append:
		return createRequest(e.Path+"/"+id+"-", persistentSequential)
	case Lock, Lease:
		return createRequest(e.Path+"/"+id+"-", ephemeralSequential)
	case Fence:
		return multiRequest([]any{opCheck, e.Path, none}, set(scratch, anyVersion))
	case Unlock:
		return []any{opDelete, e.Path, none}
	case Touch:
		return set(scratch, anyVersion)
	case Close:
		return []any{opCloseSession}
	}
	panic(e.Kind)
}

// Decoder panics when a message ends early.
type Decoder struct{ *bytes.Buffer }

func (d *Decoder) int() int32 { return int32(binary.BigEndian.Uint32(d.Next(4))) }

func (d *Decoder) long() int64 { return int64(binary.BigEndian.Uint64(d.Next(8))) }

func (d *Decoder) string() string { return string(d.Next(int(d.int()))) }

func (d *Decoder) stat(path string, value int64) (data, children State) {
	_, mzxid, _, _, version, cversion := d.long(), d.long(), d.long(), d.long(), d.int(), d.int()
	_, _, _, _, pzxid := d.int(), d.long(), d.int(), d.int(), d.long()
	return State{path, value, version, mzxid}, State{path, 0, cversion, pzxid}
}

func (d *Decoder) dataState(e *Entry, path string, value int64) {
	state, _ := d.stat(path, value)
	e.States = append(e.States, state)
}

// body completes an entry whose reply has no error in its header.
func (d *Decoder) body(e *Entry) {
	switch e.Kind {
	case Get:
		d.dataState(e, e.Path, must(strconv.ParseInt(d.string(), 10, 64)))
	case Set:
		d.dataState(e, e.Path, e.ID)
	case List:
		for count := d.int(); count > 0; count-- {
			e.Children = append(e.Children, d.string())
		}
		_, state := d.stat(e.Path, 0)
		e.States = []State{state}
	case Append, Lock, Lease:
		e.Created = d.string()
	case Multi, Fence:
		for i := 0; i < 2; i++ {
			op, _, err := d.int(), d.Next(1), d.int()
			if op == none {
				if d.int(); e.Err == 0 {
					e.Err = err
				}
			} else if e.Kind == Multi {
				d.dataState(e, []string{partnerOf(e.Path), e.Path}[i], e.ID)
			}
		}
	}
}
