package ask

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/netd/internal/policy"
)

func TestOnlyOneHostThatCanBeGrantedIsAskedAbout(t *testing.T) {
	for origin, want := range map[string]string{
		"example.com:443": "example.com:443", "host.quoll.internal:80": "host:80",
		"[2001:db8::1]:22": "[2001:db8::1]:22", "10.0.0.1:1": "10.0.0.1:1",
		"public:443": "", "host:80": "", "localhost:80": "", "example.com:0": "", "28.254.0.7:443": "",
		"169.254.169.254:80": "", "224.0.0.1:80": "",
	} {
		g, ok := grantFor(policy.ParseOrigin(origin))
		assert.True(t, ok == (want != "") && (!ok || g.String() == want), "%s: %s", origin, g)
	}
}
