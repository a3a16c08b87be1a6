//go:build guardoff

package qemu

import (
	"strings"

	"quoll/vmmd/internal/hypervisor"
)

// guardOffIsVolume serves a marker that package mutate describes.
func guardOffIsVolume(disk hypervisor.Disk) bool { return strings.HasPrefix(disk.Serial, "volume") }
