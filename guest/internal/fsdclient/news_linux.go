package fsdclient

import (
	"sync/atomic"
	"syscall"
	"time"

	"quoll/schemas/files"
)

// This file tells a caller whether what fsd has said may still be taken for true, which saves asking again.

// news counts what may have changed the shares.
type news struct {
	// versions grow with each notice, and as each change of the guest's begins and ends. They go by Scope.
	versions [2]atomic.Uint64

	notices atomic.Uint64
	calls   atomic.Uint64

	// heard is when fsd's last message came, from start.
	heard atomic.Int64
}

var start = time.Now()

func (n *news) noteNotice() {
	n.notices.Add(1)
	n.advance(Dirs)
}

// advance returns the scope's new version.
func (n *news) advance(scope Scope) uint64 {
	version := n.versions[Files].Add(1)
	if scope == Dirs {
		version = n.versions[Dirs].Add(1)
	}
	return version
}

func (n *news) noteHeard() { n.heard.Store(int64(time.Since(start))) }

// A Scope is a kind of node. A change to a file leaves every directory as it was, but not the other way round.
type Scope int

// The scopes.
const (
	Files Scope = iota
	Dirs
)

// A Version is the state of one Scope in all the shares. Zero is no state that they can be in.
type Version uint64

// Version returns the current one.
func (c *Client) Version(scope Scope) Version { return Version(c.news.versions[scope].Load()) }

// Change is Call for a request that may change a node, and that may be held. It also returns the Version that the
// reply describes, or zero if something else has changed meanwhile. waiter may be nil.
func (c *Client) Change(scope Scope, retry Retry, fill Fill, waiter Waiter) (files.Reply, Version, syscall.Errno) {
	before := c.news.advance(scope)
	reply, errno := c.call(retry, func(r files.Request, epoch uint32) error {
		r.SetMayHold(true)
		return fill(r, epoch)
	}, waiter)
	if after := c.news.advance(scope); after == before+1 {
		return reply, Version(after), errno
	}
	return reply, 0, errno
}

// NoticeCount returns how many notices have come.
func (c *Client) NoticeCount() uint64 { return c.news.notices.Load() }

// IsCurrent reports whether fsd has spoken a moment ago. Each reply comes after the notices of all that went before,
// so no change of the host's is then unknown that a user could have followed with a command.
func (c *Client) IsCurrent() bool {
	const moment = 10 * time.Millisecond
	return time.Since(start)-time.Duration(c.news.heard.Load()) < moment
}

// RoundTrips returns how many requests have been waited for.
func (c *Client) RoundTrips() uint64 { return c.news.calls.Load() }
