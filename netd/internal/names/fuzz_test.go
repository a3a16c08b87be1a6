package names

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzHostsFile(f *testing.F) {
	f.Add("127.0.0.1 localhost A.test # b.test\r\n::ffff:10.0.0.1\tc.test\nfe80::1%eth0 d.test\n# 10.0.0.2 e.test")
	f.Fuzz(func(t *testing.T, file string) {
		for name, addrs := range parseHosts(file) {
			require.True(t, name != "" && !strings.ContainsAny(name, "# \t\r\nA"), name)
			for _, addr := range addrs {
				require.True(t, addr.IsValid() && !addr.Is4In6() && addr.Zone() == "", addr)
			}
		}
	})
}
