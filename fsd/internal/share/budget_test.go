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
	g.node(writable, "file")
	unlimited := debug.SetMemoryLimit(-1)
	g.server.fs.Limits.UnmeasuredNodes = 0
	g.server.fs.Limits.Memory = membudget.New(1<<20, nil)
	debug.SetMemoryLimit(unlimited)
	g.expect(unix.ENOMEM, writable, "folder", files.Request.SetLookup)
	g.node(writable, "file")
}
