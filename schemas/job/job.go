// Package job has the messages of job.capnp, which explains their fields, as plain structs.
package job

const (
	// MaxShown is the largest file for which a patch is made.
	MaxShown = 4 << 20

	// MaxMessage has room for a patch that replaces every one-byte line of such a file.
	MaxMessage = 5 * MaxShown
)
