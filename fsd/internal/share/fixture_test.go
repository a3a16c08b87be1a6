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

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/protect"
	"quoll/fsd/internal/vfs"
	"quoll/internal/audit"
	"quoll/internal/ipc/filewire"
	"quoll/internal/ipc/link"
	"quoll/internal/policy/paths"
	"quoll/schemas/files"
)

// The roots. The last is a layer over the same folder as the second.
const writable, readOnly, layered = 1, 2, 3

// A guest speaks the protocol by hand, to a server with no jail behind it.
type guest struct {
	testing.TB
	top    string // holds rw, ro, layer and a canary
	server *Server
	wire   *link.Wire
}

func newGuest(t testing.TB) guest {
	t.Helper()
	g := guest{TB: t, top: t.TempDir()}
	folders := map[string]int{}
	for _, name := range []string{"rw", "ro", "layer"} {
		require.NoError(t, os.MkdirAll(g.path(name+"/folder"), 0o755))
		g.write(name+"/file", "text")
		folder, err := os.Open(g.path(name))
		require.NoError(t, err)
		t.Cleanup(func() { _ = folder.Close() })
		folders[name] = int(folder.Fd())
	}
	g.write("canary", "canary")
	changes, err := layer.Open(folders["layer"], "test")
	require.NoError(t, err)
	hide, err := paths.ParseGlobs("secret")
	require.NoError(t, err)
	t.Cleanup(func() {
		changes.Close()
		assert.Equal(t, "canary", g.read("canary"))
		_ = filepath.WalkDir(g.top, func(path string, entry os.DirEntry, _ error) error {
			if entry.IsDir() {
				_ = os.Chmod(path, 0o700) // So that it can be removed.
			}
			return nil
		})
	})
	g.connect(
		vfs.Share{FD: folders["rw"], Writable: true, Rules: protect.Rules{Protect: true, Hide: hide}},
		vfs.Share{FD: folders["ro"]},
		vfs.Share{FD: folders["ro"], Writable: true, Layer: changes, Rules: protect.Rules{Hide: hide}},
	)
	return g
}

// connect starts a server of the shares, which runs until the test ends.
func (g *guest) connect(shares ...vfs.Share) {
	server, err := NewServer(shares, func(audit.Event) {})
	require.NoError(g, err)
	server.LimitLayers(1 << 30)
	near, far := net.Pipe()
	ended := make(chan error)
	go func() { ended <- server.Serve(far, 1) }()
	g.Cleanup(func() {
		assert.NoError(g, near.Close())
		assert.Error(g, <-ended)
		assert.NoError(g, server.fs.CloseAll())
	})
	g.server = server
	g.wire = link.NewWire(near, filewire.MaxMessage)
	_, err = link.Receive(g.wire, files.ReadRootHello)
	require.NoError(g, err)
}

func (g guest) path(name string) string { return filepath.Join(g.top, name) }

func (g guest) write(name, text string) {
	require.NoError(g, os.MkdirAll(filepath.Dir(g.path(name)), 0o755))
	require.NoError(g, os.WriteFile(g.path(name), []byte(text), 0o644))
}

func (g guest) read(name string) string {
	text, _ := os.ReadFile(g.path(name))
	return string(text)
}

func (g guest) send(node uint64, name string, fill func(files.Request)) {
	require.NoError(g, link.Send(g.wire, files.NewRootRequest, func(r files.Request) error {
		r.SetNode(node)
		fill(r)
		return r.SetName([]byte(name))
	}))
}

func (g guest) call(node uint64, name string, fill func(files.Request)) files.Reply {
	g.send(node, name, fill)
	reply, err := link.Receive(g.wire, files.ReadRootReply)
	require.NoError(g, err)
	return reply
}

// node looks up each name of a path in turn.
func (g guest) node(folder uint64, path string) uint64 {
	for name := range strings.SplitSeq(path, "/") {
		reply := g.call(folder, name, files.Request.SetLookup)
		require.Zero(g, reply.Errno(), name)
		folder = reply.Node()
	}
	return folder
}

// expect makes a request, and checks that it ends with that error, or with none if want is zero.
func (g guest) expect(want unix.Errno, node uint64, name string, fill func(files.Request)) {
	g.Helper()
	assert.Equal(g, linuxErrnos[want], g.call(node, name, fill).Errno(), "%q", name)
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

func makeFolder(r files.Request) { r.SetMakeFolder(0o755) }

func truncate(r files.Request) {
	change, _ := r.NewSetAttr()
	change.SetHasSize(true)
}

func chmod(r files.Request) {
	change, _ := r.NewSetAttr()
	change.SetHasMode(true)
	change.SetMode(0o6777)
}

func moveTo(folder uint64, name string) func(files.Request) {
	return func(r files.Request) {
		r.SetRename()
		r.Rename().SetFolder(folder)
		_ = r.Rename().SetName([]byte(name))
	}
}

func exchangeWith(folder uint64, name string) func(files.Request) {
	return func(r files.Request) {
		moveTo(folder, name)(r)
		r.Rename().SetHow(files.Rename_exchange)
	}
}

func write(handle uint64, text string) func(files.Request) {
	return func(r files.Request) {
		r.SetHandle(handle)
		r.SetWrite()
		_ = r.Write().SetData([]byte(text))
	}
}

func read(handle uint64) func(files.Request) {
	return func(r files.Request) {
		r.SetHandle(handle)
		r.SetRead()
		r.Read().SetSize(100)
	}
}

func closing(handle uint64) func(files.Request) {
	return func(r files.Request) {
		r.SetHandle(handle)
		r.SetClose()
	}
}

// names lists a folder, and returns the error that cut it short.
func (g guest) names(folder uint64) (names []string, errno uint16) {
	opened := g.call(folder, "", open(files.Access_read))
	defer func() { g.call(0, "", closing(opened.Handle())) }()
	for errno = opened.Errno(); errno == 0; {
		reply := g.call(0, "", func(r files.Request) {
			r.SetHandle(opened.Handle())
			r.SetList(names == nil)
		})
		entries, _ := reply.Entries()
		errno = reply.Errno()
		if entries.Len() == 0 {
			break
		}
		for i := range entries.Len() {
			name, _ := entries.At(i).Name()
			names = append(names, string(name))
		}
	}
	return names[min(2, len(names)):], errno
}
