package kernel

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNewer(t *testing.T) {
	assert.True(t, Newer("6.12.10+deb12-cloud-amd64", "6.12.9+deb12-cloud-amd64"))
	assert.True(t, Newer("6.12.1", "6.1.0-40-amd64"))
	assert.False(t, Newer("6.12.1", "6.12.1"))
}

func TestEachFormOfAnARMKernelIsUnpacked(t *testing.T) {
	image := fmt.Appendf(nil, "%-56sARMd Linux version 6.12.1 (test)", "MZ")
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(image)
	require.NoError(t, packer.Close())
	zboot := slices.Concat([]byte{'M', 'Z', 0, 0, 'z', 'i', 'm', 'g', 16, 0, 0, 0, byte(packed.Len()), 0, 0, 0}, packed.Bytes(), []byte("stub"))
	for _, form := range [][]byte{image, packed.Bytes(), zboot} {
		k, err := New(Files{imagePrefix: form})
		require.NoError(t, err)
		assert.Equal(t, image, k.Image)
		assert.Equal(t, "arm64", Architecture(k.Image))
	}
	_, err := New(Files{imagePrefix: zboot[:len(zboot)-12]})
	assert.Error(t, err)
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
