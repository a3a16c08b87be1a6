package tokens

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBudgets(t *testing.T) {
	for text, want := range map[string]Budget{
		"2M": 2e6, "1.5m": 15e5, "500k": 5e5, "1_000_001": 1_000_001, "7": 7, "1B": 1e9, "None": None,
	} {
		budget, err := ParseBudget(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, budget, text)
	}
	for _, text := range []string{"", "0", "-1", "1.5", "2MB", "1,5M", "$5", "1e6", "9999999999999999B"} {
		_, err := ParseBudget(text)
		assert.Error(t, err, text)
	}
}

func TestACapLeavesNoVMWithoutABudget(t *testing.T) {
	capped := Budget(100)
	assert.True(t, capped.Covers(100))
	for _, budget := range []Budget{101, None, 0} {
		assert.False(t, capped.Covers(budget), budget)
	}
}

func FuzzBudget(f *testing.F) {
	f.Add("1.5M")
	f.Fuzz(func(t *testing.T, text string) {
		budget, err := ParseBudget(text)
		if err != nil {
			return
		}
		again, err := ParseBudget(budget.String())
		require.NoError(t, err)
		require.Equal(t, budget, again)
	})
}
