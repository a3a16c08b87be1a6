package jail

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzPolicy(f *testing.F) {
	f.Add([]byte(`
base = 'go-runtime'
[[descriptor]]
name = 'nic'
number = 4
why = 'x'
[[allow]]
call = 'socket'
when = ['arg0 & 3|4 == AF_UNIX or 2', 'arg1 < $nic']
why = 'x'
`))
	f.Add([]byte(`
[[refuse]]
calls = ['openat']
errno = 'EPERM'
why = 'x'
[[path]]
paths = ['$prefix/lib']
access = 'load'
why = 'x'
[[limit]]
name = 'core'
value = 0
why = 'x'
`))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := Parse("p.toml", data)
		if err != nil {
			require.Contains(t, err.Error(), "p.toml")
			return
		}
		require.Empty(t, Diff(p, p))
		for _, arch := range Architectures {
			_, err := p.Jail(arch, "/usr/bin/program")
			require.NoError(t, err, "what passes the check can be compiled")
		}
	})
}
