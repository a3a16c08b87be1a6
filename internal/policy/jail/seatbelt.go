package jail

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"quoll/policies"
)

// SeatbeltNames lists the built-in policies that a process runs under on macOS. Of each one's file
// under jails, only the descriptors, connect targets and limits count there.
var SeatbeltNames = []string{"vmmd-vz", "netd", "fsd", "credd", "fsd-image", "fsd-job", "cli-terminal", "git"}

// Seatbelt returns a process's whole profile: the base, and then its own file.
func Seatbelt(name string) (string, error) {
	if !slices.Contains(SeatbeltNames, name) {
		return "", fmt.Errorf("macOS has no profile named %q; there are %s", name, strings.Join(SeatbeltNames, ", "))
	}
	base, baseErr := policies.Seatbelt.ReadFile("seatbelt/base.sb")
	own, err := policies.Seatbelt.ReadFile("seatbelt/" + name + ".sb")
	return string(base) + "\n" + string(own), errors.Join(baseErr, err)
}

// SeatbeltDigest identifies a profile's exact text.
func SeatbeltDigest(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }
