package share

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
	"quoll/schemas/link"
)

const (
	writable = 1
	readOnly = 2
)

// A guest speaks the protocol by hand, to a server with no jail behind it.
type guest struct {
	*testing.T
	top    string // holds rw, ro and a canary
	server *Server
	wire   *link.Wire
}

func newGuest(t *testing.T) guest {
	t.Helper()
	g := guest{T: t, top: t.TempDir()}
	var roots []Root
	for _, name := range []string{"rw", "ro"} {
		require.NoError(t, os.MkdirAll(g.path(name+"/folder"), 0o755))
		require.NoError(t, os.WriteFile(g.path(name+"/file"), []byte("text"), 0o644))
		folder, err := os.Open(g.path(name))
		require.NoError(t, err)
		t.Cleanup(func() { _ = folder.Close() })
		roots = append(roots, Root{FD: int(folder.Fd()), Writable: name == "rw"})
	}
	require.NoError(t, os.WriteFile(g.path("canary"), []byte("canary"), 0o644))
	var err error
	g.server, err = NewServer(roots, func(string, string) {})
	require.NoError(t, err)
	near, far := net.Pipe()
	go func() { _ = g.server.Serve(far) }()
	g.wire = link.NewWire(near, files.MaxMessage)
	_, err = link.Receive(g.wire, files.ReadRootHello)
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = near.Close()
		canary, _ := os.ReadFile(g.path("canary"))
		assert.Equal(t, "canary", string(canary))
	})
	return g
}

func (g guest) path(name string) string { return filepath.Join(g.top, name) }

func (g guest) send(node uint64, name string, fill func(files.Request)) {
	require.NoError(g, link.Send(g.wire, files.NewRootRequest, func(r files.Request) error {
		r.SetNode(node)
		fill(r)
		return r.SetName([]byte(name))
	}))
}

func (g guest) ask(node uint64, name string, fill func(files.Request)) files.Reply {
	g.send(node, name, fill)
	reply, err := link.Receive(g.wire, files.ReadRootReply)
	require.NoError(g, err)
	return reply
}

func (g guest) node(folder uint64, name string) uint64 {
	reply := g.ask(folder, name, files.Request.SetLookup)
	require.Zero(g, reply.Errno(), name)
	return reply.Node()
}

func (g guest) fails(want unix.Errno, node uint64, name string, fill func(files.Request)) {
	g.Helper()
	assert.Equal(g, linuxErrnos[want], g.ask(node, name, fill).Errno(), "%q", name)
}

func open(access files.Access) func(files.Request) {
	return func(r files.Request) { r.SetOpen(access) }
}

func create(r files.Request) {
	r.SetCreate()
	r.Create().SetAccess(files.Access_write)
	r.Create().SetTruncate(true)
	r.Create().SetMode(0o6644)
}

func truncate(r files.Request) {
	change, _ := r.NewSetAttr()
	change.SetHasSize(true)
}

func moveTo(folder uint64, name string) func(files.Request) {
	return func(r files.Request) {
		r.SetRename()
		r.Rename().SetFolder(folder)
		_ = r.Rename().SetName([]byte(name))
	}
}

func TestOnlySingleNames(t *testing.T) {
	g := newGuest(t)
	for _, name := range []string{"", ".", "..", "../canary", g.path("canary"), "folder/..", "a\x00b"} {
		for _, fill := range []func(files.Request){files.Request.SetLookup, files.Request.SetRemove, create} {
			g.fails(unix.EINVAL, writable, name, fill)
		}
		g.fails(unix.EINVAL, writable, "file", moveTo(writable, name))
	}
	g.fails(unix.ENAMETOOLONG, writable, strings.Repeat("x", 256), create)
	g.fails(unix.ESTALE, 3, "file", files.Request.SetLookup)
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
	g.server.maxHandles, g.server.maxNodes = 1, 3
	file := g.node(writable, "file")
	handle := g.ask(file, "", open(files.Access_read)).Handle()
	g.fails(unix.EMFILE, file, "", open(files.Access_read))
	g.fails(unix.EMFILE, writable, "new", create)
	g.fails(unix.EINVAL, 0, "", func(r files.Request) { r.SetHandle(handle); r.SetRead(); r.Read().SetSize(files.MaxData + 1) })
	g.fails(unix.ENOMEM, writable, "folder", files.Request.SetLookup)

	g.send(file, "", func(r files.Request) { r.SetForget(1 << 60) })
	require.Zero(t, g.ask(0, "", func(r files.Request) { r.SetHandle(handle); r.SetClose() }).Errno())
	assert.Zero(t, g.ask(g.node(writable, "folder"), "", open(files.Access_read)).Errno(), "both have room again")
}
