package grant

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzGrants shows that what is stored of a grant or a pin means what was typed.
func FuzzGrants(f *testing.F) {
	for _, text := range []string{
		"example.com", "*.Example.com:22", "https://a.test/", "10.1.0.0/16:443", "[2001:db8::7]:53/udp", "host:8080",
		"public", "a.test=10.0.0.1", "a.test:443:[::1]", "bücher.test",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if g, err := Parse(text); err == nil {
			again, err := Parse(g.String())
			require.NoError(t, err, g)
			require.Equal(t, g, again)
			require.True(t, g.Within([]Grant{g}), g)
		}
		if pin, err := ParsePin(text); err == nil {
			again, err := ParsePin(pin.String())
			require.NoError(t, err, pin)
			require.Equal(t, pin, again)
		}
		if name, err := ParseName(text); err == nil {
			require.Regexp(t, `^[a-z0-9_.-]{1,253}$`, name)
		}
	})
}
