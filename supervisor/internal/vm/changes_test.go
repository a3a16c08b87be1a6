package vm

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/schemas/control"
)

func TestOnlyTheLastChangesInASlotAreKept(t *testing.T) {
	settings := []byte("first ")
	var changes []control.Change
	for _, letter := range "abc-defghij+kl" {
		change := control.Change{Settings: []byte{byte(letter)}}
		if letter >= 'a' {
			change.Slot = "KEY"
		}
		settings, changes = withChange(settings, changes, change)
	}
	assert.Equal(t, "first -efghij+kl", string(settings))
}
