// Package kernel turns a distribution's kernel package into what a VM boots.
package kernel

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"quoll/internal/readfile"
)

// A Kernel is a bootable image and its modules.
type Kernel struct {
	Release string
	Image   []byte

	files   map[string][]byte // packed, by the module's name; nil for one that is built in
	wanted  []string          // the modules that are offered on demand
	modules map[string]module // those that have been unpacked
}

// Files are those of a kernel's package, by their paths in it.
type Files map[string][]byte

var banner = regexp.MustCompile(`Linux version (\d[\w.+~-]*) \(`)

// New takes the image from a package's boot/vmlinuz-*, and the modules from wherever they are.
func New(files Files) (*Kernel, error) {
	images := slices.DeleteFunc(slices.Collect(maps.Keys(files)), func(name string) bool { return !strings.HasPrefix(name, imagePrefix) })
	if len(images) != 1 {
		return nil, fmt.Errorf("expected one boot/vmlinuz-*, found %d", len(images))
	}
	image, release, err := unpack(files[images[0]])
	if err != nil {
		return nil, err
	}
	k := &Kernel{Release: release, Image: image}
	k.index(files)
	return k, nil
}

func unpack(packed []byte) (image []byte, release string, err error) {
	if image, err = unpackImage(packed); err != nil {
		return nil, "", err
	}
	found := banner.FindSubmatch(image)
	if found == nil {
		return nil, "", errors.New("it is not a Linux kernel")
	}
	return image, string(found[1]), nil
}

// Newer compares two releases by their numbers.
func Newer(a, b string) bool {
	numbers := func(release string) (list []int) {
		for text := range strings.FieldsFuncSeq(release, func(r rune) bool { return r < '0' || r > '9' }) {
			number, _ := strconv.Atoi(text) // One that is too long counts as the most.
			list = append(list, number)
		}
		return list
	}
	return slices.Compare(numbers(a), numbers(b)) > 0
}

// Architecture tells by the first 64 bytes of an unpacked kernel.
func Architecture(image []byte) string {
	if len(image) >= 0x3c && string(image[0x38:0x3c]) == "ARMd" {
		return "arm64"
	}
	return "amd64"
}

// unpackImage returns the ELF kernel inside an x86 bzImage, which spares the guest unpacking it, or
// an arm64 kernel's plain Image, which is all that some hypervisors can boot.
func unpackImage(image []byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(image, []byte(elf.ELFMAG)) || Architecture(image) == "arm64":
		return image, nil
	case len(image) >= 16 && string(image[:2]) == "MZ" && string(image[4:8]) == "zimg": // It would unpack itself under UEFI.
		start, size := uint64(binary.LittleEndian.Uint32(image[8:])), uint64(binary.LittleEndian.Uint32(image[12:]))
		return unpackARM(image[min(start, uint64(len(image))):min(start+size, uint64(len(image)))])
	case len(image) < 0x250 || string(image[0x202:0x206]) != "HdrS":
		return unpackARM(image)
	}
	start := (int(image[0x1f1])+1)*512 + int(binary.LittleEndian.Uint32(image[0x248:]))
	end := start + int(binary.LittleEndian.Uint32(image[0x24c:]))
	if end > len(image) || end-start < 8 {
		return nil, errors.New("the file is cut short")
	}
	// The payload's last four bytes are its unpacked size.
	reader, err := decompress(image[start:end])
	if err != nil {
		return nil, err
	}
	var kernel bytes.Buffer
	_, err = io.CopyN(&kernel, reader, min(int64(binary.LittleEndian.Uint32(image[end-4:])), maxPackage))
	return kernel.Bytes(), err
}

func unpackARM(packed []byte) (image []byte, _ error) {
	reader, err := decompress(packed)
	if err == nil {
		image, err = readfile.All(reader, "the unpacked kernel", maxPackage)
	}
	if Architecture(image) != "arm64" {
		return nil, errors.New("it is neither a Debian package, a bzImage, an ELF kernel nor an arm64 Image")
	}
	return image, err
}

func decompress(data []byte) (io.Reader, error) {
	reader := bytes.NewReader(data)
	switch {
	case bytes.HasPrefix(data, []byte("\x28\xb5\x2f\xfd")):
		return zstd.NewReader(reader, zstd.WithDecoderConcurrency(1))
	case bytes.HasPrefix(data, []byte("\xfd7zXZ")):
		return xz.NewReader(reader)
	case bytes.HasPrefix(data, []byte("\x1f\x8b")):
		return gzip.NewReader(reader)
	case bytes.HasPrefix(data, []byte(elf.ELFMAG)):
		return reader, nil
	}
	return nil, errors.New("it is not compressed with zstd, xz or gzip")
}
