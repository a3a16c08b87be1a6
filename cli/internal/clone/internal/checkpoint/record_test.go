package checkpoint

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAGuestCannotPushOutARunsFirstOrLastCheckpoint(t *testing.T) {
	r := Record{Snapshots: map[string]int{"early": 7}}
	for number := 1; number <= 500; number++ {
		r.Checkpoints = append(r.Checkpoints, Entry{Number: r.nextNumber(), Pinned: number == 3 || number == 40})
		r.prune(maxUnpinned)
	}
	require.Len(t, r.Checkpoints, 4+maxUnpinned)
	for _, number := range []int{1, 3, 7, 40, 451, 500} {
		assert.NotNil(t, r.Find(number), number)
	}
	for range 2 * maxPinned {
		r.Checkpoints = append(r.Checkpoints, Entry{Number: r.nextNumber(), Pinned: true})
		r.prune(maxUnpinned)
	}
	assert.Len(t, r.Checkpoints, 2+maxUnpinned+maxPinned)
}
