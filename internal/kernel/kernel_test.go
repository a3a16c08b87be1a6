package kernel

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNewer(t *testing.T) {
	assert.True(t, Newer("6.12.10+deb12-cloud-amd64", "6.12.9+deb12-cloud-amd64"))
	assert.True(t, Newer("6.12.1", "6.1.0-40-amd64"))
	assert.False(t, Newer("6.12.1", "6.12.1"))
}
