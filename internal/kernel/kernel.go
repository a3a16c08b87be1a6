// Package kernel finds, fetches and compares guest kernels. It reads their files as plain bytes and parses none of
// them, so the unjailed quoll command may link it. The parsers are in package unpack.
package kernel

import (
	"slices"
	"strconv"
	"strings"
)

const (
	// MaxPackage is several times the size of the largest kernel package, unpacked.
	MaxPackage = 2 << 30
	// MaxModule is above the size of the largest driver with its debugging symbols.
	MaxModule = 1 << 30

	// ImagePrefix starts the path of the bootable image in a package.
	ImagePrefix = "boot/vmlinuz-"

	// ReleasePattern is a regular expression for a release, as uname prints it. A match is a safe file name.
	ReleasePattern = `\d[\w.+~-]*`
)

// Newer reports whether release a is later than release b, going by the numbers in each.
func Newer(a, b string) bool {
	return slices.Compare(releaseNumbers(a), releaseNumbers(b)) > 0
}

func releaseNumbers(release string) []int {
	var numbers []int
	for digits := range strings.FieldsFuncSeq(release, func(r rune) bool { return r < '0' || r > '9' }) {
		number, _ := strconv.Atoi(digits) // A number that overflows comes back as the largest int.
		numbers = append(numbers, number)
	}
	return numbers
}

// Architecture returns "arm64" or "amd64" for an unpacked kernel. It needs only the first 64 bytes.
func Architecture(image []byte) string {
	const armMagic, armMagicOffset = "ARMd", 0x38
	end := armMagicOffset + len(armMagic)
	if len(image) >= end && string(image[armMagicOffset:end]) == armMagic {
		return "arm64"
	}
	return "amd64"
}
