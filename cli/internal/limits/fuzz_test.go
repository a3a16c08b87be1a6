package limits

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/cli/internal/config"
)

func FuzzLimits(f *testing.F) {
	f.Add([]byte("[cap]\nallow = ['*.a.test']\nshare = ['/home/*:rw']\nresolve = ['10.0.0.0/8']\ncpus = 2\nmemory = '1G'\naccel = ['kvm']\n[require]\nlayers = ['cgroups']\n[[tighten]]\npolicy = 'netd'\ncalls = ['shutdown']\nwhy = 'x'"))
	f.Fuzz(func(t *testing.T, data []byte) {
		l, err := Parse("limits.toml", data)
		if err != nil {
			require.Contains(t, err.Error(), "limits.toml")
			return
		}
		s := l.Defaults()
		require.True(t, s.CPUs >= 1 && s.MemoryBytes <= config.Defaults().MemoryBytes && s.DiskBytes > 0)
		if s.Allow = []string{"public"}; l.Cap.Allow != nil && len(*l.Cap.Allow) == 0 {
			require.Error(t, l.Check(s))
		}
	})
}
