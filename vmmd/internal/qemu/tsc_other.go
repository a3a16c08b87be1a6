//go:build !amd64

package qemu

// emulatedClockArgs has no TSC to measure on this host.
func emulatedClockArgs() string { return "" }
