package share

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quoll/fsd/internal/guestcache"
	"quoll/internal/ipc/filewire"
	"quoll/schemas/files"
)

func appending(handle uint64, text string, since uint64, repeated bool) func(files.Request) {
	return func(r files.Request) {
		r.SetHandle(handle)
		r.SetAppend()
		r.Append().SetSince(since)
		r.Append().SetRepeated(repeated)
		_ = r.Append().SetData([]byte(text))
	}
}

func lockRange(handle uint64, kind files.LockType, start, end uint64) func(files.Request) {
	return func(r files.Request) {
		r.SetHandle(handle)
		l, _ := r.NewLock()
		l.SetType(kind)
		l.SetStart(start)
		l.SetEnd(end)
	}
}

func reopen(r files.Request) {
	r.SetOpen(files.Access_read)
	r.SetRevalidate(true)
}

func (g guest) handle(root uint64, path string, access files.Access) uint64 {
	reply := g.call(g.node(root, path), "", open(access))
	require.Zero(g, reply.Errno())
	return reply.Handle()
}

func TestAnAppendIsRepeatedOnlyIfItWasNotMade(t *testing.T) {
	g := newGuest(t)
	h := g.handle(writable, "file", files.Access_write)
	g.write("rw/file", "line\nother\n")
	g.expect(0, 0, "", appending(h, "line\n", 5, true))
	g.expect(unix.EIO, 0, "", appending(h, "line\n", 5, true))
	g.expect(unix.EIO, 0, "", appending(h, "new\n", 100, true))
	reply := g.call(0, "", appending(h, "new\n", 100, false))
	assert.EqualValues(t, 16, reply.Size())
	assert.Zero(t, reply.Written())
	g.expect(0, 0, "", write(h, "LINE"))
	assert.Equal(t, "LINE\nother\nline\n", g.read("rw/file"))

	require.NoError(t, os.Truncate(g.path("rw/file"), maxAppendSearch+1))
	g.expect(unix.EIO, 0, "", appending(h, "new\n", 0, true))
	g.expect(0, 0, "", appending(h, "new\n", 1, true))
}

func TestAnAppendIsCheckedLikeAnyWrite(t *testing.T) {
	g := newGuest(t)
	g.write("rw/.git/config", "[core]\n")
	h := g.handle(writable, ".git/config", files.Access_write)
	g.expect(0, 0, "", appending(h, "bare = false\n", 0, false))
	g.expect(unix.EPERM, 0, "", appending(h, "fsmonitor = x\n", 0, false))
	assert.Equal(t, "[core]\nbare = false\n", g.read("rw/.git/config"))
	g.expect(unix.EBADF, 0, "", appending(g.handle(writable, "file", files.Access_read), "x", 0, false))
	g.expect(unix.EBADF, 0, "", appending(g.handle(readOnly, "file", files.Access_read), "x", 0, false))
}

// checkKilledAppend cuts an append short at the end of a page, or not at all, between two writes of others'.
func checkKilledAppend(t *testing.T, before, data, after []byte, offset uint16, pages uint8) {
	const pageSize = 16
	if len(data) == 0 {
		return
	}
	written := min(len(data), pageSize-(int(offset)+len(before))%pageSize+int(pages)*pageSize)
	require.True(t, mayHold(slices.Concat(before, data[:written], after), uint64(offset), data, pageSize))
	if others := slices.Concat(before, after); !slices.Contains(others, data[0]) {
		require.False(t, mayHold(others, uint64(offset), data, pageSize))
	}
}

func TestWhatAKilledAppendLeavesIsAlwaysFound(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	text := func() []byte {
		data := make([]byte, random.IntN(60))
		_, _ = source.Read(data) // It cannot fail.
		return data
	}
	for range 5000 {
		checkKilledAppend(t, text(), text(), text(), uint16(random.Uint32()), uint8(random.IntN(4)))
	}
}

func FuzzKilledAppend(f *testing.F) {
	f.Add([]byte("before\n"), []byte("a line that is longer than a page\n"), []byte("after\n"), uint16(3), uint8(0))
	f.Fuzz(checkKilledAppend)
}

func TestWhatWasMeantForAnEarlierFsdChangesNothing(t *testing.T) {
	g := newGuest(t)
	remove := func(epoch uint32) func(files.Request) {
		return func(r files.Request) {
			r.SetEpoch(epoch)
			r.SetRemove()
		}
	}
	g.expect(unix.ESTALE, writable, "file", remove(g.server.fs.Epoch^2))
	assert.FileExists(t, g.path("rw/file"))
	g.expect(0, writable, "file", remove(g.server.fs.Epoch))
}

func TestLocksAreBounded(t *testing.T) {
	g := newGuest(t)
	first := g.handle(writable, "file", files.Access_readWrite)
	second := g.handle(writable, "file", files.Access_readWrite)
	for i := range uint64(g.server.fs.Limits.LockedRanges) {
		require.Zero(t, g.call(0, "", lockRange(first, files.LockType_shared, 4*i, 4*i+2)).Errno())
	}
	g.expect(unix.ENOLCK, 0, "", lockRange(second, files.LockType_shared, 0, 0))
	g.expect(unix.ENOLCK, 0, "", lockRange(first, files.LockType_unlocked, 1, 1))
	g.expect(0, 0, "", lockRange(first, files.LockType_shared, 3, 3))
	g.expect(unix.EAGAIN, 0, "", lockRange(second, files.LockType_exclusive, 0, 0))
	g.expect(0, 0, "", closing(first))
	g.expect(0, 0, "", lockRange(second, files.LockType_exclusive, 0, 0))
	assert.Equal(t, 1, g.server.fs.LockedRanges())
}

func TestOnlyAWritableSharesFilesCanBeLocked(t *testing.T) {
	g := newGuest(t)
	for _, root := range []uint64{readOnly, layered} {
		g.expect(unix.ENOLCK, 0, "", lockRange(g.handle(root, "file", files.Access_read), files.LockType_shared, 0, 0))
	}
	dir := g.handle(writable, "folder", files.Access_read)
	g.expect(unix.EINVAL, 0, "", lockRange(dir, files.LockType_shared, 0, 0))
	h := g.handle(writable, "file", files.Access_read)
	g.expect(unix.EBADF, 0, "", lockRange(h, files.LockType_exclusive, 0, 0))
	g.expect(unix.EINVAL, 0, "", lockRange(h, 3, 0, 0))
	g.expect(unix.EINVAL, 0, "", lockRange(h, files.LockType_shared, 1, 0))
	g.expect(unix.EINVAL, 0, "", lockRange(h, files.LockType_shared, 0, 1<<63))
}

func TestPastItsLimitsACacheIsTakenForStale(t *testing.T) {
	g := newGuest(t)
	g.server.checksums.Limit = 2
	g.write("rw/file", strings.Repeat("x", maxVerifiedAtLock+1))
	file, h := g.node(writable, "file"), g.handle(writable, "file", files.Access_read)
	readAt := func(offset uint64, size uint32) {
		g.expect(0, 0, "", func(r files.Request) {
			read(h)(r)
			r.Read().SetOffset(offset)
			r.Read().SetSize(size)
		})
	}
	readAt(0, 1)
	readAt(1, 1)
	assert.False(t, g.call(file, "", reopen).Stale())
	readAt(2, 1)
	assert.True(t, g.call(file, "", reopen).Stale())
	assert.False(t, g.call(file, "", reopen).Stale())
	assert.Zero(t, g.server.checksums.Count())

	g.server.checksums.Limit = guestcache.MaxChecksums
	lock := func(r files.Request) {
		lockRange(h, files.LockType_shared, 0, 0)(r)
		r.SetRevalidate(true)
	}
	for offset := uint64(0); offset < maxVerifiedAtLock; offset += filewire.MaxData {
		readAt(offset, filewire.MaxData)
	}
	assert.False(t, g.call(0, "", lock).Stale())
	readAt(maxVerifiedAtLock, 1)
	assert.False(t, g.call(file, "", reopen).Stale())
	assert.True(t, g.call(0, "", lock).Stale())
}
