package transfer

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzRemarks is a guest's stderr during a copy, which must not grow with what it says.
func FuzzRemarks(f *testing.F) {
	f.Add("1024\nleft out x\n", "-1\n", uint8(200))
	f.Fuzz(func(t *testing.T, first, rest string, times uint8) {
		totals := 0
		said := &remarks{total: func(int64) { totals++ }}
		for _, piece := range append([]string{first}, slices.Repeat([]string{rest}, int(times))...) {
			n, err := said.Write([]byte(piece))
			require.True(t, n == len(piece) && err == nil)
		}
		require.True(t, totals <= 1 && said.Len() <= maxRemarks)
	})
}
