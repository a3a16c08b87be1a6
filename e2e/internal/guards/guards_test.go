package guards

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheTableAndTheSourceHaveTheSameMarkers(t *testing.T) {
	source, err := ReadSource("../../..")
	require.NoError(t, err)
	var listed []string
	for _, g := range All {
		for _, markers := range g.Markers {
			listed = append(listed, markers...)
		}
	}
	unique := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
	assert.Equal(t, unique(listed), unique(source.markers()))
}
