package share

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/internal/ipc/link"
	"quoll/schemas/files"
)

// callAs makes a request for one of the guest's threads, and passes over notices.
func (g guest) callAs(thread uint32, node uint64, name string, fill func(files.Request)) files.Reply {
	g.send(node, name, func(r files.Request) {
		r.SetThread(thread)
		fill(r)
	})
	for {
		reply, err := link.Receive(g.wire, files.ReadRootReply)
		require.NoError(g, err)
		if !reply.HasNotices() {
			return reply
		}
	}
}

func TestNoThreadOpensAMovedFileByItsOldPath(t *testing.T) {
	const reader, other, watcher = 1, 2, 3
	stale := linuxErrnos[unix.ESTALE]
	for _, moved := range []string{"folder", "folder/file"} {
		t.Run(moved, func(t *testing.T) {
			g := newGuest(t)
			t.Chdir(g.top)
			g.write("rw/folder/file", "text")
			require.NoError(t, g.server.Watch())
			defer g.server.watches.watcher.Close()
			file := g.node(writable, "folder/file")
			require.Zero(t, g.callAs(reader, file, "", reopen).Errno())

			require.NoError(t, os.Rename(g.path("rw/"+moved), g.path("rw/aside")))
			require.Zero(t, g.callAs(watcher, writable, "aside", files.Request.SetLookup).Errno())
			assert.Equal(t, stale, g.callAs(reader, file, "", reopen).Errno(),
				"another thread's look-up says nothing of this one's path")
			assert.Equal(t, stale, g.callAs(other, file, "", reopen).Errno(), "nor does another's open")
			for _, thread := range []uint32{reader, other, watcher} {
				assert.Zero(t, g.callAs(thread, file, "", reopen).Errno(), "it has walked the path afresh")
			}
			assert.Equal(t, stale, g.callAs(watcher, file, "", reopen).Errno(),
				"its next open may come by the old path")
		})
	}
}
