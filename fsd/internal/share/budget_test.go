package share

import (
	"runtime/debug"
	"testing"

	"golang.org/x/sys/unix"

	"quoll/internal/membudget"
	"quoll/schemas/files"
)

func TestPastItsBudgetFsdTakesNoMoreNodes(t *testing.T) {
	g := newGuest(t)
	for range fewNodes {
		g.server.byID[g.server.newID()] = &node{}
	}
	g.node(writable, "file")
	unlimited := debug.SetMemoryLimit(-1)
	g.server.budget = membudget.New(1<<20, nil)
	debug.SetMemoryLimit(unlimited)
	g.fails(unix.ENOMEM, writable, "folder", files.Request.SetLookup)
	g.node(writable, "file")
}
