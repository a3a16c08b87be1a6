package unpack

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"regexp"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"quoll/internal/kernel"
	"quoll/internal/readfile"
)

var banner = regexp.MustCompile(`Linux version (` + kernel.ReleasePattern + `) \(`)

// The offsets of the fields in a bzImage's header, from the x86 boot protocol.
const (
	bzSetupSectors  = 0x1f1
	bzMagic         = 0x202
	bzPayloadOffset = 0x248
	bzPayloadLength = 0x24c
	bzHeaderEnd     = 0x250
)

func openImage(packed []byte) (*Kernel, error) {
	image, err := unpackImage(packed)
	if err != nil {
		return nil, err
	}
	match := banner.FindSubmatch(image)
	if match == nil {
		return nil, errors.New("it is not a Linux kernel")
	}
	k := &Kernel{Release: string(match[1]), Image: image, packed: map[string][]byte{}, modules: map[string]module{}}
	for _, driver := range requiredDrivers {
		if bytes.Contains(image, []byte(driver.builtInText)) {
			k.packed[driver.name] = nil
		}
	}
	return k, nil
}

// unpackImage returns the ELF kernel inside an x86 bzImage, which spares the guest unpacking it, or
// an arm64 kernel's plain Image, which is all that some hypervisors can boot.
func unpackImage(image []byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(image, []byte(elf.ELFMAG)) || kernel.Architecture(image) == "arm64":
		return image, nil
	case len(image) >= 16 && string(image[:2]) == "MZ" && string(image[4:8]) == "zimg":
		return unpackARM(zbootPayload(image))
	case len(image) >= bzHeaderEnd && bytes.HasPrefix(image[bzMagic:], []byte("HdrS")):
		return unpackBzImage(image)
	default:
		return unpackARM(image)
	}
}

// zbootPayload returns the compressed kernel in an image that would unpack itself under UEFI.
func zbootPayload(image []byte) []byte {
	start := uint64(binary.LittleEndian.Uint32(image[8:]))
	end := start + uint64(binary.LittleEndian.Uint32(image[12:]))
	size := uint64(len(image))
	return image[min(start, size):min(end, size)]
}

func unpackBzImage(image []byte) ([]byte, error) {
	const sectorSize = 512
	setupSize := (int(image[bzSetupSectors]) + 1) * sectorSize
	start := setupSize + int(binary.LittleEndian.Uint32(image[bzPayloadOffset:]))
	end := start + int(binary.LittleEndian.Uint32(image[bzPayloadLength:]))
	if end > len(image) || end-start < 8 {
		return nil, errors.New("the file is cut short")
	}
	reader, err := decompress(image[start:end])
	if err != nil {
		return nil, err
	}
	// The payload's last four bytes are its unpacked size.
	size := int64(binary.LittleEndian.Uint32(image[end-4:]))
	var unpacked bytes.Buffer
	_, err = io.CopyN(&unpacked, reader, min(size, kernel.MaxPackage))
	return unpacked.Bytes(), err
}

// unpackARM is the last form that is tried, so its error lists them all.
func unpackARM(packed []byte) ([]byte, error) {
	errUnknownForm := errors.New("it is neither a Debian package, a bzImage, an ELF kernel nor an arm64 Image")
	reader, err := decompress(packed)
	if err != nil {
		return nil, errUnknownForm
	}
	image, err := readfile.All(reader, "the unpacked kernel", kernel.MaxPackage)
	if err != nil || kernel.Architecture(image) != "arm64" {
		return nil, errUnknownForm
	}
	return image, nil
}

// decompress chooses a decoder by the data's first bytes. An ELF file passes as it is.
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
