package reclaim

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAnIdleGuestWithANewCacheDropsIt(t *testing.T) {
	const working, resting, large = 1000, 20, 1 << 30
	var w watch
	var busy uint64
	check := func(ticks, cached uint64) bool {
		busy += ticks
		return w.isTimeToDrop(busy, cached)
	}
	assert.False(t, check(working, large))
	assert.False(t, check(resting, large), "that may be a pause between two commands")
	assert.False(t, check(working, large))
	assert.False(t, check(resting, large))
	assert.True(t, check(resting, large))

	w.kept = large / 2
	assert.False(t, check(resting, large/2+1<<20), "what is left is in use")
	assert.False(t, check(resting, 1<<20))
	assert.True(t, check(resting, large/2), "it has shrunk and grown again")
}

func TestTheKernelsFiguresAreRead(t *testing.T) {
	assert.Positive(t, busyTicks())
	assert.Positive(t, cachedBytes())
}
