package limits

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/cli/internal/config"
	"quoll/internal/tomlfile"
)

func FuzzLimits(f *testing.F) {
	f.Add([]byte("[cap]\nallow = ['*.a.test']\nshare = ['/home/*:rw']\nresolve = ['10.0.0.0/8']\n" +
		"cpus = 2\nmemory = '1G'\naccel = ['kvm']\n[require]\nlayers = ['cgroups']\n" +
		"[[tighten]]\npolicy = 'netd'\ncalls = ['shutdown']\nwhy = 'x'"))
	f.Fuzz(func(t *testing.T, data []byte) {
		l, err := Parse("limits.toml", data)
		if err != nil {
			require.Contains(t, err.Error(), "limits.toml")
			return
		}
		s := l.Defaults()
		require.True(t, s.CPUs >= 1 && s.MemoryBytes <= config.Defaults().MemoryBytes && s.DiskBytes > 0)
		s.Allow = []string{"public"}
		var written struct{ Cap struct{ Allow *[]string } }
		require.NoError(t, tomlfile.DecodeKnown("limits.toml", data, &written))
		if written.Cap.Allow != nil && len(*written.Cap.Allow) == 0 {
			require.Error(t, l.Check(s))
		}
	})
}
