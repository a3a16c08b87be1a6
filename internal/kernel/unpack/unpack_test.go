package unpack

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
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

// moduleFile returns the least ELF file that has a .modinfo section with these fields.
func moduleFile(t testing.TB, fields ...string) []byte {
	const names = "\x00.shstrtab\x00.modinfo\x00"
	info := strings.Join(fields, "\x00")
	headerSize := binary.Size(elf.Header64{})
	header := elf.Header64{
		Ident:     [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Version:   uint32(elf.EV_CURRENT),
		Shoff:     uint64(headerSize + len(names) + len(info)),
		Shentsize: uint16(binary.Size(elf.Section64{})),
		Shnum:     3,
		Shstrndx:  1,
	}
	sections := []elf.Section64{
		{},
		{Name: 1, Type: uint32(elf.SHT_STRTAB), Off: uint64(headerSize), Size: uint64(len(names))},
		{Name: 11, Type: uint32(elf.SHT_PROGBITS), Off: uint64(headerSize + len(names)), Size: uint64(len(info))},
	}
	var file bytes.Buffer
	require.NoError(t, binary.Write(&file, binary.LittleEndian, header))
	file.WriteString(names + info)
	require.NoError(t, binary.Write(&file, binary.LittleEndian, sections))
	return file.Bytes()
}

func kernelWith(t *testing.T, tun, other []byte) *Kernel {
	k, err := Open([]byte("\x7fELF Linux version 6.1 (test)"))
	require.NoError(t, err)
	k.AddModules(Files{"modules/6.1/tun.ko": tun, "modules/6.1/other.ko": other})
	return k
}

func TestModulesLoadAfterTheirDependencies(t *testing.T) {
	tun := moduleFile(t, "depends=other,absent")
	list, err := kernelWith(t, tun, moduleFile(t, "depends=")).appendInLoadOrder(nil, "tun")
	require.NoError(t, err)
	assert.Equal(t, []string{"other", "tun"}, list)

	_, err = kernelWith(t, tun, moduleFile(t, "depends=tun")).appendInLoadOrder(nil, "tun")
	assert.ErrorContains(t, err, "a chain of over 64 dependencies")
}

// FuzzModules shows that any two modules give an error, or an order that ends with the one that was asked for.
func FuzzModules(f *testing.F) {
	f.Add(moduleFile(f, "depends=other", "alias=char-major-10-200"), moduleFile(f, "depends="))
	f.Add(moduleFile(f, "depends=other"), moduleFile(f, "depends=tun"))
	f.Fuzz(func(t *testing.T, tun, other []byte) {
		list, err := kernelWith(t, tun, other).appendInLoadOrder(nil, "tun")
		if err == nil && len(list) > 0 {
			assert.Equal(t, "tun", list[len(list)-1])
		}
	})
}
