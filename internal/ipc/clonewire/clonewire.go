// Package clonewire has what both ends of clone.capnp must agree on beside its messages.
package clonewire

// MaxMessage has room for two lists of as many refs as a checkpoint may have.
const MaxMessage = 64 << 20

// The exit statuses of a request, beside 0 and 1.
const (
	// StatusNoGit means that the image has no git.
	StatusNoGit = 3
	// StatusMissing means that the clone's git directory has been removed or replaced.
	StatusMissing = 4
	// StatusStale means that the clone has changed since the checkpoint that an update starts from.
	StatusStale = 5
)
