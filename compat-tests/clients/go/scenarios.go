package main

import (
	"fmt"
	"sort"

	"github.com/go-zookeeper/zk"
)

const anyVersion = -1

var openACL = zk.WorldACL(zk.PermAll)

var scenarios = map[string]func(client){
	"create":     create,
	"read":       read,
	"update":     update,
	"delete":     remove,
	"multi":      multi,
	"watches":    watches,
	"acls":       acls,
	"ephemerals": ephemerals,
	"reconnect":  reconnect,
}

func create(c client) {
	expect(c.root+"/a", c.add("/a", zk.FlagPersistent))
	expect(c.root+"/a/n-0000000000", c.add("/a/n-", zk.FlagSequence))
	_, err := c.tryAdd("/a", zk.FlagPersistent)
	expect(zk.ErrNodeExists, err)
	_, err = c.tryAdd("/missing/child", zk.FlagPersistent)
	expect(zk.ErrNoNode, err)
}

func read(c client) {
	expect("data", c.text(c.add("/a", zk.FlagPersistent)))
	c.add("/b", zk.FlagPersistent)
	children, stat, err := c.Children(c.root)
	check(err)
	sort.Strings(children)
	expect([]string{"a", "b"}, children)
	expect(2, stat.NumChildren)
	exists, _, err := c.Exists(c.root + "/missing")
	check(err)
	expect(false, exists)
	_, _, err = c.Get(c.root + "/missing")
	expect(zk.ErrNoNode, err)
}

func update(c client) {
	path := c.add("/a", zk.FlagPersistent)
	expect(1, c.touch(path).Version)
	_, err := c.Set(path, []byte("stale"), 0)
	expect(zk.ErrBadVersion, err)
	expect("new", c.text(path))
}

func remove(c client) {
	path := c.add("/a", zk.FlagPersistent)
	expect(zk.ErrNotEmpty, c.Delete(c.root, anyVersion))
	expect(zk.ErrBadVersion, c.Delete(path, 7))
	check(c.Delete(path, 0))
	expect(zk.ErrNoNode, c.Delete(path, anyVersion))
}

func multi(c client) {
	path := c.root + "/a"
	results, err := c.Multi(
		&zk.CreateRequest{Path: path, Acl: openACL},
		&zk.SetDataRequest{Path: path, Data: []byte("new"), Version: 0},
		&zk.CheckVersionRequest{Path: path, Version: 1},
	)
	check(err)
	expect(path, results[0].String)
	expect(1, results[1].Stat.Version)

	results, err = c.Multi(
		&zk.DeleteRequest{Path: path, Version: 1},
		&zk.CheckVersionRequest{Path: c.root, Version: 7},
	)
	expect(zk.ErrBadVersion, err)
	expect(zk.ErrBadVersion, results[1].Error)
	expect("new", c.text(path))
}

func watches(c client) {
	path := c.root + "/a"
	_, _, events, err := c.ExistsW(path)
	check(err)
	c.add("/a", zk.FlagPersistent)
	expectEvent(events, zk.EventNodeCreated, path)

	events = c.watchData(path)
	c.touch(path)
	expectEvent(events, zk.EventNodeDataChanged, path)

	_, _, events, err = c.ChildrenW(path)
	check(err)
	child := c.add("/a/b", zk.FlagPersistent)
	expectEvent(events, zk.EventNodeChildrenChanged, path)

	events = c.watchData(child)
	check(c.Delete(child, anyVersion))
	expectEvent(events, zk.EventNodeDeleted, child)
}

func acls(c client) {
	stranger := c.another()
	check(c.AddAuth("digest", []byte("ada:secret")))
	path, err := c.Create(c.root+"/a", []byte("data"), zk.FlagPersistent, zk.AuthACL(zk.PermAll))
	check(err)
	acl, _, err := c.GetACL(path)
	check(err)
	expect(zk.DigestACL(zk.PermAll, "ada", "secret"), acl)
	_, _, err = stranger.Get(path)
	expect(zk.ErrNoAuth, err)
	_, err = c.SetACL(path, openACL, 0)
	check(err)
	expect("data", stranger.text(path))
}

func ephemerals(c client) {
	owner := c.another()
	path := owner.add("/a", zk.FlagEphemeral)
	expect(owner.SessionID(), c.touch(path).EphemeralOwner)
	_, err := c.tryAdd("/a/b", zk.FlagPersistent)
	expect(zk.ErrNoChildrenForEphemerals, err)
	events := c.watchData(path)
	owner.Close()
	expectEvent(events, zk.EventNodeDeleted, path)
}

// After "ready" the test breaks the connection, and changes "missed" before it mends it.
func reconnect(c client) {
	mine, missed := c.add("/mine", zk.FlagEphemeral), c.add("/missed", zk.FlagPersistent)
	mineEvents, missedEvents := c.watchData(mine), c.watchData(missed)
	session := c.SessionID()
	fmt.Println("ready")

	expectEvent(missedEvents, zk.EventNodeDataChanged, missed)
	expect(session, c.SessionID())
	expect(session, c.touch(mine).EphemeralOwner)
	expectEvent(mineEvents, zk.EventNodeDataChanged, mine)
}
