package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// A kernel that uses it crashes in about one emulated start of a thousand, which is too seldom to wait for.
func TestAnEmulatedKernelLeavesCmpxchg16bToPrograms(t *testing.T) {
	u := newUser(t)
	u.bootWithProbe("--accel", "tcg", "--memory", "256M")
	assert.NotContains(t, u.sh("grep ^flags /proc/cpuinfo"), " cx16 ")
	u.sh("probe cpu cx16")
}
