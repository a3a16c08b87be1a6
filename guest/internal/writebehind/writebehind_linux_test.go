package writebehind

import (
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A disk takes at most room bytes in one write, and none if that is zero.
type disk struct {
	mu       sync.Mutex
	contents [1 << 18]byte
	room     int
	writes   int
}

func (d *disk) WriteThrough(data []byte, offset int64) (uint32, syscall.Errno) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writes++
	if d.room == 0 {
		return 0, syscall.ENOSPC
	}
	return uint32(copy(d.contents[offset:], data[:min(len(data), d.room)])), 0
}

func TestAnyWritesArriveInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set Set
		var buffer Buffer
		got, want := &disk{room: 40_000}, &disk{room: 1 << 18}
		offset := 0
		for i := range rapid.IntRange(1, 30).Draw(t, "count") {
			data := make([]byte, rapid.IntRange(1, 40_000).Draw(t, "size"))
			for j := range data {
				data[j] = byte(i + j)
			}
			if offset > 200_000 || rapid.Bool().Draw(t, "seeks") {
				offset = rapid.IntRange(0, 200_000).Draw(t, "offset")
			}
			if !buffer.Add(&set, got, data, int64(offset)) {
				require.Zero(t, buffer.Finish())
				_, _ = got.WriteThrough(data, int64(offset)) // The comparison shows a failure.
			}
			_, _ = want.WriteThrough(data, int64(offset)) // Likewise.
			offset += len(data)
		}
		set.Flush()
		require.True(t, got.contents == want.contents)
	})
}

func TestAWriteDoesNotWaitForEver(t *testing.T) {
	d := &disk{room: 10}
	require.True(t, new(Buffer).Add(new(Set), d, []byte("a"), 0))
	assert.Eventually(t, func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.contents[0] == 'a'
	}, time.Minute, time.Millisecond)
}

func TestAFailureIsReportedOnceAndStopsFurtherWaiting(t *testing.T) {
	var set Set
	var buffer Buffer
	full := &disk{}
	require.True(t, buffer.Add(&set, full, []byte("a"), 0))
	buffer.Flush()
	assert.Zero(t, buffer.MinSize())
	assert.False(t, buffer.Add(&set, full, []byte("b"), 1))
	assert.Equal(t, syscall.ENOSPC, buffer.Finish())
	assert.Zero(t, buffer.Finish())
}
