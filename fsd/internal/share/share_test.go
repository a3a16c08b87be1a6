package share

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/internal/ipc/filewire"
	"quoll/schemas/files"
)

func TestOnlySingleNames(t *testing.T) {
	g := newGuest(t)
	for _, name := range []string{"", ".", "..", "../canary", g.path("canary"), "folder/..", "a\x00b"} {
		for _, fill := range []func(files.Request){files.Request.SetLookup, files.Request.SetRemove, create} {
			g.fails(unix.EINVAL, writable, name, fill)
		}
		g.fails(unix.EINVAL, writable, "file", moveTo(writable, name))
	}
	g.fails(unix.ENAMETOOLONG, writable, strings.Repeat("x", 256), create)
	g.fails(unix.ESTALE, 4, "file", files.Request.SetLookup)
}

func TestLinksAreNeverFollowed(t *testing.T) {
	g := newGuest(t)
	file, folder := g.node(writable, "file"), g.node(writable, "folder")
	for name, target := range map[string]string{"file": "../canary", "folder": ".."} {
		require.NoError(t, os.Rename(g.path("rw/"+name), g.path("rw/old-"+name)))
		require.NoError(t, os.Symlink(target, g.path("rw/"+name)))
	}
	// By the nodes from before the swap.
	g.fails(unix.ESTALE, file, "", open(files.Access_read))
	g.fails(unix.ESTALE, file, "", truncate)
	g.fails(unix.ESTALE, folder, "canary", files.Request.SetLookup)
	// By the links' own nodes and names.
	g.fails(unix.EPERM, g.node(writable, "file"), "", open(files.Access_read))
	g.fails(unix.EPERM, g.node(writable, "file"), "", truncate)
	g.fails(unix.ENOTDIR, g.node(writable, "folder"), "canary", files.Request.SetLookup)
	g.fails(unix.ESTALE, writable, "file", create)
}

func TestAFolderMovedOutIsOutOfReach(t *testing.T) {
	g := newGuest(t)
	folder := g.node(writable, "folder")
	require.NoError(t, os.Rename(g.path("rw/folder"), g.path("outside")))
	g.fails(unix.ESTALE, folder, "new", create)
}

func TestReadOnly(t *testing.T) {
	g := newGuest(t)
	file := g.node(readOnly, "file")
	for _, fill := range []func(files.Request){create, files.Request.SetRemove, moveTo(writable, "moved")} {
		g.fails(unix.EROFS, readOnly, "file", fill)
	}
	for _, fill := range []func(files.Request){open(files.Access_write), open(99), truncate} {
		g.fails(unix.EROFS, file, "", fill)
	}
	g.fails(unix.EXDEV, writable, "alias", func(r files.Request) { r.SetLink(file) })
	g.fails(unix.EXDEV, writable, "file", moveTo(readOnly, "file"))
	handle := g.ask(file, "", open(files.Access_read)).Handle()
	g.fails(unix.EBADF, 0, "", func(r files.Request) { r.SetHandle(handle); r.SetWrite(); _ = r.Write().SetData([]byte("x")) })
}

func TestNoSetuidFileIsMadeAndNoPipeOpened(t *testing.T) {
	g := newGuest(t)
	require.Zero(t, g.ask(writable, "new", create).Errno())
	info, err := os.Stat(g.path("rw/new"))
	require.NoError(t, err)
	assert.Zero(t, info.Mode()&(os.ModeSetuid|os.ModeSetgid))
	require.NoError(t, unix.Mkfifo(g.path("rw/pipe"), 0o600))
	g.fails(unix.EPERM, g.node(writable, "pipe"), "", open(files.Access_read))
}

func TestLimits(t *testing.T) {
	g := newGuest(t)
	g.server.maxHandles, g.server.maxNodes = 1, 4
	file := g.node(writable, "file")
	handle := g.ask(file, "", open(files.Access_read)).Handle()
	g.fails(unix.EMFILE, file, "", open(files.Access_read))
	g.fails(unix.EMFILE, writable, "new", create)
	g.fails(unix.EINVAL, 0, "", func(r files.Request) { r.SetHandle(handle); r.SetRead(); r.Read().SetSize(filewire.MaxData + 1) })
	g.fails(unix.ENOMEM, writable, "folder", files.Request.SetLookup)

	g.send(file, "", func(r files.Request) { r.SetForget(1 << 60) })
	require.Zero(t, g.ask(0, "", func(r files.Request) { r.SetHandle(handle); r.SetClose() }).Errno())
	assert.Zero(t, g.ask(g.node(writable, "folder"), "", open(files.Access_read)).Errno(), "both have room again")
}
