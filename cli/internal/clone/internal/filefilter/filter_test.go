package filefilter

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhichUntrackedFilesGoIn(t *testing.T) {
	filter, err := New([]string{"hidden"}, []string{"/api/.env", "data"})
	require.NoError(t, err)
	for _, c := range []struct {
		name                     string
		ignored, taken, withheld bool
	}{
		{name: "notes.md", taken: true},
		{name: "build.log", ignored: true},
		{name: ".env", withheld: true},
		{name: "web/.ENV.local", ignored: true, withheld: true},
		{name: ".env.example", taken: true},
		{name: ".env/bin/activate", taken: true},
		{name: "certs/server.key", withheld: true},
		{name: "api/.env", ignored: true, taken: true},
		{name: "data/set.csv", ignored: true, taken: true},
		{name: "web/CLAUDE.local.md", ignored: true, taken: true},
		{name: "hidden/CLAUDE.local.md"},
	} {
		assert.Equal(t, c.taken, filter.Takes(c.name, c.ignored), c.name)
		assert.Equal(t, c.withheld, filter.Withholds(c.name), c.name)
	}
}
