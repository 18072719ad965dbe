// Usage: client ADDRESS SCENARIO ROOT, or client ADDRESS srvr|cons. A failed check panics.
// With TLS_AUTHORITY, the name of a PEM file, the scenarios run over TLS.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"reflect"
	"time"

	"github.com/go-zookeeper/zk"
)

const patience = 30 * time.Second

func main() {
	address, name := os.Args[1], os.Args[2]
	if name == "srvr" {
		printStats(address)
		return
	}
	if name == "cons" {
		lists, _ := zk.FLWCons([]string{address}, patience)
		check(lists[0].Error)
		// The library takes milliseconds for seconds, so its dates are of no use.
		addresses := map[int64]string{}
		for _, client := range lists[0].Clients {
			addresses[client.SessionID] = client.Addr
		}
		check(json.NewEncoder(os.Stdout).Encode(addresses))
		return
	}
	scenarios[name](connect(address, os.Args[3]))
}

// printStats prints what the library's parser makes of the answer to srvr.
func printStats(address string) {
	stats, _ := zk.FLWSrvr([]string{address}, patience)
	check(stats[0].Error)
	check(json.NewEncoder(os.Stdout).Encode(stats[0]))
}

type client struct {
	*zk.Conn
	address, root string
}

func connect(address, root string) client {
	conn, _, err := zk.Connect([]string{address}, patience, zk.WithLogInfo(false), zk.WithDialer(dial))
	check(err)
	return client{conn, address, root}
}

func dial(network, address string, timeout time.Duration) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: timeout}
	file := os.Getenv("TLS_AUTHORITY")
	if file == "" {
		return dialer.Dial(network, address)
	}
	authority, err := os.ReadFile(file)
	check(err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	expect(true, config.RootCAs.AppendCertsFromPEM(authority))
	return tls.DialWithDialer(dialer, network, address, config)
}

func (c client) another() client {
	return connect(c.address, c.root)
}

func (c client) tryAdd(name string, flags int32) (string, error) {
	return c.Create(c.root+name, []byte("data"), flags, openACL)
}

func (c client) add(name string, flags int32) string {
	path, err := c.tryAdd(name, flags)
	check(err)
	return path
}

func (c client) touch(path string) *zk.Stat {
	stat, err := c.Set(path, []byte("new"), anyVersion)
	check(err)
	return stat
}

func (c client) text(path string) string {
	data, _, err := c.Get(path)
	check(err)
	return string(data)
}

func (c client) watchData(path string) <-chan zk.Event {
	_, _, events, err := c.GetW(path)
	check(err)
	return events
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func expect[T any](expected, actual T) {
	if !reflect.DeepEqual(expected, actual) {
		panic(fmt.Sprintf("expected %v, got %v", expected, actual))
	}
}

func expectEvent(events <-chan zk.Event, kind zk.EventType, path string) {
	select {
	case event := <-events:
		expect(kind, event.Type)
		expect(path, event.Path)
	case <-time.After(patience):
		panic("no event arrived")
	}
}
