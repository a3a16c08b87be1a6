// Package jobwire has what both ends of fsdjob.capnp must agree on beside its messages.
package jobwire

import "fmt"

const (
	// MaxShown is the largest file for which a patch is made.
	MaxShown = 4 << 20

	// MaxMessage has room for a patch that replaces every one-byte line of such a file.
	MaxMessage = 5 * MaxShown
)

// CheckPlatform refuses an image that a Linux guest of that architecture cannot run.
// One that names no platform is tried.
func CheckPlatform(system, architecture, guest string) error {
	if (system == "" || system == "linux") && (architecture == "" || architecture == guest) {
		return nil
	}
	return fmt.Errorf("the image is for %s/%s, and guests here are linux/%s", system, architecture, guest)
}
