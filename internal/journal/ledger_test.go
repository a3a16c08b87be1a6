package journal

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/vmdir"
)

func TestALedgerLosesNoCountToAFloodOrARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "vm.jsonl")
	random := rand.New(rand.NewPCG(1, 2))
	_, err := NewLedger(path, "an earlier VM").Add([]audit.Usage{{Counts: audit.Counts{Input: 1e9}}})
	require.NoError(t, err)

	var want int64
	ledger := NewLedger(path, "this VM")
	for i := range 5000 {
		if i%2000 == 0 {
			ledger = NewLedger(path, "this VM")
		}
		counts := audit.Counts{Requests: 1, Input: random.Int64N(100), CacheRead: 7, Estimated: random.Int64N(9) - 4}
		want += counts.Spent()
		spent, err := ledger.Add([]audit.Usage{{Time: int64(i), Model: strings.Repeat("m", 900), Counts: counts}})
		require.NoError(t, err)
		require.Equal(t, want, spent)
	}
	assert.Less(t, ledger.file().size(), int64(condenseAt+maxStoredLine))
	spent, err := NewLedger(path, "an earlier VM").Add(nil)
	require.NoError(t, err)
	assert.EqualValues(t, 1e9, spent)
}

func TestATornLineSpoilsNoOtherInALedger(t *testing.T) {
	path := filepath.Join(t.TempDir(), "vm.jsonl")
	require.NoError(t, os.WriteFile(path+vmdir.LedgerSuffix, []byte(`{"version":1,"vm_id":"vm","inp`), 0o600))
	_, err := NewLedger(path, "vm").Add([]audit.Usage{{Counts: audit.Counts{Output: 5}}})
	require.NoError(t, err)
	spent, err := NewLedger(path, "vm").Add(nil)
	require.NoError(t, err)
	assert.EqualValues(t, 5, spent)
}
