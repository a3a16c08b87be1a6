package kernel

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNewer(t *testing.T) {
	assert.True(t, Newer("6.12.10+deb12-cloud-amd64", "6.12.9+deb12-cloud-amd64"))
	assert.True(t, Newer("6.12.1", "6.1.0-40-amd64"))
	assert.False(t, Newer("6.12.1", "6.12.1"))
}

func FuzzPackage(f *testing.F) {
	f.Add([]byte("\x7fELF Linux version 6.1 (test)"))
	f.Add([]byte(debMagic + fmt.Sprintf("%-48s%-10d`\n", "data.tar", 4) + "text"))
	f.Add([]byte(strings.Repeat("\x00", 0x202) + "HdrS" + strings.Repeat("\x00", 0x50)))
	f.Fuzz(func(t *testing.T, data []byte) {
		k, err := New(Files{imagePrefix: data})
		if bytes.HasPrefix(data, []byte(debMagic)) {
			k, err = readDeb(data)
		}
		if err == nil {
			assert.NotContains(t, k.Release, "/")
			assert.NotEmpty(t, k.Release)
		}
	})
}
