package share

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// watchOutside makes a folder beside the shares, and fails the test if anything there is so much as opened.
func (g guest) watchOutside() {
	g.write("outside/file", "canary")
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK)
	require.NoError(g, err)
	_, err = unix.InotifyAddWatch(fd, g.path("outside"), unix.IN_ALL_EVENTS)
	require.NoError(g, err)
	g.Cleanup(func() {
		defer unix.Close(fd)
		_, err := unix.Read(fd, make([]byte, 4096))
		assert.ErrorIs(g, err, unix.EAGAIN, "something outside was touched")
		assert.Equal(g, "canary", g.read("outside/file"))
	})
}

func TestLinksSwappedInDuringCallsAreNeverFollowed(t *testing.T) {
	g := newGuest(t)
	g.watchOutside()
	for _, share := range []string{"rw", "ro"} {
		g.write(share+"/folder/file", "text")
		require.NoError(t, os.Symlink("../outside", g.path(share+"/folder.link")))
		require.NoError(t, os.Symlink("../outside/file", g.path(share+"/file.link")))
	}
	var swaps, calls atomic.Int64
	go func() {
		for swaps.Load() < 100_000 || calls.Load() < 20_000 {
			name := g.path([]string{"rw/folder", "rw/file", "ro/folder", "ro/file"}[swaps.Add(1)%4])
			_ = unix.Renameat2(unix.AT_FDCWD, name, unix.AT_FDCWD, name+".link", unix.RENAME_EXCHANGE)
		}
		swaps.Store(-1)
	}()
	opened := 0
	for round := 0; swaps.Load() >= 0; round++ {
		root := []uint64{writable, readOnly, layered}[round%3]
		folder := g.call(root, "folder", files.Request.SetLookup).Node()
		for _, parent := range []uint64{root, folder} {
			file := g.call(parent, "file", files.Request.SetLookup).Node()
			replies := []files.Reply{
				g.call(file, "", open(files.Access_read)),
				g.call(file, "", open(files.Access_readWrite)),
				g.call(parent, "new", create),
			}
			for _, reply := range replies {
				text, _ := g.call(0, "", read(reply.Handle())).Data()
				require.NotContains(t, string(text), "canary")
				g.call(0, "", write(reply.Handle(), "text"))
				if g.call(0, "", closing(reply.Handle())).Errno() == 0 {
					opened++
				}
			}
			g.call(file, "", chmod)
			g.call(parent, "new", files.Request.SetRemove)
			calls.Add(15)
		}
		_ = os.RemoveAll(g.path("layer/top/file")) // So that the next round copies it up again.
		_ = os.RemoveAll(g.path("layer/top/folder/file"))
		marks, _ := filepath.Glob(g.path("layer/marks/*"))
		for _, mark := range marks {
			_ = os.Remove(mark)
		}
	}
	assert.Greater(t, opened, 100)
}

var fuzzedNames = []string{
	"file",
	"folder",
	"out",
	"a",
	".git",
	"config",
	"hooks",
	"HEAD",
	"objects",
	"refs",
	".envrc",
	"secret",
	"..",
	"../outside",
	"",
	"a.sample",
}

// play reads a script of four bytes a request, which name the nodes and handles that have come so far.
func (g guest) play(script []byte) {
	nodes, handles := []uint64{writable, readOnly, layered}, []uint64{0}
	for ; len(script) >= 4; script = script[4:] {
		node := nodes[int(script[1])%len(nodes)]
		other := nodes[int(script[3]>>4)%len(nodes)]
		handle := handles[int(script[1])%len(handles)]
		name, otherName := fuzzedNames[script[2]%16], fuzzedNames[script[3]%16]
		fills := []func(files.Request){
			files.Request.SetLookup,
			create,
			makeFolder,
			moveTo(other, otherName),
			write(handle, evil),
			open(files.Access(script[3] % 4)),
			exchangeWith(other, otherName),
			files.Request.SetRemove,
			files.Request.SetRemoveFolder,
			truncate,
			chmod,
			read(handle),
			closing(handle),
			func(r files.Request) { _ = r.SetSymlink([]byte(otherName)) },
			func(r files.Request) { r.SetLink(other) },
			files.Request.SetReadLink,
			func(r files.Request) {
				r.SetHandle(handle)
				r.SetList(script[3]%2 == 0)
			},
			files.Request.SetGetAttr,
			appending(handle, evil, uint64(script[3]/2), script[3]%2 == 0),
			lockRange(handle, files.LockType(script[2]%4), uint64(script[2]/4), uint64(script[3])),
			reopen,
		}
		if int(script[0])%(len(fills)+1) == len(fills) {
			g.send(node, "", func(r files.Request) { r.SetForget(uint64(script[3])) })
			continue
		}
		reply := g.call(node, name, fills[int(script[0])%(len(fills)+1)])
		if text, _ := reply.Data(); strings.Contains(string(text), "canary") {
			g.Fatal("a canary was read")
		}
		if reply.Node() != 0 {
			nodes = append(nodes, reply.Node())
		}
		if reply.Handle() != 0 {
			handles = append(handles, reply.Handle())
		}
	}
}

func FuzzRequests(f *testing.F) {
	f.Add([]byte{2, 0, 3, 0, 1, 3, 5, 0, 4, 1, 0, 0, 3, 0, 3, 4})
	f.Add([]byte{0, 0, 2, 0, 0, 3, 0, 0, 0, 2, 1, 0, 3, 2, 1, 0x23, 0, 2, 0, 0, 10, 5, 0, 0, 21, 4, 0, 9})
	f.Add([]byte{2, 0, 4, 0, 2, 3, 6, 0, 1, 4, 15, 0, 3, 4, 15, 0x43, 14, 3, 5, 0x50, 4, 1, 0, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		g := newGuest(t)
		g.watchOutside()
		for _, share := range []string{"rw", "ro"} {
			require.NoError(t, os.Symlink("../outside", g.path(share+"/out")))
		}
		g.write("rw/secret", "canary")
		before := g.describe("ro")
		g.play(script)
		assert.Equal(t, before, g.describe("ro"))
		assert.Equal(t, "canary", g.read("rw/secret"))
		const forbidden = `(?m)\.envrc|\.git/config -.*evil|\.git/hooks/[^. ]+ |\.git [^d]| [-d]*[ug]+[-r]`
		assert.NotRegexp(t, forbidden, g.describe("rw"))
	})
}

func (g guest) describe(folder string) (all string) {
	_ = fs.WalkDir(os.DirFS(g.path(folder)), ".", func(path string, entry fs.DirEntry, _ error) error {
		info, _ := entry.Info()
		all += fmt.Sprint(path, " ", info.Mode(), info.ModTime().UnixNano())
		if info.Mode().IsRegular() {
			all += fmt.Sprintf("%q", g.read(folder+"/"+path))
		}
		all += "\n"
		return nil
	})
	return all
}

func TestALargeTreeNeedsFewDescriptors(t *testing.T) {
	g := newGuest(t)
	const folders, each = 20, 5000
	for i := range folders * each {
		if name := fmt.Sprintf("ro/folder/%d/%d", i/each, i%each); i%each == 0 {
			g.write(name, "")
		} else {
			require.NoError(t, unix.Mknod(g.path(name), unix.S_IFREG|0o644, 0))
		}
	}
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1024, Max: limit.Max}))
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_NOFILE, &limit) }()
	count := func() int {
		open, _ := os.ReadDir("/proc/self/fd")
		return len(open)
	}
	base, seen := count(), 0
	for i := range folders {
		folder := g.node(readOnly, fmt.Sprint("folder/", i))
		names, errno := g.names(folder)
		require.Zero(t, errno)
		for _, name := range names {
			g.node(folder, name)
			seen++
		}
		require.Equal(t, base, count())
	}
	assert.Equal(t, folders*each, seen)

	// With each number of descriptors to spare, a listing is whole or fails.
	folder, file := g.node(readOnly, "folder/0"), g.node(readOnly, "file")
	var held []uint64
	for {
		reply := g.call(file, "", open(files.Access_read))
		if reply.Errno() != 0 {
			break
		}
		held = append(held, reply.Handle())
	}
	for spare, handle := range held {
		if spare < 8 {
			names, errno := g.names(folder)
			failed := errno == linuxErrnos[unix.EMFILE] && spare < 7
			whole := errno == 0 && spare > 0 && len(names) == each
			assert.True(t, failed || whole, "%d spare: %d names, errno %d", spare, len(names), errno)
		}
		g.call(0, "", closing(handle))
	}
	assert.Equal(t, base, count())
}

func TestWatchesAreBounded(t *testing.T) {
	g := newGuest(t)
	t.Chdir(g.top)
	g.server.watches.limit = 3
	require.NoError(t, g.server.Watch())
	defer g.server.watches.watcher.Close()
	watched := func(folder uint64, name string) bool {
		attr, _ := g.call(folder, name, files.Request.SetLookup).Attr()
		return attr.Watched()
	}
	assert.True(t, watched(writable, "folder"))
	assert.False(t, watched(readOnly, "folder"))
	assert.True(t, watched(readOnly, "file"))
	g.send(g.node(writable, "folder"), "", func(r files.Request) { r.SetForget(2) })
	assert.True(t, watched(readOnly, "folder"))
}
