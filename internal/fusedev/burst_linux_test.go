package fusedev

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestABurstBeginsSlowlyAndEndsAtOnce(t *testing.T) {
	const fast, middling, slow = 70, 15, 4
	var changes []bool
	b := burst{onChange: func(isOn bool) { changes = append(changes, isOn) }}
	for i, period := range []struct {
		requests uint64
		isOn     bool
	}{
		{fast, false}, {middling, false}, {fast, false}, {fast, true}, {middling, true}, {slow, false},
		{middling, false}, {middling, false}, {fast, false}, {fast, true}, {0, false},
	} {
		b.notePeriod(period.requests, stallTime)
		require.Equal(t, period.isOn, b.isOn.Load(), "period %d", i)
	}
	require.Equal(t, []bool{true, false, true, false}, changes)
}

func TestTheProcessGetsItsCPUsBackAfterTheLastBurst(t *testing.T) {
	cpus := func() (set unix.CPUSet) {
		require.NoError(t, unix.SchedGetaffinity(os.Getpid(), &set))
		return set
	}
	all, first := cpus(), unix.CPUSet{}
	first.Set(0)
	if !all.IsSet(0) {
		first = all // The first CPU is not this test's to use.
	}
	var c confinement
	c.noteBurst(true)
	c.noteBurst(true)
	c.noteBurst(false)
	require.Equal(t, first, cpus())
	c.noteBurst(false)
	require.Equal(t, all, cpus())
}
