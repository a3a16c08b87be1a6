package unpack

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/kernel"
)

func TestEachFormOfAnARMKernelIsUnpacked(t *testing.T) {
	image := fmt.Appendf(nil, "%-56sARMd Linux version 6.12.1 (test)", "MZ")
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(image)
	require.NoError(t, packer.Close())
	header := []byte{'M', 'Z', 0, 0, 'z', 'i', 'm', 'g', 16, 0, 0, 0, byte(packed.Len()), 0, 0, 0}
	zboot := slices.Concat(header, packed.Bytes(), []byte("stub"))
	for _, form := range [][]byte{image, packed.Bytes(), zboot} {
		k, err := Open(form)
		require.NoError(t, err)
		assert.Equal(t, image, k.Image)
		assert.Equal(t, "arm64", kernel.Architecture(k.Image))
	}
	_, err := Open(zboot[:len(zboot)-12])
	assert.Error(t, err)
}

func FuzzPackage(f *testing.F) {
	f.Add([]byte("\x7fELF Linux version 6.1 (test)"))
	f.Add([]byte(debMagic + fmt.Sprintf("%-48s%-10d`\n", "data.tar", 4) + "text"))
	f.Add([]byte(strings.Repeat("\x00", 0x202) + "HdrS" + strings.Repeat("\x00", 0x50)))
	f.Fuzz(func(t *testing.T, data []byte) {
		k, err := Open(data)
		if err == nil {
			assert.NotContains(t, k.Release, "/")
			assert.NotEmpty(t, k.Release)
		}
	})
}
