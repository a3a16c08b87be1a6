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
			g.expect(unix.EINVAL, writable, name, fill)
		}
		g.expect(unix.EINVAL, writable, "file", moveTo(writable, name))
	}
	g.expect(unix.ENAMETOOLONG, writable, strings.Repeat("x", 256), create)
	g.expect(unix.ESTALE, 4, "file", files.Request.SetLookup)
}

func TestLinksAreNeverFollowed(t *testing.T) {
	g := newGuest(t)
	file, folder := g.node(writable, "file"), g.node(writable, "folder")
	for name, target := range map[string]string{"file": "../canary", "folder": ".."} {
		require.NoError(t, os.Rename(g.path("rw/"+name), g.path("rw/old-"+name)))
		require.NoError(t, os.Symlink(target, g.path("rw/"+name)))
	}
	// By the nodes from before the swap.
	g.expect(unix.ESTALE, file, "", open(files.Access_read))
	g.expect(unix.ESTALE, file, "", truncate)
	g.expect(unix.ESTALE, folder, "canary", files.Request.SetLookup)
	// By the links' own nodes and names.
	g.expect(unix.EPERM, g.node(writable, "file"), "", open(files.Access_read))
	g.expect(unix.EPERM, g.node(writable, "file"), "", truncate)
	g.expect(unix.ENOTDIR, g.node(writable, "folder"), "canary", files.Request.SetLookup)
	g.expect(unix.ESTALE, writable, "file", create)
}

func TestAFolderMovedOutIsOutOfReach(t *testing.T) {
	g := newGuest(t)
	folder := g.node(writable, "folder")
	require.NoError(t, os.Rename(g.path("rw/folder"), g.path("outside")))
	g.expect(unix.ESTALE, folder, "new", create)
}

func TestReadOnly(t *testing.T) {
	g := newGuest(t)
	file := g.node(readOnly, "file")
	for _, fill := range []func(files.Request){create, files.Request.SetRemove, moveTo(writable, "moved")} {
		g.expect(unix.EROFS, readOnly, "file", fill)
	}
	for _, fill := range []func(files.Request){open(files.Access_write), open(99), truncate} {
		g.expect(unix.EROFS, file, "", fill)
	}
	g.expect(unix.EXDEV, writable, "alias", func(r files.Request) { r.SetLink(file) })
	g.expect(unix.EXDEV, writable, "file", moveTo(readOnly, "file"))
	handle := g.call(file, "", open(files.Access_read)).Handle()
	g.expect(unix.EBADF, 0, "", func(r files.Request) {
		r.SetHandle(handle)
		r.SetWrite()
		_ = r.Write().SetData([]byte("x"))
	})
}

func TestNoSetuidFileIsMadeAndNoPipeOpened(t *testing.T) {
	g := newGuest(t)
	require.Zero(t, g.call(writable, "new", create).Errno())
	info, err := os.Stat(g.path("rw/new"))
	require.NoError(t, err)
	assert.Zero(t, info.Mode()&(os.ModeSetuid|os.ModeSetgid))
	require.NoError(t, unix.Mkfifo(g.path("rw/pipe"), 0o600))
	g.expect(unix.EPERM, g.node(writable, "pipe"), "", open(files.Access_read))
}

func TestLimits(t *testing.T) {
	g := newGuest(t)
	g.server.fs.Limits.Handles = 1
	g.server.fs.Limits.Nodes = 4
	file := g.node(writable, "file")
	handle := g.call(file, "", open(files.Access_read)).Handle()
	g.expect(unix.EMFILE, file, "", open(files.Access_read))
	g.expect(unix.EMFILE, writable, "new", create)
	g.expect(unix.EINVAL, 0, "", func(r files.Request) {
		r.SetHandle(handle)
		r.SetRead()
		r.Read().SetSize(filewire.MaxData + 1)
	})
	g.expect(unix.ENOMEM, writable, "folder", files.Request.SetLookup)

	g.send(file, "", func(r files.Request) { r.SetForget(1 << 60) })
	require.Zero(t, g.call(0, "", func(r files.Request) {
		r.SetHandle(handle)
		r.SetClose()
	}).Errno())
	assert.Zero(t, g.call(g.node(writable, "folder"), "", open(files.Access_read)).Errno(), "both have room again")
}
