//go:build !amd64

package qemu

import "quoll/schemas/settings"

// emulatedClockArgs has no TSC to measure on this host.
func emulatedClockArgs(settings.Vmmd) string { return "" }
