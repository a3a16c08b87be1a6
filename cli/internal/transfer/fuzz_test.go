package transfer

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzRemarks shows that what is kept of a guest's stderr during a copy does not grow with what the guest prints.
func FuzzRemarks(f *testing.F) {
	f.Add("1024\nleft out x\n", "-1\n", uint8(200))
	f.Fuzz(func(t *testing.T, first, rest string, times uint8) {
		totals := 0
		stderr := &guestStderr{setTotal: func(int64) { totals++ }}
		for _, piece := range append([]string{first}, slices.Repeat([]string{rest}, int(times))...) {
			n, err := stderr.Write([]byte(piece))
			require.True(t, n == len(piece) && err == nil)
		}
		require.True(t, totals <= 1 && stderr.Len() <= maxStderr)
	})
}
