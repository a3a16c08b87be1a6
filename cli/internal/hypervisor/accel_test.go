package hypervisor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// workingHost has decoys for a KVM that works.
func workingHost(t *testing.T) kvmHost {
	t.Helper()
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "decoy")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	h := kvmHost{device: file(""), cpuinfo: file("flags\t: fpu vmx sse\n"), bootID: file("first"), silentNote: file("")}
	h.open = func(string) error { return nil }
	if os.Getegid() == 0 {
		require.NoError(t, os.Chown(h.device, -1, 36))
	}
	return h
}

// attempt returns the accelerators tried and the lines said, on a host where only those given run a guest.
func attempt(h kvmHost, setting string, working ...string) (tried, said []string, err error) {
	warn := func(line string) { said = append(said, line) }
	err = h.withAccel(setting, warn, func(accel string) (bool, error) {
		tried = append(tried, accel)
		if slices.Contains(working, accel) {
			return false, nil
		}
		return true, errors.New("the guest did not boot")
	})
	return tried, said, err
}

func TestAutoTakesKVMWhereItWorks(t *testing.T) {
	tried, said, err := attempt(workingHost(t), "auto", "kvm", "tcg")
	require.NoError(t, err)
	assert.Equal(t, []string{"kvm"}, tried)
	assert.Empty(t, said)
}

func TestAutoRemembersASilentKVMUntilTheHostReboots(t *testing.T) {
	h := workingHost(t)
	tried, _, err := attempt(h, "auto")
	require.Error(t, err, "nothing boots, so KVM is not to blame")
	assert.Equal(t, []string{"kvm", "tcg"}, tried)

	for _, want := range [][]string{{"kvm", "tcg"}, {"tcg"}} {
		tried, said, err := attempt(h, "auto", "tcg")
		require.NoError(t, err)
		assert.Equal(t, want, tried)
		require.Len(t, said, 1)
		assert.Contains(t, said[0], "emulation")
	}
	tried, _, err = attempt(h, "kvm", "tcg")
	require.Error(t, err)
	assert.Equal(t, []string{"kvm"}, tried)

	require.NoError(t, os.WriteFile(h.bootID, []byte("second"), 0o600))
	tried, _, _ = attempt(h, "auto", "kvm")
	assert.Equal(t, []string{"kvm"}, tried)
}

func TestEachProblemWithKVMHasItsRemedy(t *testing.T) {
	denied := func(member bool) func(*kvmHost) {
		return func(h *kvmHost) {
			h.open = func(string) error { return &fs.PathError{Err: syscall.EACCES} }
			h.inGroup = func(uint32) (string, bool) { return "kvm", member }
		}
	}
	for remedy, spoil := range map[string]func(*kvmHost){
		"firmware":             func(h *kvmHost) { h.device += "-missing" },
		"neither vmx nor svm":  func(h *kvmHost) { h.cpuinfo = h.bootID },
		"sudo usermod -aG kvm": denied(false),
		"you are in the kvm":   denied(true),
	} {
		h := workingHost(t)
		spoil(&h)
		tried, _, err := attempt(h, "kvm", "kvm")
		assert.ErrorContains(t, err, remedy)
		assert.Empty(t, tried)

		tried, said, err := attempt(h, "auto", "tcg")
		require.NoError(t, err)
		assert.Equal(t, []string{"tcg"}, tried)
		require.Len(t, said, 1)
		assert.Contains(t, said[0], remedy)
		assert.NotContains(t, said[0], "\n")
	}
}
