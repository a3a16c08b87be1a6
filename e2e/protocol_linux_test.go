package e2e

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The run state of a release before the protocol had a version lacks that field.
func TestAVMOfAnotherVersionCanOnlyBeListedAndStopped(t *testing.T) {
	u := newUser(t)
	u.boot()
	u.sh("echo kept >/file")
	const runState = ".local/share/quoll/vms/vm/session.json"
	older := regexp.MustCompile(`"protocol": \d+`).ReplaceAllString(u.read(runState), `"unknown": 0`)
	require.NotEqual(t, u.read(runState), older)
	u.write(runState, older)
	record := u.read(".local/share/quoll/vms/vm/vm.json")

	assert.Equal(t, "running", u.inspect().State)
	for _, args := range [][]string{
		{"exec", "vm", "true"},
		{"cp", "vm:/file", "."},
		{"snapshot", "create", "vm"},
		{"update", "vm", "--memory", "1G"},
	} {
		u.refused("vm was started by another version of Quoll\nhint: restart it", args...)
	}
	assert.Equal(t, record, u.read(".local/share/quoll/vms/vm/vm.json"))
	assert.Contains(t, u.quoll("policy", "verify", "vm").stdout, "DIFFERS: it was started by another version")

	u.must("stop", "vm")
	u.must("start", "vm")
	assert.Equal(t, "kept\n", u.sh("cat /file"))
}
