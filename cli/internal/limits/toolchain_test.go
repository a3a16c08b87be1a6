package limits

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/cli/internal/config"
)

func TestTheToolchainsCaps(t *testing.T) {
	l := parse(t, "[cap]\ndocker = false\npid1 = false\ndevcontainer = false\nsetup-allow = ['a.test']")
	beyond := map[string]config.Toolchain{
		"Docker":       {Docker: true},
		"PID1":         {PID1: true},
		"DevContainer": {DevContainer: "true"},
		"SetUpAllow":   {SetUpAllow: []string{"b.test"}},
	}
	givesNothing := []string{
		"Tools", // They are stored images, whose own names have been held to the cap on images.
		"SetUp", // It runs in the guest.
	}
	for field := range reflect.TypeFor[config.Toolchain]().Fields() {
		s := l.Defaults()
		s.Toolchain = beyond[field.Name]
		assert.Equal(t, slices.Contains(givesNothing, field.Name), l.Check(s) == nil, field.Name)
	}
	assert.Error(t, l.CheckDevContainer(nil))
}
