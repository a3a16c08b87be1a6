package jail

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzPolicy(f *testing.F) {
	f.Add([]byte("base = 'go-runtime'\n[[descriptor]]\nname = 'nic'\nnumber = 4\nwhy = 'x'\n[[allow]]\ncall = 'socket'\nwhen = ['arg0 & 3|4 == AF_UNIX or 2', 'arg1 < $nic']\nwhy = 'x'\n"))
	f.Add([]byte("[[refuse]]\ncalls = ['openat']\nerrno = 'EPERM'\nwhy = 'x'\n[[path]]\npaths = ['$prefix/lib']\naccess = 'load'\nwhy = 'x'\n[[limit]]\nname = 'core'\nvalue = 0\nwhy = 'x'"))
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
